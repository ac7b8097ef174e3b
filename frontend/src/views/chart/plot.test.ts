import assert from "node:assert/strict";
import { test } from "node:test";
import type { ChartView, Num, Span } from "../../protocol";
import { nest } from "./lanes";
import { layOut, linePath } from "./plot";
import { ticks } from "./scale";

function plot(style: ChartView["style"], x: (number | string)[], y: Num[]) {
  const series = [{ name: "", x, y, links: [], tones: [] }];
  return layOut(
    { type: "chart", title: "", note: "", style, series, x_label: "", y_label: "" },
    new Set(),
    600,
  );
}

test("NaN and infinity break the line and get rows of their own", () => {
  const { points, strips } = plot("line", [1, 2, 3, 4, 5], [1, "NaN", 2, 3, "-Infinity"]);
  assert.deepEqual(linePath(points).match(/[ML]/g), ["M", "M", "L"]);
  assert.deepEqual(strips, [
    { label: "NaN", y: points[1].y },
    { label: "-∞", y: points[4].y },
  ]);
});

test("a single point, zeros and nothing but NaN all land inside the plot", () => {
  for (const style of ["line", "bar", "scatter"] as const) {
    for (const value of [7, 0, "NaN"] as const) {
      const { points, across, down } = plot(style, [1], [value]);
      const [{ x, y }] = points;
      assert.ok(x >= across[0] && x <= across[1] && y >= 0 && y <= down[1], `${style} of ${value}`);
    }
  }
});

test("a name that comes twice gets two bars", () => {
  const { yTicks } = plot("bar", ["a", "b", "a"], [1, 2, 3]);
  assert.deepEqual(
    yTicks.map((tick) => tick.label),
    ["a", "b", "a"],
  );
});

test("ticks are round and tell close values apart", () => {
  const labels = (low: number, high: number) => ticks([low, high], 3).map((tick) => tick.label);
  assert.deepEqual(labels(0, 0.3), ["0", "0.1", "0.2", "0.3"]);
  assert.deepEqual(labels(0, 2.4e6), ["0", "1M", "2M"]);
  assert.deepEqual(labels(50000, 50002), ["50000", "50001", "50002"]);
});

test("a call lies under its caller", () => {
  const span = (start: number, length: number): Span => ({
    start,
    length,
    label: "",
    lane: "",
    band: null,
    tone: null,
    link: null,
  });
  const spans = [span(0, 2), span(0, 5), span(2, 1), span(5, 1)];
  const rows = nest(spans);
  assert.deepEqual(
    spans.map((one) => rows.get(one)),
    [1, 0, 1, 0],
  );
});
