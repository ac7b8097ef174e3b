import assert from "node:assert/strict";
import { test } from "node:test";
import type { GraphData } from "../../protocol";
import { decode, type Graph } from "../model/graph";
import { overlaps, sceneOf } from "./scene";
import { type Item, treeOf } from "./tree";

const COLUMNS = "name body op role label args shape dtype quant module module_type source code origin".split(
  " ",
);

/** Nodes that read recent ones, in modules that come and go at random, so that few are contiguous. */
function tangle(size: number, seed: number, modules: string[]): Graph {
  let state = seed;
  const below = (limit: number) => {
    state = (state * 48271) % 2147483647;
    return state % limit;
  };
  const strings = [""];
  const rows = Array.from({ length: size }, (_, index): Record<string, string> => {
    const role = index ? "op" : "input";
    return {
      name: `n${index}`,
      op: "aten.add.Tensor",
      role,
      shape: "1,4",
      module: modules[below(modules.length)],
    };
  });
  const text = COLUMNS.map((column) => [column, rows.map((row) => strings.push(row[column] ?? "") - 1)]);
  const recent = (index: number) => index - 1 - below(Math.min(index, 5));
  return decode({
    strings,
    text: Object.fromEntries(text) as GraphData["text"],
    inputs: rows.map((_, index) => (index ? [...new Set([recent(index), recent(index)])] : [])),
    parent: rows.map(() => -1),
    handle: rows.map(() => 0),
  });
}

const GRAPHS = [
  tangle(60, 1, ["a", "a.x", "a.y", "b.0", "b.1", ""]),
  tangle(150, 2, ["a", "b"]),
  tangle(200, 3, [""]),
];

test("every line runs downwards, however the modules interleave", () => {
  for (const graph of GRAPHS) {
    for (const open of [true, false]) {
      const { lines } = sceneOf(treeOf(graph, false), () => open);
      assert.ok(lines.length > 0);
      for (const { points } of lines)
        assert.ok(points.every(({ y }, at) => at === 0 || y >= points[at - 1].y - 0.01));
    }
  }
});

test("each node has one box, inside its group and clear of its neighbours", () => {
  for (const graph of GRAPHS) {
    const boxes = [...sceneOf(treeOf(graph, false), () => true).boxes.values()];
    const shown = boxes.flatMap(({ item }) => item.node?.index ?? []).sort((a, b) => a - b);
    assert.deepEqual(shown, [...graph.nodes.keys()]);
    for (const box of boxes) {
      for (const other of boxes) {
        if (other !== box && other.item.parent === box.item.parent) assert.ok(!overlaps(box, other));
        if (other.item !== box.item.parent) continue;
        assert.ok(box.x > other.x && box.x + box.width < other.x + other.width);
        assert.ok(box.y > other.y && box.y + box.height < other.y + other.height);
      }
    }
  }
});

test("no scope of a huge graph is too large to lay out", () => {
  for (const modules of [[""], ["a", "b"]]) {
    const { root, groups } = treeOf(tangle(20_000, 4, modules), false);
    assert.equal(root.size, 20_000);
    assert.ok([root, ...groups].every((group: Item) => group.children.length <= 64));
  }
});
