import assert from "node:assert/strict";
import { test } from "node:test";
import { isAlarming } from "../../shared/format";
import { badness } from "./numbers";

test("an infinite SQNR is the best, also where the finite ones are all alike", () => {
  const sqnrs = [Infinity, 40, 30, 20, -Infinity];
  assert.deepEqual(
    sqnrs.map((value) => badness(value, 20, 40, "min")),
    [0, 0, 0.5, 1, 1],
  );
  assert.deepEqual(
    [Infinity, 30, -Infinity].map((value) => badness(value, 30, 30, "min")),
    [0, 0, 1],
  );
  assert.deepEqual([Infinity, -Infinity, Number.NaN, 0].map(isAlarming), [false, true, true, false]);
});

test("the longest time is the worst", () => {
  assert.deepEqual(
    [0, 1, 4, Infinity].map((value) => badness(value, 0, 4, "sum")),
    [0, 0.25, 1, 1],
  );
});
