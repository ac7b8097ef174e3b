/** A graph folded by the user's modules, with delegates, control-flow bodies and chunks as further groups. */

import { append, groupBy, remembered } from "../model/collections";
import type { Graph, Node } from "../model/graph";
import { chunked, type Piece } from "./chunks";
import { type Cluster, clustered } from "./clusters";
import { type Rider, simplify, type Wire } from "./simplify";

export interface Item {
  /** The same from one graph of a model to the next, so that what was opened stays open. */
  key: string;
  kind: "node" | "module" | "chunk" | "call" | "body";
  /** The node itself, or the delegate or control-flow node whose body this group is. */
  node: Node | null;
  module: string;
  /** A body's name. */
  name: string;
  parent: Item | null;
  depth: number;
  children: Item[];
  /** How many boxes it holds when every group is open, and how many come before it. */
  size: number;
  start: number;
  /** The lines that run among its children, or through its frame. */
  wires: Wire[];
  /** The tensors that reach it, or something in it, as stubs. */
  stubs: Node[];
}

export interface Tree {
  graph: Graph;
  root: Item;
  groups: Item[];
  riders: Map<Node, Rider[]>;
  /** The box that shows a node, as itself or as a badge. */
  itemOf(node: Node): Item | undefined;
}

const trees = remembered((_: Graph) => new Map<boolean, Tree>());

export function treeOf(graph: Graph, raw: boolean): Tree {
  const known = trees(graph);
  const tree = known.get(raw) ?? grow(graph, raw);
  known.set(raw, tree);
  return tree;
}

export function isGroup(item: Item): boolean {
  return item.children.length > 0;
}

/** The groups around an item, innermost first, without the root. */
export function ancestors(item: Item): Item[] {
  const found: Item[] = [];
  for (let group = item.parent; group?.parent; group = group.parent) found.push(group);
  return found;
}

function newItem(kind: Item["kind"], module: string, children: Item[], node: Node | null = null): Item {
  return {
    key: "",
    kind,
    node,
    module,
    name: "",
    parent: null,
    depth: 0,
    children,
    size: 0,
    start: 0,
    wires: [],
    stubs: [],
  };
}

function grow(graph: Graph, raw: boolean): Tree {
  const { drawn, wires, riders, hosts } = simplify(graph, raw);
  const items: Item[] = [];
  const inputs = inputsWithinBodies(wires);
  const bodies = groupBy(drawn, (node) => node.parent);
  const splits = new Map<string, string[]>();
  const pathOf = (module: string) => {
    if (!splits.has(module)) splits.set(module, module ? module.split(".") : []);
    return splits.get(module) ?? [];
  };

  /** The children of a scope whose module path has `level` parts. */
  function arrange(nodes: Node[], level: number, module: string): Item[] {
    const nameOf = (node: Node) => pathOf(items[node.index].module)[level];
    const toItem = ({ members }: Cluster<Node>): Item => {
      if (members.length === 1) return items[members[0].index];
      const inner = pathOf(items[members[0].index].module)
        .slice(0, level + 1)
        .join(".");
      const children = arrange(members, level + 1, inner);
      return children.length === 1 ? children[0] : newItem("module", inner, children);
    };
    const clusters = clustered(nodes, nameOf, (node) => inputs.get(node) ?? []);
    const build = (piece: Piece): Item =>
      Array.isArray(piece) ? newItem("chunk", module, piece.map(build)) : toItem(piece);
    return chunked(clusters, (node) => bodies.get(node)?.length ?? 1).map(build);
  }

  for (const node of drawn) {
    const inner = bodies.get(node);
    if (!inner) {
      const end = node.role === "input" || node.role === "output";
      items[node.index] = newItem("node", end ? "" : node.module, [], node);
      continue;
    }
    const placed = inner.filter(({ role }) => /^(op|control|delegate)$/.test(role));
    const path = commonStart(placed.map(({ index }) => pathOf(items[index].module)));
    const module = path.join(".");
    const parts = [...groupBy(inner, ({ body }) => body)].map(([body, members]) => ({
      ...newItem("body", module, arrange(members, path.length, module)),
      name: body.replace(/.*\//, ""),
    }));
    items[node.index] = newItem("call", module, parts.length === 1 ? parts[0].children : parts, node);
  }

  const top = drawn.filter((node) => !node.parent);
  const root = newItem("body", "", arrange(top, 0, ""));
  const groups = settle(root);
  for (const wire of wires) thread(wire, items[wire.from.index], items[wire.to.index]);
  const itemOf = (node: Node) => {
    let shown = node;
    for (let host = hosts.get(shown); host; host = hosts.get(shown)) shown = host;
    return items[shown.index];
  };
  return { graph, root, groups, riders, itemOf };
}

/** What each node reads, where a line into or out of a body counts as one of the node that calls the body. */
function inputsWithinBodies(wires: Wire[]): Map<Node, Node[]> {
  const inputs = new Map<Node, Node[]>();
  for (const wire of wires) {
    for (let to: Node | null = wire.to; to; to = to.parent) {
      let from: Node | null = wire.from;
      while (from && from.parent !== to.parent) from = from.parent;
      if (!from) continue;
      append(inputs, to, from);
      break;
    }
  }
  return inputs;
}

function commonStart(paths: string[][]): string[] {
  const [first = []] = paths;
  const end = first.findIndex((part, at) => paths.some((path) => path[at] !== part));
  return end < 0 ? first : first.slice(0, end);
}

/** Gives every item its parent, key and counts. Returns the groups, outer before inner. */
function settle(root: Item): Item[] {
  const groups: Item[] = [];
  const seen = new Map<string, number>();
  let boxes = 0;
  const visit = (item: Item) => {
    item.start = boxes;
    if (item.node) item.key = `node ${item.node.id}`;
    else {
      const name = `${item.kind} ${item.kind === "chunk" ? item.parent?.key : item.name || item.module}`;
      seen.set(name, (seen.get(name) ?? 0) + 1);
      item.key = `${name} ${seen.get(name)}`;
    }
    if (!isGroup(item)) boxes++;
    else if (item !== root) groups.push(item);
    for (const child of item.children) {
      child.parent = item;
      child.depth = item.depth + 1;
      visit(child);
    }
    item.size = boxes - item.start;
  };
  visit(root);
  return groups;
}

/** Hands a wire to every scope that it runs in. */
function thread(wire: Wire, source: Item, target: Item): void {
  let [from, to] = [source, target];
  while (from.parent && to.parent) {
    const meeting = from.parent === to.parent;
    const entering = meeting || to.depth >= from.depth;
    if (!wire.stub) (entering ? to : from).parent?.wires.push(wire);
    else if (entering && !to.stubs.includes(wire.tensor)) to.stubs.push(wire.tensor);
    if (meeting) return;
    if (entering) to = to.parent;
    else from = from.parent;
  }
}
