import { Search } from "lucide-react";
import {
  type ComponentProps,
  cloneElement,
  createContext,
  type ReactElement,
  type ReactNode,
  use,
  useEffect,
  useId,
  useImperativeHandle,
  useRef,
  useState,
} from "react";
import { refreshQueries } from "@/api/client";
import { useSingleActivation } from "./activation";
import { Button } from "./Button";
import { Notice } from "./Feedback";
import {
  assignErrors,
  checkConstraints,
  FormErrorsContext,
  NO_ERRORS,
  revealInvalidControls,
  useFieldErrors,
} from "./formErrors";
import type { Permission } from "./session";
import { setParams, useParams } from "./url";

/** Returns accessors that read the fields of `form` by name. */
function readForm(form: HTMLFormElement) {
  const formData = new FormData(form);
  const getRawText = (name: string) => String(formData.get(name) ?? "");
  const getText = (name: string) => getRawText(name).trim();
  return {
    formData,
    getRawText,
    getText,
    getNumber: (name: string) => (getText(name) ? Number(getText(name)) : null),
    isChecked: (name: string) => formData.has(name),
    /** Splits the value at commas and newlines. */
    getList: (name: string) =>
      getRawText(name)
        .split(/[,\n]/)
        .map((item) => item.trim())
        .filter(Boolean),
  };
}
export type FormValues = ReturnType<typeof readForm>;

export type FormProps = {
  /** The form is busy until the promise settles. On rejection, the error is shown and the input is preserved. */
  onSubmit: (values: FormValues) => Promise<unknown>;
  submitLabel: string;
  variant?: "primary" | "danger" | "plain";
  permission?: Permission;
  disabled?: boolean;
  /** Additional buttons, rendered before the submit button. */
  actions?: ReactNode;
  children?: ReactNode;
} & Pick<ComponentProps<"form">, "ref" | "onChange">;

type Handler = FormProps["onSubmit"];

const SecondaryActionContext = createContext<((handler: Handler) => Promise<void>) | null>(null);

export function Form({
  onSubmit,
  submitLabel,
  variant = "primary",
  permission,
  disabled,
  actions,
  children,
  ref,
  ...rest
}: FormProps) {
  const form = useRef<HTMLFormElement>(null);
  useImperativeHandle(ref, () => form.current as HTMLFormElement);
  const [errors, setErrors] = useState(NO_ERRORS);
  const { runOnce, isBusy } = useSingleActivation();
  useEffect(() => {
    if (form.current) revealInvalidControls(form.current, errors);
  }, [errors]);

  async function runHandler(handler: Handler, constraintOptions?: { allowMissing: boolean }) {
    const element = form.current as HTMLFormElement;
    setErrors(NO_ERRORS);
    try {
      checkConstraints(element, constraintOptions);
      await handler(readForm(element));
      refreshQueries();
    } catch (error) {
      setErrors(assignErrors(element, error as Error));
    }
  }
  return (
    <form
      {...rest}
      ref={form}
      className="stack"
      // The browser's own validation cannot show a message for a control in a collapsed section.
      noValidate
      onSubmit={(event) => {
        event.preventDefault();
        event.stopPropagation();
        runOnce(() => runHandler(onSubmit));
      }}
    >
      <FormErrorsContext value={errors}>{children}</FormErrorsContext>
      {errors.general.length > 0 && <Notice tone="danger">{errors.general.join(" ")}</Notice>}
      <div className="form-actions">
        <SecondaryActionContext value={(handler) => runHandler(handler, { allowMissing: true })}>
          {actions}
        </SecondaryActionContext>
        <Button type="submit" variant={variant} permission={permission} disabled={disabled} isBusy={isBusy}>
          {submitLabel}
        </Button>
      </div>
    </form>
  );
}

/** A button among a form's `actions` that uses its values without saving them. Errors are shown as for a submit. */
export function FormAction({
  onClick,
  ...rest
}: Omit<ComponentProps<typeof Button>, "onClick"> & { onClick: Handler }) {
  const runHandler = use(SecondaryActionContext);
  return <Button {...rest} onClick={() => runHandler?.(onClick)} />;
}

/** Returns the error message of the control `name`, and the attributes that associate the control with it. */
function useFieldError(name = "", hintId?: string) {
  const id = useId();
  const message = useFieldErrors().get(name);
  return {
    errorMessage: message && (
      <p id={id} className="field-error" role="alert">
        {message}
      </p>
    ),
    ariaProps: {
      "aria-invalid": Boolean(message),
      "aria-describedby": [message && id, hintId].filter(Boolean).join(" ") || undefined,
    },
  };
}

type FieldProps = { label?: string; hint?: ReactNode; children: ReactElement<ComponentProps<"input">> };

/** Labels one plain input, select or textarea, and shows its error. Without `label`, the control needs `aria-label`. */
export function Field({ label, hint, children }: FieldProps) {
  const id = useId();
  const hintId = hint ? `${id}-hint` : undefined;
  const { errorMessage, ariaProps } = useFieldError(children.props.name, hintId);
  return (
    <div className="field">
      {label && <label htmlFor={id}>{label}</label>}
      {cloneElement(children, { id, ...ariaProps })}
      {errorMessage}
      {hint && (
        <p id={hintId} className="muted small">
          {hint}
        </p>
      )}
    </div>
  );
}

type CheckboxGroupProps = { name: string; label: string; options: [string, string][]; defaultValue?: string[] };

export function CheckboxGroup({ name, label, options, defaultValue }: CheckboxGroupProps) {
  const { errorMessage, ariaProps } = useFieldError(name);
  return (
    <fieldset className="checkbox-group">
      <legend>{label}</legend>
      {options.map(([value, optionLabel]) => (
        <label key={value} className="row">
          <input type="checkbox" {...{ name, value }} defaultChecked={defaultValue?.includes(value)} {...ariaProps} />
          <span className="truncate">{optionLabel}</span>
        </label>
      ))}
      {errorMessage}
    </fieldset>
  );
}

export function Switch({ label, hint, ...inputProps }: { label: string; hint?: ReactNode } & ComponentProps<"input">) {
  return (
    <label className="switch">
      <input type="checkbox" {...inputProps} />
      <span>
        {label}
        {hint && <span className="muted small">{hint}</span>}
      </span>
    </label>
  );
}

/** A search input bound to the query parameter `name`. The / key focuses it. */
export function SearchFilter({ name = "q", label }: { name?: string; label: string }) {
  const debounceTimer = useRef(0);
  const input = useRef<HTMLInputElement>(null);
  const value = useParams()[name] ?? "";
  useEffect(() => {
    // The URL update is debounced, so its value overwrites the input only while the input is not focused.
    if (input.current && input.current !== document.activeElement) input.current.value = value;
  }, [value]);
  return (
    <label className="search">
      <Search />
      <input
        type="search"
        aria-label={label}
        placeholder={label}
        ref={input}
        onChange={({ target }) => {
          clearTimeout(debounceTimer.current);
          debounceTimer.current = setTimeout(() => target.isConnected && setParams({ [name]: target.value }), 120);
        }}
      />
    </label>
  );
}

type SelectFilterProps = { name: string; label: string; options: string[]; formatOption?: (option: string) => string };

/** A select bound to the query parameter `name`. */
export function SelectFilter({ name, label, options, formatOption = String }: SelectFilterProps) {
  const value = useParams()[name] ?? "";
  return (
    <select
      className="filter"
      aria-label={label}
      data-is-set={Boolean(value)}
      value={value}
      onChange={(event) => setParams({ [name]: event.target.value })}
    >
      <option value="">{value ? `Any ${label.toLowerCase()}` : label}</option>
      {[...new Set([...options, value])].filter(Boolean).map((option) => (
        <option key={option} value={option}>
          {formatOption(option)}
        </option>
      ))}
    </select>
  );
}

type SegmentedControlProps<T> = { label: string; value: T; options: [T, ReactNode][]; onChange: (value: T) => void };

export function SegmentedControl<T extends string>({ label, value, options, onChange }: SegmentedControlProps<T>) {
  return (
    <fieldset className="segmented-control" aria-label={label}>
      {options.map(([option, optionLabel]) => (
        <button key={option} type="button" aria-pressed={option === value} onClick={() => onChange(option)}>
          {optionLabel}
        </button>
      ))}
    </fieldset>
  );
}
