import * as Dropdown from "@radix-ui/react-dropdown-menu";
import clsx from "clsx";
import { Check, Copy, Ellipsis, ExternalLink, LoaderCircle, Lock, type LucideIcon } from "lucide-react";
import { type ComponentProps, type ReactNode, useState } from "react";
import { toast } from "sonner";
import { Link } from "wouter";
import { refreshQueries } from "@/api/client";
import { useSingleActivation } from "./activation";
import { formatPermissionError, type Permission, useHasPermission } from "./session";
import "./controls.css";

type AppearanceProps = { variant?: "primary" | "danger" | "ghost" | "plain"; icon?: LucideIcon; children?: ReactNode };
type ActionProps = {
  /** The required permission. Without it, the control is disabled and names the permission. */
  permission?: Permission;
  /** If it returns a promise, the control is busy until it settles. Success refetches queries; an error is shown. */
  onClick?: () => unknown;
};

export function useAction({ permission, onClick }: ActionProps) {
  const { runOnce, isBusy } = useSingleActivation();
  const hasPermission = useHasPermission();
  const permissionError = permission && !hasPermission(permission) ? formatPermissionError(permission) : undefined;
  const runAction = () =>
    runOnce(() => {
      if (permissionError) return toast(permissionError);
      const result = onClick?.();
      return result instanceof Promise && result.then(refreshQueries, (error: Error) => toast.error(error.message));
    });
  return { runAction, isBusy, permissionError };
}

type ButtonProps = AppearanceProps &
  ActionProps & { label?: string; isBusy?: boolean; isRepeatable?: boolean } & Omit<
    ComponentProps<"button">,
    "onClick"
  >;

/** An icon-only button requires `label`. A double click counts as one click, unless `isRepeatable`. */
export function Button({
  variant,
  icon,
  label,
  permission,
  onClick,
  isBusy,
  isRepeatable,
  children,
  className,
  ...rest
}: ButtonProps) {
  const action = useAction({ permission, onClick });
  const isPending = isBusy || action.isBusy;
  const Icon = action.permissionError ? Lock : isPending ? LoaderCircle : icon;
  return (
    <button
      type="button"
      aria-label={label}
      {...rest}
      className={clsx("button", variant, !children && "icon-only", className)}
      title={action.permissionError ?? rest.title ?? label}
      aria-disabled={Boolean(action.permissionError) || isPending}
      onClick={(event) => {
        if (action.permissionError || isPending) event.preventDefault();
        if (isRepeatable) onClick?.();
        else if (!isPending) action.runAction();
      }}
    >
      {Icon && <Icon className={clsx(isPending && "spin")} />}
      {children}
    </button>
  );
}

export function LinkButton({ to, variant, icon: Icon, children }: AppearanceProps & { to: string }) {
  return (
    <Link href={to} className={clsx("button", variant)}>
      {Icon && <Icon />}
      {children}
    </Link>
  );
}

/** `url` may be reported by Airflow and is untrusted, so only http and https URLs are linked. */
export function AirflowButton({ url }: { url?: string | null }) {
  if (!url || !/^https?:$/.test(URL.canParse(url, document.baseURI) ? new URL(url, document.baseURI).protocol : ""))
    return null;
  return (
    <a className="button" href={url} target="_blank" rel="noreferrer" aria-label="Open in Airflow">
      <span>
        <span className="desktop-only">Open in </span>Airflow
      </span>
      <ExternalLink />
    </a>
  );
}

export function CopyButton({ text }: { text: string }) {
  const [isCopied, setCopied] = useState(false);
  function copyText() {
    navigator.clipboard.writeText(text).then(
      () => setCopied(true),
      () => toast.error("The browser denied access to the clipboard."),
    );
    setTimeout(() => setCopied(false), 1500);
  }
  // The Clipboard API is unavailable over plain HTTP.
  return (
    window.isSecureContext && <Button variant="ghost" icon={isCopied ? Check : Copy} label="Copy" onClick={copyText} />
  );
}

export function Menu({ trigger, children }: { trigger?: ReactNode; children: ReactNode }) {
  return (
    <Dropdown.Root modal={false}>
      <Dropdown.Trigger asChild>
        {trigger ?? (
          <button type="button" className="button icon-only" aria-label="More actions">
            <Ellipsis />
          </button>
        )}
      </Dropdown.Trigger>
      <Dropdown.Portal>
        <Dropdown.Content className="menu" align="end" sideOffset={4} collisionPadding={8}>
          {children}
        </Dropdown.Content>
      </Dropdown.Portal>
    </Dropdown.Root>
  );
}

export function MenuItem({ variant, icon, children, ...action }: AppearanceProps & ActionProps) {
  const { runAction, permissionError } = useAction(action);
  const Icon = permissionError ? Lock : icon;
  return (
    <Dropdown.Item className={clsx("menu-item", variant)} title={permissionError} onSelect={runAction}>
      {Icon && <Icon />}
      {children}
      {permissionError && <span className="muted small">requires {action.permission}</span>}
    </Dropdown.Item>
  );
}

export const MenuSeparator = () => <Dropdown.Separator className="menu-separator" />;
