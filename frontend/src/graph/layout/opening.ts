/** Which groups are open before the user has touched any. */

import type { Node } from "../model/graph";
import { ancestors, type Item, isGroup, type Tree } from "./tree";

/** About what fits a notebook's cell at a size that can be read. */
const COMFORTABLE = 12;
const AROUND_CHANGES = 90;
const MOST_BOXES = 2000;

/** A group that is most of the graph says nothing while it is shut. Others open while there is room. */
export function openAtFirst(tree: Tree): Set<Item> {
  const open = new Set<Item>();
  let shown = tree.root.children;
  for (;;) {
    const groups = shown.filter(isGroup);
    const bulk = groups.filter((group) => group.kind !== "chunk" && group.size > 0.7 * tree.root.size);
    const roomy =
      shown.length + groups.flatMap((group) => group.children).length - groups.length <= COMFORTABLE;
    const chosen = roomy ? groups : bulk;
    if (chosen.length === 0) return open;
    for (const group of chosen) open.add(group);
    shown = shown.flatMap((item) => (open.has(item) ? item.children : item));
  }
}

/** The groups that hold these nodes, the earliest first, for as long as there is room. The rest stay shut. */
export function openAround(tree: Tree, nodes: Node[]): Set<Item> {
  const items = nodes.flatMap((node) => tree.itemOf(node) ?? []).sort((a, b) => a.start - b.start);
  const open = new Set<Item>();
  let boxes = tree.root.children.length;
  for (const item of items) {
    if (boxes > AROUND_CHANGES) break;
    for (const group of ancestors(item)) {
      if (!open.has(group)) boxes += group.children.length;
      open.add(group);
    }
  }
  return open;
}

/** Every group, outer ones first, short of what would freeze the page. */
export function openWidely(tree: Tree): Item[] {
  let boxes = 0;
  return tree.groups
    .toSorted((a, b) => a.depth - b.depth)
    .filter((group) => {
      boxes += group.children.length;
      return boxes <= MOST_BOXES;
    });
}
