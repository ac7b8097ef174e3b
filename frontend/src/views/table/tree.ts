/** A table whose rows have depths is a tree. It sorts within each group, and folds. */

import type { Cell } from "../../protocol";

/** A tree opens as deep as fits in about this many rows. */
const FIRST_ROWS = 24;

export interface Branch {
  path: string;
  /** What its path adds to its parent's. */
  name: string;
  depth: number;
  /** The parent's row, or -1. */
  parent: number;
  isGroup: boolean;
}

export function growTree(depths: number[], rows: Cell[][]): Branch[] {
  const branches: Branch[] = [];
  const open: number[] = [];
  for (const [row, cells] of rows.entries()) {
    open.length = Math.min(open.length, Math.max(0, depths[row] ?? 0));
    const parent = open.at(-1) ?? -1;
    const path = String(cells[0] ?? "");
    const prefix = parent < 0 ? "" : `${branches[parent].path}.`;
    const name = path.startsWith(prefix) ? path.slice(prefix.length) : path;
    branches.push({ path, name, depth: open.length, parent, isGroup: false });
    if (parent >= 0) branches[parent].isGroup = true;
    open.push(row);
  }
  return branches;
}

/** The paths of the groups that begin folded. */
export function firstFolded(tree: Branch[]): Set<string> {
  const rowsDownTo = (depth: number) => tree.filter((branch) => branch.depth <= depth).length;
  let depth = 0;
  while (rowsDownTo(depth) < tree.length && rowsDownTo(depth + 1) <= FIRST_ROWS) depth++;
  return new Set(tree.filter((it) => it.isGroup && it.depth >= depth).map((it) => it.path));
}

/** The rows in sight, each group followed by its own in the order in which `sorted` has them. */
export function treeOrder(tree: Branch[], sorted: number[], folded: Set<string>): number[] {
  const children = new Map<number, number[]>();
  for (const row of sorted) {
    const siblings = children.get(tree[row].parent);
    if (siblings) siblings.push(row);
    else children.set(tree[row].parent, [row]);
  }
  const under = (parent: number): number[] =>
    (children.get(parent) ?? []).flatMap((row) =>
      folded.has(tree[row].path) ? [row] : [row, ...under(row)],
    );
  return under(-1);
}

export function withAncestors(tree: Branch[], rows: number[]): Set<number> {
  const kept = new Set<number>();
  for (const start of rows)
    for (let row = start; row >= 0 && !kept.has(row); row = tree[row].parent) kept.add(row);
  return kept;
}
