/** Decides what is drawn. Weights, quantize/dequantize pairs and plumbing ride on the nodes that they serve. */

import { append, groupBy, least } from "../model/collections";
import { argumentsOf, type Graph, isObserver, isPlumbing, type Node, referredTo } from "../model/graph";

export interface Wire {
  from: Node;
  to: Node;
  /** The node whose shape travels along it: `from`, or the getitem that picks one of its results. */
  tensor: Node;
  /** Whether it is drawn as a label beside `to` rather than as a line. */
  stub: boolean;
}

/** An input that is not drawn as a line alone: a weight, or a tensor that is quantized on its way. */
export interface Rider {
  weight: Node | null;
  quantizer: Node | null;
  nodes: Node[];
}

export interface Simplified {
  drawn: Node[];
  wires: Wire[];
  riders: Map<Node, Rider[]>;
  /** For each node that is not drawn, the one that stands for it. A weight that nothing reads has none. */
  hosts: Map<Node, Node>;
}

const STUB_LEVELS = 4;
const STUB_REACH = 12;

export function simplify(graph: Graph, raw: boolean): Simplified {
  const hosts = new Map<Node, Node>();
  const passed = raw ? new Map<Node, Node>() : passedThrough(graph, hosts);
  const drawn = raw
    ? graph.nodes
    : graph.nodes.filter((node) => !passed.has(node) && !hosts.has(node) && node.role !== "weight");
  const opened = new Set([...hosts].filter(([node]) => node.role === "output").map(([, host]) => host));
  const wires: Wire[] = [];
  const riders = new Map<Node, Rider[]>();

  for (const to of drawn) {
    for (const input of opened.has(to) ? [] : to.inputs) {
      const way: Node[] = [];
      let from = input;
      for (let next = passed.get(from); next; next = passed.get(from)) {
        way.push(from);
        from = next;
      }
      const weight = !raw && from.role === "weight" ? from : null;
      const quantizers = way.filter(quantizes);
      const scales = quantizers.flatMap((node) => node.inputs.slice(1));
      const nodes = [...(weight ? [weight] : []), ...quantizers, ...scales];
      for (const node of [...way, ...nodes]) if (!hosts.has(node)) hosts.set(node, to);
      if (nodes.length) append(riders, to, { weight, quantizer: quantizers[0] ?? null, nodes });
      const last = way.at(-1);
      const tensor = last?.role === "getitem" && last.inputs[0] === from ? last : (picked(way) ?? from);
      if (!weight && from !== to) wires.push({ from, to, tensor, stub: false });
    }
  }
  markStubs(graph, wires);
  return { drawn, wires, riders, hosts };
}

/** One of the several results that an operator wrote into planned memory. */
function picked(way: Node[]): Node | undefined {
  return way.find((node) => node.role === "getitem" && isPlumbing(node.inputs[0]));
}

function quantizes(node: Node): boolean {
  return node.role === "quantize" || node.role === "dequantize" || isObserver(node);
}

/** The nodes that only hand a value on, each to the node that it has the value from. */
function passedThrough(graph: Graph, hosts: Map<Node, Node>): Map<Node, Node> {
  const passed = new Map<Node, Node>();
  const ends = groupBy(graph.nodes, (node) =>
    /^(input|output|weight)$/.test(node.role) ? node.parent : null,
  );
  for (const [caller, nodes] of ends)
    if (caller.role === "delegate") seeThrough(caller, nodes, passed, hosts);

  const constant = new Set<Node>();
  for (const node of graph.nodes) {
    const [input, ...scales] = node.inputs;
    if (isPlumbing(node)) {
      // The first operator to be given memory writes it, and whatever is given it later reads that result.
      const users = node.users.flatMap((user) => (user.role === "getitem" ? user.users : user));
      const owner = least(users, ({ index }) => index) ?? input;
      if (owner) hosts.set(node, owner);
      if (owner) passed.set(node, owner);
    } else if (input && !passed.has(node)) {
      if (node.role === "getitem" && input.role !== "weight") {
        passed.set(node, input);
        if (!passed.has(input)) hosts.set(node, input);
      } else if (quantizes(node) && node.users.length && scales.every((scale) => constant.has(scale))) {
        // A lone quantize or dequantize is real work at run time, so it keeps its box.
        const paired =
          node.role === "quantize"
            ? node.users.every((user) => user.role === "dequantize" && user.users.length)
            : isObserver(node) || (input.role === "quantize" && passed.has(input));
        if (paired || constant.has(input)) passed.set(node, input);
      }
    }
    if (node.role === "weight" || constant.has(passed.get(node) ?? node)) constant.add(node);
  }
  return passed;
}

/** Joins a delegate's body to the graph around it, so that lines run through its frame as through any group's. */
function seeThrough(delegate: Node, ends: Node[], passed: Map<Node, Node>, hosts: Map<Node, Node>): void {
  const inputs = ends.filter((node) => node.role === "input");
  const output = ends.find((node) => node.role === "output");
  // A buffer that is handed in is a weight on both sides of the frame.
  const buffers = new Map(ends.filter((node) => node.role === "weight").map((node) => [node.label, node]));
  const inside = (node: Node) => (node.role === "weight" ? buffers.get(node.label) : undefined);
  const given = delegate.inputs.filter((node) => !inside(node));
  if (!output || inputs.length !== given.length) return;
  for (const node of delegate.inputs) {
    const buffer = inside(node);
    if (buffer) passed.set(buffer, node);
  }
  // Buffers that the body updates come first among its results, and the delegate does not return them.
  const results = Object.values(argumentsOf(output)).flat().slice(-delegate.shape.split(";").length);
  inputs.forEach((input, at) => {
    passed.set(input, given[at]);
    if (!input.users.length) hosts.set(input, delegate);
  });
  hosts.set(output, delegate);
  for (const user of delegate.users) {
    const result = user.role === "getitem" && referredTo(output, results[Number(argumentsOf(user).index)]);
    if (result) passed.set(user, result);
    if (result) hosts.set(user, delegate);
  }
}

/** A tensor that is read at many depths, as a mask is by every layer, keeps only its first line. */
function markStubs(graph: Graph, wires: Wire[]): void {
  // Counted back from the outputs, as each layer may begin by reshaping the tensor alone.
  const depths = new Int32Array(graph.nodes.length);
  for (const { from, to } of wires.toReversed())
    depths[from.index] = Math.min(depths[from.index], depths[to.index] - 1);
  for (const fan of groupBy(wires, (wire) => wire.tensor).values()) {
    if (fan.length < STUB_LEVELS) continue;
    const depthOf = (wire: Wire) => depths[wire.to.index];
    const [first, last] = [least(fan, depthOf), least(fan, (wire) => -depthOf(wire))];
    if (!first || !last || depthOf(last) - depthOf(first) < STUB_REACH) continue;
    if (new Set(fan.map(depthOf)).size < STUB_LEVELS) continue;
    for (const wire of fan) wire.stub = depthOf(wire) > depthOf(first);
  }
}
