import type { Cell } from "../../protocol";
import { formatCell, toNumber } from "../../shared/format";

export interface Sorting {
  column: number;
  descending: boolean;
}

export interface Column {
  numeric: boolean;
  /** Whether there are rows, and none has anything in it. */
  blank: boolean;
  /** The largest finite magnitude, which a full bar stands for. */
  peak: number;
  /** The length of the longest text, in characters. */
  length: number;
}

export function measureColumns(names: string[], rows: Cell[][]): Column[] {
  return names.map((_, index) => {
    const column = { numeric: false, peak: 0, length: 0 };
    let worded = false;
    for (const row of rows) {
      const cell = row[index] ?? "";
      const number = toNumber(cell);
      if (number === null) worded ||= cell !== "";
      else column.numeric = true;
      if (number !== null && Number.isFinite(number)) column.peak = Math.max(column.peak, Math.abs(number));
      if (number === null || !Number.isInteger(number))
        column.length = Math.max(column.length, formatCell(cell).length);
    }
    // Of the whole numbers the largest is the longest, which saves formatting the others.
    column.length = Math.max(column.length, formatCell(column.peak).length);
    return {
      ...column,
      numeric: column.numeric && !worded,
      blank: rows.length > 0 && !column.numeric && !worded,
    };
  });
}

const NATURAL = new Intl.Collator("en", { numeric: true });

/** Numbers, then NaN as the largest of them, then text. */
function compare(left: Cell, right: Cell): number {
  const [a, b] = [toNumber(left), toNumber(right)];
  if (a === null && b === null) return NATURAL.compare(String(left), String(right));
  if (a === null || b === null) return a === null ? 1 : -1;
  if (Number.isNaN(a) || Number.isNaN(b)) return Number(Number.isNaN(a)) - Number(Number.isNaN(b));
  return a === b ? 0 : a - b;
}

/** Row indexes in sorted order. Empty cells come last in either direction. */
export function sortRows(rows: Cell[][], sorting: Sorting | null): number[] {
  const indexes = rows.map((_, index) => index);
  if (!sorting) return indexes;
  const cells = rows.map((row) => row[sorting.column] ?? "");
  const sign = sorting.descending ? -1 : 1;
  return indexes.sort(
    (a, b) => Number(cells[a] === "") - Number(cells[b] === "") || sign * compare(cells[a], cells[b]),
  );
}

/** What the filter searches: each row as it is shown. */
export function searchTexts(rows: Cell[][]): string[] {
  return rows.map((row) => row.map(formatCell).join("\n").toLowerCase());
}

function csvField(cell: Cell): string {
  let text = String(cell ?? "");
  // A spreadsheet runs text that starts like a formula; the apostrophe keeps it text.
  if (toNumber(cell) === null && /^(\s*[=+\-@]|[\t\r])/.test(text)) text = `'${text}`;
  // Some locales split on semicolons or tabs, which would start a new cell in mid-text.
  return /[",;\t\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

export function toCsv(rows: Cell[][]): string {
  return rows.map((row) => `${row.map(csvField).join(",")}\r\n`).join("");
}
