/** The pieces that charts and timelines share. */

import "./chart.css";
import type { Tone } from "../../protocol";
import { ToneIcon } from "../../shared/Icon";
import type { Range, Scale, Tick } from "./scale";

/** The room under a plot for its ticks and label. */
export const X_AXIS_HEIGHT = 38;

interface AxisProps {
  scale: Scale;
  ticks: Tick[];
  label: string;
  /** The plot's edges, in pixels. */
  across: Range;
  down: Range;
}

export function XAxis({ scale, ticks, label, across: [left, right], down: [top, bottom] }: AxisProps) {
  return (
    <g class="obs-axis" text-anchor="middle">
      {ticks.map((tick) => (
        <g key={tick.value} transform={`translate(${scale(tick.value)})`}>
          <line y1={top} y2={bottom + 4} />
          <text y={bottom + 16}>{tick.label}</text>
        </g>
      ))}
      <path d={`M${left} ${bottom}H${right}`} />
      <text x={(left + right) / 2} y={bottom + 32}>
        {label}
      </text>
    </g>
  );
}

export function YAxis({ scale, ticks, label, across: [left, right], down: [top, bottom] }: AxisProps) {
  return (
    <g class="obs-axis">
      {ticks.map((tick) => (
        <g key={tick.value} transform={`translate(0 ${scale(tick.value)})`}>
          <line x1={left - 4} x2={right} />
          <text x={left - 7} dy="0.35em" text-anchor="end">
            {tick.label}
          </text>
        </g>
      ))}
      <text transform={`translate(12 ${(top + bottom) / 2}) rotate(-90)`} text-anchor="middle">
        {label}
      </text>
    </g>
  );
}

export interface Tip {
  x: number;
  y: number;
  title: string;
  lines: string[];
  tone: Tone;
}

/** Opens towards the middle of the plot, so that it stays inside. */
export function Tooltip({ tip, width, height }: { tip: Tip; width: number; height: number }) {
  const across = tip.x < width / 2 ? { left: `${tip.x + 12}px` } : { right: `${width - tip.x + 12}px` };
  const down = tip.y < height / 2 ? { top: `${tip.y + 8}px` } : { bottom: `${height - tip.y + 8}px` };
  return (
    <div class="obs-tooltip" role="tooltip" style={{ ...across, ...down }}>
      <strong>
        <ToneIcon tone={tip.tone} /> {tip.title}
      </strong>
      {tip.lines.map((line) => (
        <div key={line}>{line}</div>
      ))}
    </div>
  );
}

export function pointerIn(event: MouseEvent): { x: number; y: number } {
  const box = (event.currentTarget as Element).getBoundingClientRect();
  return { x: event.clientX - box.left, y: event.clientY - box.top };
}

export function toneColour(tone: Tone): string | null {
  return tone && `var(--obs-${tone})`;
}
