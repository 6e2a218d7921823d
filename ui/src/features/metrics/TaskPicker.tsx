type Props = { tasks: { task_id: string }[]; value?: string; onChange: (task_id: string) => void; emptyLabel?: string };

export function TaskPicker({ tasks, value = "", onChange, emptyLabel }: Props) {
  const ids = new Set([...tasks.map((task) => task.task_id), value].filter(Boolean));
  return (
    <select aria-label="Task" className="task-picker" value={value} onChange={(event) => onChange(event.target.value)}>
      {emptyLabel && <option value="">{emptyLabel}</option>}
      {[...ids].map((id) => (
        <option key={id} value={id}>
          {id}
        </option>
      ))}
    </select>
  );
}
