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

export function amount(value: number, unit: string): string {
  if (unit === "ms" && Number.isFinite(value) && value > 0) return formatSeconds(value / 1000);
  return `${formatNumber(Number(value.toPrecision(3)))} ${unit}`.trim();
}
