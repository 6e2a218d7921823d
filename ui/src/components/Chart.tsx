import { type ReactNode, useEffect, useEffectEvent, useRef, useState } from "react";
import UPlot from "uplot";
import "uplot/dist/uPlot.min.css";
import { formatDay, formatTime, formatTimeOfDay, toMs } from "./format";
import { useTheme } from "./theme";
import "./chart.css";

export type ChartPoint = {
  at: string;
  value: number | null;
  low?: number | null;
  high?: number | null;
  isMarked?: boolean;
};

type ChartProps<P> = {
  label: string;
  /** Oldest first. */
  points: P[];
  formatValue: (value: number) => string;
  /** The allowed tick increments of the value axis, such as DURATION_STEPS. */
  tickSteps?: number[];
  describePoint?: (point: P) => ReactNode;
  onPointClick?: (point: P) => void;
  height?: number;
};

const STEP_SECONDS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200];
const STEP_DAYS = [1, 2, 7, 14, 30, 90, 365];
export const DURATION_STEPS = [
  1,
  10,
  50,
  100,
  250,
  500,
  ...STEP_SECONDS.map((seconds) => seconds * 1000),
  ...STEP_DAYS.map((days) => days * 86_400_000),
];
export const BYTE_STEPS = Array.from({ length: 50 }, (_, power) => 2 ** power);

/** Resolves a CSS custom property for the current theme, because a canvas cannot use var(). */
function resolveColor(element: HTMLElement, token: string): string {
  element.style.outlineColor = `var(--${token})`;
  return getComputedStyle(element).outlineColor;
}

/** A time series with each point's expected range. Points with `isMarked` are drawn as red diamonds. */
export function Chart<P extends ChartPoint>({
  label,
  points,
  formatValue,
  tickSteps,
  describePoint,
  onPointClick,
  height = 190,
}: ChartProps<P>) {
  const container = useRef<HTMLDivElement>(null);
  const [hover, setHover] = useState<{ index: number; left: number; isRight: boolean }>();
  const { isDark } = useTheme();
  const formatTick = useEffectEvent(formatValue);
  const dataJson = JSON.stringify([
    points.map((point) => toMs(point.at)),
    points.map((point) => point.high ?? null),
    points.map((point) => (point.high == null ? null : (point.low ?? 0))),
    points.map((point) => point.value),
    points.map((point) => (point.isMarked ? point.value : null)),
  ]);

  // biome-ignore lint/correctness/useExhaustiveDependencies: isDark changes the resolved colors
  useEffect(() => {
    const element = container.current as HTMLDivElement;
    const data: UPlot.AlignedData = JSON.parse(dataJson);
    const [accentColor, markerColor, gridColor, textColor] = ["accent-text", "danger", "border", "text-muted"].map(
      (token) => resolveColor(element, token),
    );
    const axis = { stroke: textColor, font: '11px "Inter Variable", sans-serif', ticks: { show: false } };
    const hiddenSeries = { width: 0, points: { show: false } };
    const plot = new UPlot(
      {
        width: element.clientWidth,
        height,
        ms: 1,
        padding: [10, 12, 0, 0],
        legend: { show: false },
        cursor: { y: false, points: { show: false }, drag: { x: false } },
        scales: {
          x: { range: (_, min, max) => (min === max ? [min - 3_600_000, max + 3_600_000] : [min, max]) },
          y: { range: (_, __, max) => [0, max * 1.08 || 1] },
        },
        axes: [
          {
            ...axis,
            size: 28,
            gap: 8,
            space: 80,
            grid: { show: false },
            values: (_, ticks) =>
              ticks.map((timestamp) =>
                formatTimeOfDay(timestamp) === "00:00" ? formatDay(timestamp) : formatTimeOfDay(timestamp),
              ),
          },
          {
            ...axis,
            size: 60,
            gap: 9,
            space: 28,
            incrs: tickSteps,
            grid: { stroke: gridColor, width: 1 },
            values: (_, ticks) => ticks.map((tick) => formatTick(tick)),
          },
        ],
        series: [
          {},
          hiddenSeries,
          hiddenSeries,
          { stroke: accentColor, width: 1.5, points: { show: data[0].length <= 30, size: 5, fill: accentColor } },
          hiddenSeries,
        ],
        bands: [{ series: [1, 2], fill: accentColor?.replace(")", ", 0.13)") }],
        hooks: {
          draw: [(chart) => drawMarkers(chart, markerColor as string)],
          setCursor: [
            (chart) => {
              const index = chart.cursor.idx;
              if (index == null) return setHover(undefined);
              const left = chart.valToPos(chart.data[0][index] as number, "x") + chart.over.offsetLeft;
              setHover({ index, left, isRight: left > chart.width / 2 });
            },
          ],
        },
      },
      data,
      element,
    );
    const observer = new ResizeObserver(() => plot.setSize({ width: element.clientWidth, height }));
    observer.observe(element);
    return () => {
      observer.disconnect();
      plot.destroy();
    };
  }, [dataJson, height, tickSteps, isDark]);

  const point = hover && points[hover.index];
  return (
    <figure className="chart" style={{ height }} aria-label={label}>
      <div
        ref={container}
        aria-hidden
        style={{ cursor: onPointClick && "pointer" }}
        onClick={() => point && onPointClick?.(point)}
      />
      {point && (
        <div className="chart-tooltip" style={{ left: hover.left }} data-is-right={hover.isRight}>
          <div className="muted">{formatTime(point.at)}</div>
          {point.value != null && <strong>{formatValue(point.value)}</strong>}
          {point.high != null && (
            <span className="muted">
              {" "}
              expected {formatValue(point.low ?? 0)} – {formatValue(point.high)}
            </span>
          )}
          <div>{describePoint?.(point)}</div>
        </div>
      )}
    </figure>
  );
}

function drawMarkers(plot: UPlot, color: string) {
  const size = 5.5 * devicePixelRatio;
  plot.ctx.fillStyle = color;
  for (const [index, value] of [...(plot.data[4] ?? [])].entries()) {
    if (value == null) continue;
    const [x, y] = [plot.valToPos(plot.data[0][index] as number, "x", true), plot.valToPos(value, "y", true)];
    plot.ctx.fill(new Path2D(`M${x},${y - size}l${size},${size}l${-size},${size}l${-size},${-size}z`));
  }
}
