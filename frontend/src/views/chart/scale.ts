import { formatNumber } from "../../shared/format";

export type Range = [low: number, high: number];

export interface Scale {
  /** From a value to a pixel. */
  (value: number): number;
  invert(pixel: number): number;
}

export interface Tick {
  value: number;
  label: string;
}

export function linear([low, high]: Range, [from, to]: Range): Scale {
  const ratio = (to - from) / (high - low || 1);
  return Object.assign((value: number) => from + (value - low) * ratio, {
    invert: (pixel: number) => low + (pixel - from) / ratio,
  });
}

/** The range of the finite values. It is never a single point, which no axis could show. */
export function extent(values: number[]): Range {
  let [low, high] = [Infinity, -Infinity];
  for (const value of values)
    if (Number.isFinite(value)) [low, high] = [Math.min(low, value), Math.max(high, value)];
  if (low > high || (low === 0 && high === 0)) return [0, 1];
  return low < high ? [low, high] : [low - Math.abs(low) / 2, high + Math.abs(high) / 2];
}

export function padded([low, high]: Range, share: number): Range {
  const margin = (high - low) * share;
  return [low === 0 ? 0 : low - margin, high + margin];
}

const SUFFIXES = [
  [1e9, "G"],
  [1e6, "M"],
  [1e3, "k"],
] as const;

/** At most about `count` ticks at multiples of 1, 2 or 5 times a power of ten. */
export function ticks([low, high]: Range, count: number, whole = false): Tick[] {
  const rough = (high - low) / Math.max(1, count);
  if (!(rough > 0) || !Number.isFinite(rough)) return [];
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = Math.max(whole ? 1 : 0, power * ([1, 2, 5].find((factor) => factor * power >= rough) ?? 10));
  const largest = Math.max(Math.abs(low), Math.abs(high));
  const [unit, suffix] = SUFFIXES.find(
    ([size]) => largest >= size * (size > 1e3 ? 1 : 10) && step >= size / 100,
  ) ?? [1, ""];
  const first = Math.ceil(low / step - 1e-9);
  return Array.from({ length: Math.floor(high / step + 1e-9) - first + 1 }, (_, index) => {
    const value = Number(((first + index) * step).toPrecision(12));
    const extreme = largest >= 1e12 || largest < 1e-4;
    return {
      value,
      label:
        value === 0 || extreme ? formatNumber(value) : `${Number((value / unit).toPrecision(12))}${suffix}`,
    };
  });
}

/** A little more than the mean width of a character in an axis label, in pixels. */
export const CHARACTER_WIDTH = 6.6;

export function shorten(text: string, pixels: number): string {
  const room = Math.floor(pixels / CHARACTER_WIDTH);
  if (text.length <= room) return text;
  return room < 3 ? "" : `${text.slice(0, room - 1)}…`;
}

export function widest(labels: string[]): number {
  return labels.reduce((most, label) => Math.max(most, label.length), 0) * CHARACTER_WIDTH;
}
