/** Stacks a timeline's spans from top to bottom. */

import type { Span } from "../../protocol";
import { extent, linear, type Range, type Scale } from "./scale";

const ROW = 19;
const LANE_TITLE = 17;
const LANE_GAP = 6;
const BAND_HEIGHT = 230;
/** The series colours that cannot be taken for a warning. */
const LANE_COLOURS = [0, 2, 6, 3, 4, 7];

export interface Placed {
  span: Span;
  top: number;
  height: number;
  /** The index of its colour. */
  colour: number;
}

export interface Lane {
  name: string;
  down: Range;
  /** Set where the lane has a vertical axis of its own. */
  bands: { range: Range; scale: Scale } | null;
  placed: Placed[];
}

/** Gives each span the first row that is free at its start, which puts a call under its caller. */
export function nest(spans: Span[]): Map<Span, number> {
  const ends: number[] = [];
  const rows = new Map<Span, number>();
  for (const span of spans.toSorted((a, b) => a.start - b.start || b.length - a.length)) {
    // Spans that touch may overlap by a rounding error.
    const free = ends.findIndex((end) => end <= span.start + span.length * 1e-3);
    const row = free < 0 ? ends.length : free;
    ends[row] = span.start + span.length;
    rows.set(span, row);
  }
  return rows;
}

export function stackLanes(spans: Span[]): Lane[] {
  const names = [...new Set(spans.map((span) => span.lane))];
  let bottom = 0;
  return names.map((name, index) => {
    const colour = LANE_COLOURS[index % LANE_COLOURS.length];
    const own = spans.filter((span) => span.lane === name);
    const top = bottom + (name ? LANE_TITLE : 0) + LANE_GAP;
    if (own.some((span) => span.band)) {
      bottom = top + BAND_HEIGHT;
      const range = extent([0, ...own.flatMap((span) => span.band ?? [])]);
      const scale = linear(range, [bottom, top + 4]);
      const placed = own.map((span) => {
        const [low, high] = span.band ?? [0, 0];
        return { span, colour, top: scale(high), height: Math.max(2, scale(low) - scale(high)) };
      });
      return { name, down: [top, bottom], bands: { range, scale }, placed };
    }
    const placed = [...nest(own)].map(([span, row]) => ({
      span,
      colour,
      top: top + row * ROW,
      height: ROW - 1,
    }));
    bottom = placed.reduce((lowest, { top }) => Math.max(lowest, top + ROW), top);
    return { name, down: [top, bottom], bands: null, placed };
  });
}

export interface Drawn extends Placed {
  left: number;
  width: number;
}

const THINNEST = 2;

/** The spans in sight. Of the slivers that fall on one pixel, one stands for all. */
export function inSight(lanes: Lane[], x: Scale, [from, to]: Range): Drawn[] {
  const taken = new Set<string>();
  return lanes
    .flatMap((lane) => lane.placed)
    .flatMap((placed) => {
      const { start, length, tone } = placed.span;
      const [left, right] = [Math.max(from, x(start)), Math.min(to, x(start + length))];
      if (right < left - 0.01) return [];
      if (right - left < THINNEST) {
        const pixel = `${Math.round(left)} ${Math.round(placed.top)} ${tone}`;
        if (taken.has(pixel)) return [];
        taken.add(pixel);
      }
      return [{ ...placed, left, width: Math.max(THINNEST, right - left) }];
    });
}
