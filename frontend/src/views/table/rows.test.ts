import assert from "node:assert/strict";
import { test } from "node:test";
import type { Cell } from "../../protocol";
import { measureColumns, sortRows, toCsv } from "./rows";

function sorted(cells: Cell[], descending: boolean): Cell[] {
  const rows = cells.map((cell) => [cell]);
  return sortRows(rows, { column: 0, descending }).map((row) => cells[row]);
}

test("NaN sorts as the largest number and empty cells stay last", () => {
  const cells = [null, 10, "NaN", "-Infinity", 9, "Infinity"];
  assert.deepEqual(sorted(cells, false), ["-Infinity", 9, 10, "Infinity", "NaN", null]);
  assert.deepEqual(sorted(cells, true), ["NaN", "Infinity", 10, 9, "-Infinity", null]);
});

test("numbers inside names sort by value", () => {
  assert.deepEqual(sorted(["conv_10", "conv_2"], false), ["conv_2", "conv_10"]);
});

test("infinity does not flatten the bars", () => {
  const [column] = measureColumns(["x"], [[-4], ["Infinity"], [null]]);
  assert.deepEqual([column.numeric, column.peak], [true, 4]);
});

test("a column is blank only where there are rows, and a zero is something", () => {
  const blanks = (rows: Cell[][]) => measureColumns(["a", "b"], rows).map((column) => column.blank);
  assert.deepEqual(
    blanks([
      [0, null],
      [null, ""],
    ]),
    [false, true],
  );
  assert.deepEqual(blanks([]), [false, false]);
});

test("CSV keeps formulas as text and numbers as numbers", () => {
  assert.equal(
    toCsv([["=1+1", " @x", "-2+3", -2, null, 'a,"b"', "a;=b"]]),
    `'=1+1,' @x,'-2+3,-2,,"a,""b""","a;=b"\r\n`,
  );
});
