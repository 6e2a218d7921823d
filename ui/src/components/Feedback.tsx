import { CircleAlert, CircleCheck, Inbox, Info, Lock, type LucideIcon, SearchX, TriangleAlert } from "lucide-react";
import type { ReactNode } from "react";
import { hasStatus, refreshQueries } from "@/api/client";
import { Button } from "./Button";
import type { Tone } from "./State";
import { selectTeam, useSelectedTeam } from "./selectedTeam";
import "./feedback.css";

const TONE_ICONS: Partial<Record<Tone, LucideIcon>> = {
  danger: CircleAlert,
  warning: TriangleAlert,
  success: CircleCheck,
};

type MessageProps = { tone?: Tone; icon?: LucideIcon; title?: ReactNode; action?: ReactNode; children?: ReactNode };

export function Notice({ tone = "neutral", icon, title, action, children }: MessageProps) {
  const Icon = icon ?? TONE_ICONS[tone] ?? Info;
  return (
    <div className="notice" data-tone={tone} role={tone === "danger" ? "alert" : "status"}>
      <Icon />
      <div className="grow">
        {title && <strong>{title}</strong>}
        <div>{children}</div>
      </div>
      {action}
    </div>
  );
}

export function EmptyState({ tone = "neutral", icon: Icon = Inbox, title, action, children }: MessageProps) {
  return (
    <div className="empty" data-tone={tone}>
      <span className="empty-icon">
        <Icon />
      </span>
      <strong>{title}</strong>
      {children && <p className="muted">{children}</p>}
      {action}
    </div>
  );
}

export function Loading() {
  return (
    <div className="loading" role="status" aria-label="Loading">
      <i />
      <i />
      <i />
    </div>
  );
}

/** Offers to clear the team switcher's selection, which may be why something is missing. */
export function ShowAllTeamsButton() {
  const selectedTeam = useSelectedTeam();
  if (!selectedTeam) return null;
  return (
    <>
      <p className="muted">Only the team {selectedTeam} is shown.</p>
      <Button variant="primary" onClick={() => selectTeam("")}>
        Show all teams
      </Button>
    </>
  );
}

export function ErrorState({ error }: { error: unknown }) {
  const message = error instanceof Error ? error.message : String(error);
  if (hasStatus(error, 404))
    return (
      <EmptyState icon={SearchX} title="Not found" action={<ShowAllTeamsButton />}>
        {message}
      </EmptyState>
    );
  if (hasStatus(error, 403))
    return (
      <EmptyState icon={Lock} title="Permission denied" action={<ShowAllTeamsButton />}>
        {message}
      </EmptyState>
    );
  return (
    <EmptyState
      tone="danger"
      icon={CircleAlert}
      title="The data could not be loaded"
      action={<Button onClick={refreshQueries}>Retry</Button>}
    >
      {message}
    </EmptyState>
  );
}

export type QueryResult<T> = { data: T | undefined; error: unknown };

/** Renders a query's loading state, error or data. Cached data survives a failed refetch, except on 403 or 404. */
export function QueryBoundary<T>({
  query: { data, error },
  children,
}: {
  query: QueryResult<T>;
  children: (data: T) => ReactNode;
}) {
  if (data !== undefined && !hasStatus(error, 404) && !hasStatus(error, 403)) return children(data);
  return error ? <ErrorState error={error} /> : <Loading />;
}
