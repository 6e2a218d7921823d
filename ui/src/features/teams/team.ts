import { api, type Schema, useQuery } from "@/api/client";
import { ALL_TEAMS, buildUrl, toast } from "@/components";

export type Team = Schema["Team"];

/** A dialog's `team` is the value from when it was opened, so that a concurrent edit is detected. */
export type TeamDialogProps = { team: Team; onClose: () => void };

export const buildTeamUrl = (name: string) => buildUrl("/team", { name });

export const useTeams = ({ ignoreSelection = false } = {}) =>
  useQuery("get", "/api/v1/teams", ignoreSelection ? ALL_TEAMS : {});

export function showWarnings(result?: Schema["TeamChangeResult"]) {
  for (const warning of result?.warnings ?? []) toast.warning(warning, { duration: 15_000 });
}

export async function updateTeam({ name, match, version }: Team, changes: Partial<Schema["SaveTeamRequest"]>) {
  showWarnings((await api.PUT("/api/v1/teams", { body: { name, match, version, ...changes } })).data);
}
