import { FlaskConical } from "lucide-react";
import { Badge, Tag, toSentenceCase } from "@/components";

type Run = { run_type: string | null };

/** Whether `run` is history that the demo generated. Such a run does not exist in Airflow. */
export const isSimulated = (run: Run) => run.run_type === "simulated";

export function SimulatedBadge({ children }: { children: string }) {
  return (
    <Badge tone="accent" icon={FlaskConical} title="Generated demo data that did not run in Airflow">
      {children}
    </Badge>
  );
}

export function RunType({ run }: { run: Run }) {
  if (isSimulated(run)) return <SimulatedBadge>Simulated</SimulatedBadge>;
  return run.run_type && <Tag>{toSentenceCase(run.run_type)}</Tag>;
}
