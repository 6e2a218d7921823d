import { useVirtualizer } from "@tanstack/react-virtual";
import { useEffect, useMemo, useRef } from "react";
import "./code.css";

const LEVEL_PATTERNS = [
  ["danger", /\b(ERROR|CRITICAL|FATAL)\b|^Traceback /],
  ["warning", /\bWARN(ING)?\b/],
] as const;

type LogProps = {
  text: string;
  /** Only the lines that contain it are shown. */
  filter?: string;
  /** Line numbers, counted from 1. */
  excerptLines?: number[];
  causeLine?: number | null;
  maxHeight: number | string;
};

/** A virtualized log, initially scrolled to `causeLine` or else to the end. */
export function Log({ text, filter = "", excerptLines, causeLine, maxHeight }: LogProps) {
  const lines = useMemo(() => {
    const allLines = text
      .trimEnd()
      .split("\n")
      .map((line, index) => ({ line, number: index + 1 }));
    return allLines.filter(({ line }) => line.toLowerCase().includes(filter.toLowerCase()));
  }, [text, filter]);
  const scrollContainer = useRef<HTMLElement>(null);
  const isFollowing = useRef(true);
  const virtualizer = useVirtualizer({
    count: lines.length,
    getScrollElement: () => scrollContainer.current,
    estimateSize: () => 20,
    overscan: 60,
    paddingStart: 10,
    paddingEnd: 10,
  });
  const height = virtualizer.getTotalSize();
  const causeIndex = useMemo(() => lines.findIndex(({ number }) => number === causeLine), [lines, causeLine]);
  useEffect(() => {
    if (causeIndex >= 0) virtualizer.scrollToIndex(causeIndex, { align: "center" });
  }, [causeIndex, virtualizer]);
  useEffect(() => {
    if (isFollowing.current && causeIndex < 0) scrollContainer.current?.scrollTo({ top: height });
  }, [height, causeIndex]);

  if (!lines.length) return <p className="empty muted">No lines match the filter.</p>;
  return (
    <section
      ref={scrollContainer}
      className="log mono"
      aria-label="Log"
      // biome-ignore lint/a11y/noNoninteractiveTabindex: needed for keyboard scrolling
      tabIndex={0}
      style={{ maxHeight }}
      onScroll={({ currentTarget: { scrollTop, clientHeight } }) => {
        isFollowing.current = scrollTop + clientHeight > height - 40;
      }}
    >
      <div style={{ height }}>
        {virtualizer.getVirtualItems().map(({ index, start }) => {
          const { line = "", number = 0 } = lines[index] ?? {};
          const tone = LEVEL_PATTERNS.find(([, pattern]) => pattern.test(line))?.[0];
          return (
            <div
              key={index}
              ref={virtualizer.measureElement}
              data-index={index}
              data-line={number}
              data-tone={number === causeLine ? "danger" : tone}
              data-excerpt={excerptLines?.includes(number) || undefined}
              aria-current={number === causeLine || undefined}
              style={{ top: start }}
            >
              {line}
            </div>
          );
        })}
      </div>
    </section>
  );
}

/** An error message from a task or Airflow, shown verbatim. */
export const ErrorText = ({ text }: { text: string }) => (
  <pre className="error-text" data-tone="danger">
    {text}
  </pre>
);
