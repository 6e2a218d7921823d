import type { ReactNode } from "react";
import { type DagRef, NO_TEAMS, OwningTeamsContext, useSession } from "@/components";
import { useDag } from "./queries";

/** Makes the enclosed controls follow the user's permissions for the teams that own `dag`. */
export function DagPermissions({ dag, children }: { dag: DagRef; children: ReactNode }) {
  const { permissions, teams } = useSession();
  const levels = [permissions.length, ...teams.map((team) => team.permissions.length)].filter(Boolean);
  // Most users have the same permission for every DAG that they can see, which saves the request.
  const dependsOnTeam = new Set(levels).size > 1;
  const owningTeams = useDag(dag, { enabled: dependsOnTeam }).data?.teams ?? NO_TEAMS;
  return <OwningTeamsContext value={dependsOnTeam ? owningTeams : "any"}>{children}</OwningTeamsContext>;
}
