import type { GraphData } from "../../protocol";

/** One node of a recorded graph. `observatory/schema/graph.py` says what each field means. */
export interface Node {
  index: number;
  /** `body/name`, or `name` at the top. */
  id: string;
  name: string;
  body: string;
  op: string;
  role: string;
  label: string;
  args: string;
  shape: string;
  dtype: string;
  quant: string;
  module: string;
  moduleType: string;
  source: string;
  code: string;
  origin: string;
  handle: number;
  inputs: Node[];
  users: Node[];
  /** The delegate or control-flow node whose body holds this one. */
  parent: Node | null;
}

export interface Graph {
  /** Inputs come first, and a body comes just before the node that calls it. */
  nodes: Node[];
  byId: Map<string, Node>;
}

export function decode({ strings, text, inputs, parent, handle }: GraphData): Graph {
  const nodes: Node[] = [];
  for (let index = 0; index < inputs.length; index++) {
    const field = (column: keyof typeof text) => strings[text[column][index]];
    const [name, body] = [field("name"), field("body")];
    const node: Node = {
      index,
      id: body ? `${body}/${name}` : name,
      name,
      body,
      op: field("op"),
      role: field("role"),
      label: field("label"),
      args: field("args"),
      shape: field("shape"),
      dtype: field("dtype"),
      quant: field("quant"),
      module: field("module"),
      moduleType: field("module_type"),
      source: field("source"),
      code: field("code"),
      origin: field("origin"),
      handle: handle[index],
      inputs: inputs[index].map((input) => nodes[input]),
      users: [],
      parent: null,
    };
    for (const input of node.inputs) input.users.push(node);
    nodes.push(node);
  }
  for (const node of nodes) node.parent = nodes[parent[node.index]] ?? null;
  return { nodes, byId: new Map(nodes.map((node) => [node.id, node])) };
}

/** By the operator's own names. `"%2"` stands for `inputs[2]`. */
export function argumentsOf(node: Node): Record<string, unknown> {
  return JSON.parse(node.args || "{}");
}

export function referredTo(node: Node, value: unknown): Node | undefined {
  return typeof value === "string" && /^%\d+$/.test(value) ? node.inputs[Number(value.slice(1))] : undefined;
}

/** The modules that `prepare_pt2e` puts where quantize and dequantize nodes will go. */
export function isObserver(node: Node): boolean {
  return node.role === "op" && /^\w*(Observer|FakeQuantize)\w*$/.test(node.op);
}

/** The planned memory that an operator writes into, and checks that give no result. */
export function isPlumbing(node: Node): boolean {
  return (
    node.op === "alloc" || (/^GuardsFn$|^aten\.(_assert|sym_constrain)/.test(node.op) && !node.users.length)
  );
}

/** Whether it is a step of the model's own work, rather than data or plumbing. */
export function computes(node: Node): boolean {
  return node.role === "op" && !isObserver(node) && !isPlumbing(node);
}

export function delegateOf(node: Node): Node | null {
  let holder = node.parent;
  while (holder && holder.role !== "delegate") holder = holder.parent;
  return holder;
}
