import { Field } from "@/components";

export function NewPasswordField({ label, autoFocus }: { label: string; autoFocus?: boolean }) {
  return (
    <Field label={label} hint="At least 10 characters.">
      <input name="password" type="password" autoComplete="new-password" autoFocus={autoFocus} required />
    </Field>
  );
}
