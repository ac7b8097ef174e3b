import assert from "node:assert/strict";
import { test } from "node:test";
import type { Status, TreeNode } from "../protocol";
import { type Branch, buildBranches, filterBranches, listRows, pathTo } from "./branches";

function record(id: number, kind: string, children: TreeNode[] = [], status: Status = "ok"): TreeNode {
  const entry = { id, kind, status, name: `${kind} ${id}`, lens: "", seconds: 1, summary: "" };
  return { type: "record", record: { ...entry, graphs: {}, before: {}, sources: [] }, children };
}

const run = (first: number, count: number, kind: string) =>
  Array.from({ length: count }, (_, at) => record(first + at, kind));
const region = (name: string, children: TreeNode[]): TreeNode => ({ type: "region", name, children });
const labels = (branches: Branch[]) => listRows(branches, new Map()).map((row) => row.branch.label);
const lowering = [region("edge", [record(1, "lowering", [record(2, "pipeline", run(3, 12, "pass"))])])];

test("passes are folded at first", () => {
  assert.deepEqual(labels(buildBranches(lowering, [])), ["edge", "lowering 1", "pipeline 2"]);
});

test("a long run folds into one row that counts its gap, and a failure stays in sight", () => {
  const gap: TreeNode = { type: "gap", count: 5000, kind: "inference" };
  const device = region("device", [...run(1, 10, "inference"), gap, record(99, "inference", [], "failed")]);
  const branches = buildBranches([device], []);
  assert.deepEqual(labels(branches), ["device", "5,010 inferences", "inference 99"]);
  assert.equal(branches[0].trouble, "error");
  assert.equal(branches[0].children[0].seconds, null, "the gap's time is unknown");
});

test("what was not checked stays out of a fold, and marks the branches above it", () => {
  const [device] = buildBranches([region("device", run(1, 11, "inference"))], [], [11]);
  assert.deepEqual(labels([device]), ["device", "10 inferences", "inference 11"]);
  assert.deepEqual([device.trouble, device.children[0].trouble], ["unchecked", null]);
});

test("a filter opens the way to its matches", () => {
  const matches = filterBranches(buildBranches(lowering, []), "PASS 14");
  assert.deepEqual(labels(matches), ["edge", "lowering 1", "pipeline 2", "pass 14"]);
});

test("the way to a record stays the same when a region is added before it", () => {
  const ids = (tree: TreeNode[]) => pathTo(buildBranches(tree, []), 5).map((branch) => branch.id);
  assert.equal(ids(lowering).length, 4);
  assert.deepEqual(ids([region("export", [record(50, "export")]), ...lowering]), ids(lowering));
});
