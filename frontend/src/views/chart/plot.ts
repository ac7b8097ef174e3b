/** Places a chart's points. Drawing them is `Chart`'s job. */

import type { ChartView, Link, Tone } from "../../protocol";
import { toNumber } from "../../shared/format";
import { extent, linear, padded, type Range, type Scale, shorten, type Tick, ticks, widest } from "./scale";

export interface Point {
  series: number;
  name: number | string;
  /** May be NaN or infinite. Null is a value that was never measured. */
  value: number | null;
  tone: Tone;
  link: Link | null;
  x: number;
  y: number;
  /** A bar's outline: left, top, width and height. */
  bar: [number, number, number, number] | null;
}

export interface Plot {
  points: Point[];
  /** Named bars lie on their side, where their names can be read. */
  sideways: boolean;
  across: Range;
  down: Range;
  x: Scale;
  y: Scale;
  xTicks: Tick[];
  yTicks: Tick[];
  /** Rows outside the axis for the values that it cannot hold. */
  strips: { label: string; y: number }[];
}

const PLOT_HEIGHT = 190;
const STRIP = 16;
const RIGHT_MARGIN = 18;
const BAR_ROW = 20;

function gather(view: ChartView, hidden: ReadonlySet<number>): Point[] {
  return view.series.flatMap(({ x, y, tones, links }, series) =>
    hidden.has(series)
      ? []
      : x.map((name, index) => ({
          series,
          name,
          value: toNumber(y[index]),
          tone: tones[index] ?? null,
          link: links[index] ?? null,
          x: 0,
          y: 0,
          bar: null,
        })),
  );
}

/** A slot for each point. A name that comes twice in one series, as a pass may, gets two. */
function categorise(points: Point[]): { slots: number[]; names: string[] } {
  const seen = new Map<string, number>();
  const slotOf = new Map<string, number>();
  const names: string[] = [];
  const slots = points.map(({ series, name }) => {
    const repeat = seen.get(`${series} ${name}`) ?? 0;
    seen.set(`${series} ${name}`, repeat + 1);
    const key = `${repeat} ${name}`;
    const slot = slotOf.get(key) ?? names.push(String(name)) - 1;
    slotOf.set(key, slot);
    return slot;
  });
  return { slots, names };
}

function valueRange(points: Point[], fromZero: boolean): Range {
  const values = points.map((point) => point.value ?? Number.NaN);
  return padded(extent(fromZero ? [...values, 0] : values), 0.06);
}

/** For each point, its place among the bars that share its slot, and how many do at most. */
function share(slots: number[]): { places: number[]; most: number } {
  const counts = new Map<number, number>();
  let most = 1;
  const places = slots.map((slot) => {
    const place = counts.get(slot) ?? 0;
    counts.set(slot, place + 1);
    most = Math.max(most, place + 1);
    return place;
  });
  return { places, most };
}

function sidewaysBars(points: Point[], width: number): Plot {
  const { slots, names } = categorise(points);
  const { places, most } = share(slots);
  const row = Math.max(BAR_ROW, 11 * most + 8);
  const labelRoom = Math.min(widest(names), width * 0.4);
  const across: Range = [labelRoom + 14, width - RIGHT_MARGIN - 34];
  const down: Range = [4, 4 + row * names.length];
  const range = valueRange(points, true);
  const x = linear(range, across);
  const y = linear([-0.5, names.length - 0.5], down);
  const thickness = (row - 7) / most;
  for (const [index, point] of points.entries()) {
    const top = y(slots[index]) + (places[index] - most / 2) * thickness;
    point.x = x(Number.isFinite(point.value) ? Number(point.value) : 0);
    point.y = top + thickness / 2;
    point.bar = [Math.min(point.x, x(0)), top, Math.abs(point.x - x(0)), thickness - 1];
  }
  const yTicks = names.map((name, value) => ({ value, label: shorten(name, labelRoom + 1) }));
  return {
    points,
    sideways: true,
    across,
    down,
    x,
    y,
    xTicks: ticks(range, width / 130),
    yTicks,
    strips: [],
  };
}

function categoryTicks(names: string[], pixels: number): Tick[] {
  const room = Math.min(widest(names), 110) + 10;
  const every = Math.ceil((names.length * room) / pixels);
  const labelRoom = Math.min((pixels / names.length) * every - 8, 130);
  return names.flatMap((name, value) => (value % every ? [] : [{ value, label: shorten(name, labelRoom) }]));
}

function upright(points: Point[], width: number, named: boolean, bars: boolean): Plot {
  const has = (value: number) => points.some((point) => Object.is(point.value, value));
  const over = [Number.NaN, Infinity].filter(has);
  const top = 8 + over.length * STRIP;
  const down: Range = [top, top + PLOT_HEIGHT + (has(-Infinity) ? STRIP : 0)];
  const stripAt = new Map(over.map((value, index) => [value, 8 + index * STRIP]));
  if (has(-Infinity)) stripAt.set(-Infinity, down[1] - STRIP / 2);
  const strips = [...stripAt].map(([value, y]) => ({ label: String(value).replace("Infinity", "∞"), y }));

  const range = valueRange(points, bars);
  const y = linear(range, [top + PLOT_HEIGHT, top]);
  const yTicks = points.some((point) => Number.isFinite(point.value)) ? ticks(range, 5) : [];
  const across: Range = [widest([...yTicks, ...strips].map((tick) => tick.label)) + 32, width - RIGHT_MARGIN];
  const pixels = across[1] - across[0];

  const { slots, names } = named
    ? categorise(points)
    : { slots: points.map(({ name }) => Number(name)), names: [] };
  const [low, high] = extent(slots);
  const distinct = [...new Set(slots)].sort((a, b) => a - b);
  const gap = distinct.reduce(
    (least, slot, at) => (at ? Math.min(least, slot - distinct[at - 1]) : least),
    high - low,
  );
  const margin = bars || named ? gap / 2 : (high - low) * 0.02;
  const domain: Range = [low - margin, high + margin];
  const x = linear(domain, across);
  const xTicks = named
    ? categoryTicks(names, pixels)
    : ticks(domain, pixels / 80, slots.every(Number.isInteger));

  const { places, most } = share(slots);
  const thickness = Math.min(48, ((x(gap) - x(0)) * 0.8) / most);
  for (const [index, point] of points.entries()) {
    const value = point.value ?? 0;
    point.x = x(slots[index]) + (bars ? (places[index] - (most - 1) / 2) * thickness : 0);
    point.y = stripAt.get(value) ?? y(value);
    if (bars && Number.isFinite(value)) {
      point.bar = [
        point.x - thickness / 2,
        Math.min(point.y, y(0)),
        Math.max(1, thickness),
        Math.abs(point.y - y(0)),
      ];
    }
  }
  return { points, sideways: false, across, down, x, y, xTicks, yTicks, strips };
}

export function layOut(view: ChartView, hidden: ReadonlySet<number>, width: number): Plot {
  const points = gather(view, hidden);
  const named = points.some((point) => typeof point.name === "string");
  const bars = view.style === "bar";
  return named && bars ? sidewaysBars(points, width) : upright(points, width, named, bars);
}

/** A line through the points that breaks wherever a value is missing or not finite. */
export function linePath(points: Point[]): string {
  const drawn = (point: Point | undefined) => Number.isFinite(point?.value);
  return points
    .map((point, index) =>
      drawn(point)
        ? `${drawn(points[index - 1]) ? "L" : "M"}${point.x.toFixed(1)} ${point.y.toFixed(1)}`
        : "",
    )
    .join("");
}

const REACH = 40;

export function nearest({ points, sideways }: Plot, x: number, y: number): Point | null {
  let [best, least] = [null as Point | null, REACH];
  for (const point of points) {
    if (point.value === null) continue;
    const [across, down] = [Math.abs(point.x - x), Math.abs(point.y - y)];
    const distance = sideways ? down : point.bar ? across : Math.hypot(across, down);
    if (distance < least) [best, least] = [point, distance];
  }
  return best;
}
