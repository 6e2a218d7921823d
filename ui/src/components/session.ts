import { createContext, use } from "react";
import type { Schema } from "@/api/client";
import { useSelectedTeam } from "./selectedTeam";

export type Permission = "can_view_pipelines" | "can_run_pipelines" | "can_admin";
export type Session = Pick<Schema["CurrentUser"], "name" | "permissions" | "teams">;

export const SessionContext = createContext<Session>({ name: "", permissions: [], teams: [] });

export const useSession = () => use(SessionContext);

/** The names of the teams whose permissions apply. With NO_TEAMS, only a permission for all pipelines does. */
export type OwningTeams = readonly string[] | "any";
export const NO_TEAMS: OwningTeams = [];

/** The teams that own the object on which the enclosed controls act. */
export const OwningTeamsContext = createContext<OwningTeams>("any");

/** Returns a predicate on the session's permissions. It affects only the display; the server enforces them. */
export function useHasPermission(): (permission?: Permission, owningTeams?: OwningTeams) => boolean {
  const { permissions, teams } = useSession();
  const selectedTeam = useSelectedTeam();
  const enclosingTeams = use(OwningTeamsContext);
  return (permission, owningTeams = enclosingTeams) =>
    !permission ||
    permissions.includes(permission) ||
    teams.some(
      (team) =>
        team.permissions.includes(permission) &&
        (!selectedTeam || team.name === selectedTeam) &&
        (owningTeams === "any" || owningTeams.includes(team.name)),
    );
}

export const useIsGlobalAdmin = () => useSession().permissions.includes("can_admin");

export const formatPermissionError = (permission: Permission) => `This requires the ${permission} permission.`;
