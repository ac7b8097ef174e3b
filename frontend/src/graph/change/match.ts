/** Which node of one graph became which node of another. `observatory/analysis/diff.py` is its twin. */

import { groupBy } from "../model/collections";
import type { Graph, Node } from "../model/graph";
import { signaturesOf } from "./signatures";

type Key = (node: Node) => string | number | null;

const all = (...parts: unknown[]) => parts.join("\0");
/** `aten.view.default` and `aten.view_copy.out` are forms of one operator. */
const stem = (node: Node) => node.op.replace(/(_copy|_)?\.\w+$/, "");
// A line's text outlasts edits above it and a move of the file.
const line = (node: Node) => node.code || node.source;
/** Its module is only that of a neighbour, and changes when the neighbour goes. */
const serves = (node: Node) => ["quantize", "dequantize", "getitem"].includes(node.role);
const look = (node: Node) => all(node.op, node.label, serves(node) ? "" : node.module, node.args);

// From the surest evidence to the weakest. A key of null means that the node lacks this evidence.
const PROVENANCE: Key[] = [
  (node) => (node.label ? all(node.role, node.label) : null),
  (node) => (node.role === "output" ? node.body : null),
  (node) => (node.origin ? all(node.op, node.module, line(node), node.origin) : null),
  (node) => (node.origin && serves(node) ? all(node.op, node.origin, node.args, node.shape) : null),
  (node) => (node.handle ? all(node.op, node.module, node.handle) : null),
  (node) => (node.label ? null : all(node.op, node.module, line(node), node.args, node.shape)),
  (node) => (node.source && !node.label ? all(node.op, node.module, line(node)) : null),
];
const LAST_RESORTS: Key[] = [
  (node) => (node.label ? null : all(node.op, node.module, node.args, node.shape)),
  (node) => all(node.op, node.module, node.id),
  (node) => (node.role === "op" ? all(stem(node), node.module, node.origin || node.name) : null),
];
// One operator was exchanged for one other, as when `conv2d` becomes `convolution`.
const EXCHANGED: Key = (node) =>
  node.role === "op" && node.shape ? all(node.module, node.origin || node.name) : null;

/** Each node of `before` that stayed, to what it is in `after`. */
export function match(before: Graph, after: Graph): Map<Node, Node> {
  const pairs = new Map<Node, Node>();
  const [left, right] = [new Set(before.nodes), new Set(after.nodes)];

  function join(old: Node, now: Node) {
    pairs.set(old, now);
    left.delete(old);
    right.delete(now);
  }

  /** Nodes with equal keys pair up in graph order. */
  function pair(oldKey: Key, newKey: Key, onlyUnique = false) {
    const candidates = groupBy(right, newKey);
    for (const [key, olds] of groupBy(left, oldKey)) {
      const news = candidates.get(key) ?? [];
      if (onlyUnique && (olds.length !== 1 || news.length !== 1)) continue;
      for (let at = 0; at < Math.min(olds.length, news.length); at++) join(olds[at], news[at]);
    }
  }

  /** Tells look-alikes apart by their paired neighbours: first by what they read, then by what reads them. */
  function spread() {
    const readers = groupBy(right, (now) => all(look(now), ...now.inputs.map(({ index }) => index)));
    for (const old of left) {
      const key = all(look(old), ...old.inputs.map((input) => pairs.get(input)?.index));
      const now = old.inputs.length > 0 && readers.get(key)?.shift();
      if (now) join(old, now);
    }
    for (const reader of before.nodes.toReversed()) {
      const inputs = pairs.get(reader)?.inputs ?? [];
      reader.inputs.forEach((old, at) => {
        if (left.has(old) && right.has(inputs[at]) && look(old) === look(inputs[at])) join(old, inputs[at]);
      });
    }
  }

  const [oldSignatures, newSignatures] = [signaturesOf(before), signaturesOf(after)];
  pair(
    (old) => oldSignatures[old.index],
    (now) => newSignatures[now.index],
  );
  for (const key of PROVENANCE) pair(key, key, true);
  spread();
  for (const key of [...PROVENANCE, ...LAST_RESORTS]) pair(key, key);
  pair(EXCHANGED, EXCHANGED, true);
  return pairs;
}
