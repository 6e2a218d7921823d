import { createContext, use } from "react";
import { FormError, formatInputError, type InputError } from "@/api/client";

type Control = HTMLInputElement | HTMLSelectElement | HTMLTextAreaElement;

/** The messages by the name of their control, and the messages that belong to no control of the form. */
export type FormErrors = { byName: Map<string, string>; general: string[] };

export const NO_ERRORS: FormErrors = { byName: new Map(), general: [] };
export const FormErrorsContext = createContext(NO_ERRORS);

/** The messages of the enclosing form, by the name of their control. */
export const useFieldErrors = () => use(FormErrorsContext).byName;

const listControls = (form: HTMLFormElement) => [...form.querySelectorAll<Control>("input, select, textarea")];

/** Throws a FormError if a control violates its HTML constraints. A required value must not be only whitespace. */
export function checkConstraints(form: HTMLFormElement, { allowMissing = false } = {}) {
  const errors = listControls(form).flatMap((control): InputError[] => {
    const { name: field, type, value, validity } = control;
    if (!control.willValidate) return [];
    if (control.required && !validity.badInput && !(type === "password" ? value : value.trim())) {
      const message = type === "file" ? "Select a file." : type === "select-one" ? "Select a value." : "Enter a value.";
      return allowMissing ? [] : [{ field, message }];
    }
    if (validity.valid) return [];
    const isInvalidUrl = type === "url" && validity.typeMismatch;
    return [
      {
        field,
        message: isInvalidUrl ? "Enter a URL that starts with https:// or http://." : control.validationMessage,
      },
    ];
  });
  if (errors.length) throw new FormError(errors);
}

/** Assigns each error to the control whose name is the longest suffix of its field, without list indexes. */
export function assignErrors(form: HTMLFormElement, error: Error): FormErrors {
  // Only a control in a Field or CheckboxGroup has this attribute, and can show a message.
  const names = listControls(form)
    .filter((control) => control.hasAttribute("aria-invalid"))
    .map(({ name }) => name);
  const { byName, general }: FormErrors = { byName: new Map(), general: [] };
  for (const item of error instanceof FormError ? error.errors : [{ field: null, message: error.message }]) {
    const parts = item.field?.split(".").filter((part) => !/^\d+$/.test(part)) ?? [];
    const name = parts.map((_, index) => parts.slice(index).join(".")).find((suffix) => names.includes(suffix));
    if (name) byName.set(name, byName.get(name) ?? item.message);
    else general.push(formatInputError(item));
  }
  return { byName, general };
}

/** Expands the section of each invalid control, and focuses the first one. */
export function revealInvalidControls(form: HTMLFormElement, { byName }: FormErrors) {
  const controls = listControls(form).filter(({ name }) => byName.has(name));
  for (const control of controls) control.closest("details")?.setAttribute("open", "");
  controls[0]?.focus();
  controls[0]?.closest(".field, fieldset")?.scrollIntoView({ block: "nearest" });
}
