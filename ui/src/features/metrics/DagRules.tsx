import { Card, type DagRef, setParams, useParams } from "@/components";
import { useTasks } from "../dag/queries";
import { RuleForm } from "./RuleForm";
import { TaskPicker } from "./TaskPicker";

export default function DagRules(dag: DagRef) {
  const { task_id } = useParams();
  const tasks = useTasks(dag).data?.items ?? [];
  return (
    <Card
      title="Alert rules"
      actions={
        <TaskPicker
          tasks={tasks}
          value={task_id}
          emptyLabel="All tasks"
          onChange={(id) => setParams({ task_id: id })}
        />
      }
    >
      <RuleForm scope={{ ...dag, task_id }} />
    </Card>
  );
}
