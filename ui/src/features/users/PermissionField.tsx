import type { ReactNode } from "react";
import { Field, type FormValues, type Permission } from "@/components";

const PERMISSION_DESCRIPTIONS: Record<Permission, string> = {
  can_view_pipelines: "read-only access",
  can_run_pipelines: "also trigger, clear and acknowledge",
  can_admin: "also manage settings and users",
};

const TEAM_ADMIN_DESCRIPTION = "also manage the team's rules and channels";

export const readPermission = ({ getText }: FormValues) => (getText("permission") || null) as Permission | null;

type Props = { value?: Permission | null; isRequired?: boolean; isForTeam?: boolean; hint?: ReactNode };

export function PermissionField({ value, isRequired, isForTeam, hint }: Props) {
  return (
    <Field label="Permission" hint={hint}>
      <select name="permission" defaultValue={value ?? undefined}>
        {!isRequired && <option value="">None</option>}
        {Object.entries(PERMISSION_DESCRIPTIONS).map(([permission, description]) => (
          <option key={permission} value={permission}>
            {permission}: {isForTeam && permission === "can_admin" ? TEAM_ADMIN_DESCRIPTION : description}
          </option>
        ))}
      </select>
    </Field>
  );
}
