import { ListRestart } from "lucide-react";
import { buildUrl, LinkButton, useHasPermission, useParams } from "@/components";

export default function BulkButton() {
  const { source, tag } = useParams();
  return (
    useHasPermission()("can_run_pipelines") && (
      <LinkButton to={buildUrl("/bulk", { source, tag })} icon={ListRestart}>
        Clear or mark runs
      </LinkButton>
    )
  );
}
