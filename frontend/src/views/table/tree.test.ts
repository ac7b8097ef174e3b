import assert from "node:assert/strict";
import { test } from "node:test";
import { sortRows } from "./rows";
import { firstFolded, growTree, treeOrder, withAncestors } from "./tree";

const ROWS = [
  ["stem", 5],
  ["body", 9],
  ["body.a", 2],
  ["body.b.conv", 7],
  ["head", 8],
];
const TREE = growTree([0, 0, 1, 1, 0], ROWS);
const names = (rows: number[]) => rows.map((row) => TREE[row].name);

test("a tree sorts within each group", () => {
  const sorted = sortRows(ROWS, { column: 1, descending: true });
  assert.deepEqual(names(treeOrder(TREE, sorted, new Set())), ["body", "b.conv", "a", "head", "stem"]);
  assert.deepEqual(names(treeOrder(TREE, sorted, new Set(["body"]))), ["body", "head", "stem"]);
});

test("a match keeps the groups that hold it", () => {
  assert.deepEqual([...withAncestors(TREE, [3])], [3, 1]);
});

test("a small tree begins open and a large one folded", () => {
  assert.deepEqual([...firstFolded(TREE)], []);
  const rows = [["all"], ...Array.from({ length: 50 }, (_, index) => [`all.${index}`])];
  const depths = rows.map((_, index) => Math.min(index, 1));
  assert.deepEqual([...firstFolded(growTree(depths, rows))], ["all"]);
});
