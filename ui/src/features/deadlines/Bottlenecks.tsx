import { type Schema, useQuery } from "@/api/client";
import { Card, type DagRef, formatCount, Progress } from "@/components";
import "./deadlines.css";

export default function Bottlenecks({ source, dag_id }: DagRef) {
  const params = { query: { source, dag_id } };
  const bottlenecks = useQuery("get", "/api/v1/bottlenecks", { params }, { refetchInterval: 60_000 }).data;
  if (!bottlenecks?.critical.length) return null;
  const caption = `In the last ${formatCount(bottlenecks.runs, "successful run")}`;
  return (
    <div className="columns">
      <Card title="Most often on the critical path" caption={caption} flush>
        <TaskCounts tasks={bottlenecks.critical} total={bottlenecks.runs} />
      </Card>
      <Card title="Flaky tasks (succeeded on retry)" caption={caption} flush>
        <TaskCounts tasks={bottlenecks.flaky} total={bottlenecks.runs} />
        {!bottlenecks.flaky.length && <p className="empty muted">No task needed a retry.</p>}
      </Card>
    </div>
  );
}

function TaskCounts({ tasks, total }: { tasks: Schema["TaskCount"][]; total: number }) {
  return (
    <div className="list">
      {tasks.map(({ task_id, runs }) => (
        <div key={task_id} className="list-item task-count">
          <span className="truncate">{task_id}</span>
          <Progress value={runs} total={total} label={task_id} />
          <span className="muted">{formatCount(runs, "run")}</span>
        </div>
      ))}
    </div>
  );
}
