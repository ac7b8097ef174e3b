import type { Cell } from "../protocol";

const NOT_FINITE = new Map([
  ["NaN", "NaN"],
  ["Infinity", "∞"],
  ["-Infinity", "-∞"],
]);

/** The number that a cell stands for, NaN and infinity included, or null where it is no number. */
export function toNumber(cell: Cell | undefined): number | null {
  if (typeof cell === "number") return cell;
  return typeof cell === "string" && NOT_FINITE.has(cell) ? Number(cell) : null;
}

/** Infinity is not among them, as it is also the SQNR of an exact result. Where it is a fault, a tone says so. */
export const isAlarming = (value: number | null) => Number.isNaN(value) || value === -Infinity;

const GROUPED = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });

/** Whole numbers in full, others to four significant digits. */
export function formatNumber(value: number): string {
  if (!Number.isFinite(value)) return NOT_FINITE.get(String(value)) ?? "";
  if (value === 0) return "0";
  const size = Math.abs(value);
  if (size >= 1e15 || size < 1e-4) return Number(value.toPrecision(4)).toExponential();
  if (size >= 10_000) return GROUPED.format(value);
  return String(Number(value.toPrecision(4)));
}

export function formatCell(cell: Cell | undefined): string {
  if (cell === null || cell === undefined) return "";
  if (typeof cell === "boolean") return cell ? "yes" : "no";
  const number = toNumber(cell);
  return number === null ? String(cell) : formatNumber(number);
}

export function formatSeconds(seconds: number | null): string {
  if (seconds === null) return "";
  const rounded = (value: number) => Number(value.toPrecision(value < 100 ? 2 : 3));
  if (seconds < 1e-3) return `${rounded(seconds * 1e6)} µs`;
  if (seconds < 1) return `${rounded(seconds * 1e3)} ms`;
  if (seconds < 60) return `${seconds.toFixed(1)} s`;
  const whole = Math.round(seconds);
  return `${Math.floor(whole / 60)} min ${whole % 60} s`;
}

export function formatBytes(count: number): string {
  const units = ["B", "kB", "MB", "GB"];
  const power = Math.min(units.length - 1, Math.max(0, Math.floor(Math.log10(count / 0.9995) / 3)));
  return `${Number((count / 1000 ** power).toPrecision(3))} ${units[power]}`;
}

/** Such as "1,111 of 10,000 rows", where `whole` is "10,000 rows". */
export const partOf = (count: number, whole: string) => `${GROUPED.format(count)} of ${whole}`;

export function plural(count: number, one: string, many = `${one}${one.endsWith("s") ? "es" : "s"}`): string {
  return `${GROUPED.format(count)} ${count === 1 ? one : many}`;
}
