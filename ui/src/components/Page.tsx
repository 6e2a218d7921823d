import clsx from "clsx";
import { ChevronRight } from "lucide-react";
import { Fragment, type ReactNode, useEffect, useRef } from "react";
import { Link } from "wouter";
import type { Tone } from "./State";
import { EmptyValue } from "./Time";
import "./page.css";

type PageProps = {
  title: string;
  /** The ancestor pages, as [label, URL]. */
  breadcrumbs?: [string, string][];
  badges?: ReactNode;
  description?: ReactNode;
  actions?: ReactNode;
  tabs?: ReactNode;
  /** The body fills the viewport height, for a graph or a list with its own scrolling. */
  fullHeight?: boolean;
  children: ReactNode;
};

export function Page({ title, breadcrumbs, badges, description, actions, tabs, fullHeight, children }: PageProps) {
  useEffect(() => {
    document.title = `${title} · Dagwatch`;
  }, [title]);
  return (
    <div className={clsx("page", fullHeight && "full-height")}>
      <header className="page-header">
        {breadcrumbs && (
          <nav className="breadcrumbs" aria-label="Breadcrumb">
            {breadcrumbs.map(([label, to]) => (
              <Fragment key={to}>
                <Link href={to} className="truncate">
                  {label}
                </Link>
                <ChevronRight />
              </Fragment>
            ))}
          </nav>
        )}
        <div className="page-title">
          <div className="row wrap">
            <h1>{title}</h1>
            {badges}
          </div>
          <div className="row wrap page-actions">{actions}</div>
          {description && <div className="page-description">{description}</div>}
        </div>
        {tabs}
      </header>
      <div className="page-body stack">{children}</div>
    </div>
  );
}

export type Tab = { id: string; label: ReactNode; to: string };

export function Tabs({ tabs, currentId }: { tabs: Tab[]; currentId: string }) {
  const nav = useRef<HTMLElement>(null);
  useEffect(() => {
    // On a narrow viewport, the current tab may be scrolled out of view.
    nav.current?.scrollTo({ left: (nav.current.querySelector<HTMLElement>("[aria-current]")?.offsetLeft ?? 0) - 120 });
  }, []);
  return (
    <nav ref={nav} className="tabs" aria-label="Views">
      {tabs.map(({ id, label, to }) => (
        <Link key={id} href={to} className="tab" aria-current={id === currentId ? "page" : undefined}>
          {label}
        </Link>
      ))}
    </nav>
  );
}

type CardProps = {
  title?: ReactNode;
  caption?: ReactNode;
  actions?: ReactNode;
  /** No padding, for a table, code or graph. */
  flush?: boolean;
  fullHeight?: boolean;
  children: ReactNode;
};

export function Card({ title, caption, actions, flush, fullHeight, children }: CardProps) {
  return (
    <section className={clsx("card", fullHeight && "full-height")}>
      {title && (
        <header className="row wrap">
          <h2>{title}</h2>
          <span className="muted grow">{caption}</span>
          {actions}
        </header>
      )}
      <div className={flush ? "card-flush" : "card-body stack"}>{children}</div>
    </section>
  );
}

type DescriptionListProps = { items: Record<string, ReactNode>; inline?: boolean };

/** Label-value pairs, in a column or `inline`. undefined and false are omitted; null and "" render a dash. */
export function DescriptionList({ items, inline }: DescriptionListProps) {
  const visibleItems = Object.entries(items).filter(([, value]) => value !== undefined && value !== false);
  return (
    <dl className={inline ? "description-list-inline" : "description-list"}>
      {visibleItems.map(([label, value]) => (
        <div key={label}>
          <dt>{label}</dt>
          <dd>{value === null || value === "" ? <EmptyValue /> : value}</dd>
        </div>
      ))}
    </dl>
  );
}

type StatProps = { label: string; value: ReactNode; caption?: ReactNode; tone?: Tone; to?: string };

/** A summary statistic. Group several in a <div className="stats">. */
export function Stat({ label, value, caption, tone, to }: StatProps) {
  const content = (
    <>
      <span className="muted">{label}</span>
      <strong className={clsx("tabular-nums", tone && "tone-text")} data-tone={tone}>
        {value}
      </strong>
      <span className="muted small">{caption}</span>
    </>
  );
  return to ? (
    <Link href={to} className="stat">
      {content}
    </Link>
  ) : (
    <div className="stat">{content}</div>
  );
}
