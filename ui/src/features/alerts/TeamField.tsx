import { Field, useIsGlobalAdmin, useSelectedTeam, useSession } from "@/components";

/** Selects one of the teams that the user administers. A global administrator can also select none. */
export function TeamField({ team, hint }: { team?: string | null; hint: string }) {
  const selectedTeam = useSelectedTeam();
  const allowsNone = useIsGlobalAdmin() && !selectedTeam;
  const teams = useSession().teams.filter(
    ({ name, permissions }) => permissions.includes("can_admin") && (!selectedTeam || name === selectedTeam),
  );
  if (!teams.length) return null;
  return (
    <Field label="Team" hint={hint}>
      <select name="team" defaultValue={team ?? undefined}>
        {allowsNone && <option value="">None</option>}
        {teams.map(({ name }) => (
          <option key={name} value={name}>
            {name}
          </option>
        ))}
      </select>
    </Field>
  );
}
