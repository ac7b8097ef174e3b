/** Follows nodes across one rewrite, forwards or backwards, also where they are split, merged or dropped. */

import { unique } from "../model/collections";
import { computes, type Graph, isPlumbing, type Node } from "../model/graph";
import { redefined } from "./diff";

export interface Traced {
  nodes: Node[];
  /** True where the nodes have no counterpart, and `nodes` are those whose result stands in for theirs. */
  standIn: boolean;
}

/** A region larger than this is a rewrite of the graph rather than of one node. */
const REGION_LIMIT = 40;

/** What `nodes` are in `other`. `twins` pairs the nodes that both graphs have. */
export function trace(nodes: Node[], other: Graph, twins: Map<Node, Node>): Traced {
  const found = new Set<Node>();
  const standIns = new Set<Node>();
  let fresh: Node[] | undefined;
  for (const node of nodes) {
    const twin = twins.get(node);
    if (twin) found.add(twin);
    if (twin && !redefined(node, twin)) continue;
    fresh ??= other.nodes.filter((each) => computes(each) && !twins.has(each));
    const kin = computes(node) ? fresh.filter((candidate) => related(node, candidate)) : [];
    for (const each of kin) found.add(each);
    if (twin || kin.length) continue;
    for (const feed of feedsInItsPlace(node, twins)) {
      const made = reach([feed], (each) => (twins.has(each) ? [] : each.inputs));
      const alike = made.filter(
        (each) => !twins.has(each) && (computes(node) ? computes(each) : each.role === node.role),
      );
      for (const each of alike) found.add(each);
      const producer = made.find((each) => twins.has(each));
      if (producer) standIns.add(workBehind(producer));
    }
  }
  const chosen = [...(found.size ? found : standIns)].sort((a, b) => a.index - b.index);
  return { nodes: chosen, standIn: found.size === 0 && standIns.size > 0 };
}

export function related(node: Node, other: Node): boolean {
  if (node.module !== other.module || node.source !== other.source) return false;
  return (node.origin || node.name) === (other.origin || other.name);
}

function reach(starts: Node[], next: (node: Node) => Node[]): Node[] {
  const reached = new Set(starts);
  for (const node of reached) {
    if (reached.size > REGION_LIMIT) break;
    for (const each of next(node)) reached.add(each);
  }
  return [...reached];
}

/** What the nearest readers that stayed are given, in the other graph, instead of this node's result. */
function feedsInItsPlace(node: Node, twins: Map<Node, Node>): Node[] {
  const gone = reach([node], (each) => each.users.filter((user) => !twins.has(user)));
  return unique(
    gone.flatMap((each) =>
      each.users.flatMap((user) => twins.get(user)?.inputs[user.inputs.indexOf(each)] ?? []),
    ),
  );
}

/** Looks past getitem, quantize and dequantize nodes to the one that did the work. */
function workBehind(start: Node): Node {
  let node = start;
  while (!computes(node) && node.role !== "delegate" && node.role !== "control" && node.inputs.length)
    node = node.inputs[0];
  return node;
}

/** The neighbours of `nodes` that the other graph lacks. */
export function strangersBeside(nodes: Node[], twins: Map<Node, Node>): Node[] {
  const neighbours = unique(nodes.flatMap((node) => [...node.inputs, ...node.users]));
  const plumbing = /^(input|output|getitem|delegate)$/;
  return neighbours.filter(
    (node) => !twins.has(node) && !nodes.includes(node) && !plumbing.test(node.role) && !isPlumbing(node),
  );
}
