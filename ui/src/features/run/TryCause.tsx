import type { Schema } from "@/api/client";
import { Badge, Card, toSentenceCase } from "@/components";
import { ErrorText } from "@/components/Log";

type Props = { taskTry: Schema["TaskTry"] };

export const CategoryBadge = ({ taskTry: { category } }: Props) =>
  category && category !== "unknown" && <Badge>{toSentenceCase(category)}</Badge>;

export function TryCause({ taskTry }: Props) {
  const { cause, error } = taskTry;
  if (!cause) return error && <ErrorText text={error} />;
  return (
    <Card title="Cause" actions={<CategoryBadge taskTry={taskTry} />}>
      <ErrorText text={cause} />
      {error && error.trim() !== cause && (
        <details>
          <summary className="muted">The error as it was reported</summary>
          <ErrorText text={error} />
        </details>
      )}
    </Card>
  );
}
