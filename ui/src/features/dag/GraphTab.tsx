import { X } from "lucide-react";
import {
  Button,
  buildDagUrl,
  Card,
  type DagRef,
  DescriptionList,
  LinkButton,
  QueryBoundary,
  setParams,
  useParams,
} from "@/components";
import { useTasks } from "./queries";
import { TaskGraph } from "./TaskGraph";
import { getTaskDetails } from "./taskDetails";

export default function GraphTab(dag: DagRef) {
  const { task_id } = useParams();
  return (
    <QueryBoundary query={useTasks(dag)}>
      {({ items }) => {
        const selectedTask = items.find((task) => task.task_id === task_id);
        const actions = (
          <>
            <LinkButton variant="ghost" to={buildDagUrl(dag, { tab: "metrics", task_id })}>
              Metrics
            </LinkButton>
            <Button variant="ghost" icon={X} label="Close" onClick={() => setParams({ task_id: null })} />
          </>
        );
        return (
          <>
            <TaskGraph
              tasks={items.map((task) => ({ ...task, detail: task.operator }))}
              selectedTaskId={task_id}
              onTaskClick={(id) => setParams({ task_id: id })}
            />
            {selectedTask && (
              <Card title={selectedTask.task_id} actions={actions}>
                <DescriptionList items={getTaskDetails(selectedTask)} inline />
              </Card>
            )}
          </>
        );
      }}
    </QueryBoundary>
  );
}
