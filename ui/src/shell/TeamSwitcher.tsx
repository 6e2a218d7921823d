import { ChevronsUpDown, UsersRound } from "lucide-react";
import { useEffect } from "react";
import { selectTeam, useSelectedTeam, useSession } from "@/components";
import "./teamSwitcher.css";

export function TeamSwitcher() {
  const { permissions, teams } = useSession();
  const selectedTeam = useSelectedTeam();
  const seesAllPipelines = permissions.length > 0;
  const hasChoice = teams.length > (seesAllPipelines ? 0 : 1);
  // The team may have been removed, or selected by the previous user of this browser.
  const isSelectionValid = !selectedTeam || (hasChoice && teams.some(({ name }) => name === selectedTeam));
  useEffect(() => {
    if (!isSelectionValid) selectTeam("");
  }, [isSelectionValid]);
  if (!hasChoice) return null;
  return (
    <div className="team-switcher" data-is-set={Boolean(selectedTeam)}>
      <UsersRound />
      <select aria-label="Team" value={selectedTeam} onChange={({ target }) => selectTeam(target.value)}>
        <option value="">{seesAllPipelines ? "All teams" : "All my teams"}</option>
        {teams.map(({ name }) => (
          <option key={name} value={name}>
            {name}
          </option>
        ))}
      </select>
      <ChevronsUpDown />
    </div>
  );
}
