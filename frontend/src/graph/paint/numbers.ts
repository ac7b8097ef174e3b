import type { Cell, OverlayView } from "../../protocol";
import { formatNumber, formatSeconds, toNumber } from "../../shared/format";

/** Each lets NaN through, so that a folded group never hides one. */
export const FOLDS: Record<OverlayView["fold"], (a: number, b: number) => number> = {
  sum: (a, b) => a + b,
  min: Math.min,
  max: Math.max,
};

/** Null where some are categories. */
export function folded(values: Cell[], fold: OverlayView["fold"]): number | null {
  const numbers = values.map(toNumber).filter((value) => value !== null);
  return numbers.length && numbers.length === values.length
    ? numbers.reduce((a, b) => FOLDS[fold](a, b))
    : null;
}

/** From 0 for the best to 1 for the worst. Where groups show their lowest, as of an SQNR, low is bad. */
export function badness(value: number, low: number, high: number, fold: OverlayView["fold"]): number {
  const fromBest = fold === "min" ? high - value : value - low;
  return Math.max(0, Math.min(1, fromBest / (high - low) || 0));
}

export function amount(value: number, unit: string): string {
  if (unit === "ms" && Number.isFinite(value) && value > 0) return formatSeconds(value / 1000);
  return `${formatNumber(Number(value.toPrecision(3)))} ${unit}`.trim();
}
