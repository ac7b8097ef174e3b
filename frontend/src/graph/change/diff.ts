import { remembered } from "../model/collections";
import { argumentsOf, type Graph, type Node } from "../model/graph";
import { shortOp, tensorText, titleOf } from "../model/words";
import { match } from "./match";
import { signaturesOf } from "./signatures";

export type Mark = "added" | "removed" | "altered";

export const SIGNS: Record<Mark, string> = { added: "+", removed: "−", altered: "~" };

export interface Change {
  mark: Mark;
  before: Node | null;
  after: Node | null;
}

export interface Difference {
  /** Each node that stayed, on either side, to itself on the other side. */
  twins: Map<Node, Node>;
  marks: Map<Node, Mark>;
  changes: Change[];
}

/** One thing about a node that is not as it was. */
export interface Alteration {
  field: string;
  before: string;
  after: string;
}

function isAltered(old: Node, now: Node, twins: Map<Node, Node>): boolean {
  return redefined(old, now) || rewired(old, now, twins);
}

/** A weight is the same weight as an attribute or a placeholder, and some stages note no shapes. */
export function redefined(old: Node, now: Node): boolean {
  return exchanged(old, now) || old.args !== now.args || old.quant !== now.quant || reshaped(old, now);
}

const exchanged = (old: Node, now: Node) => old.op !== now.op && old.role !== "weight";

const reshaped = (old: Node, now: Node) =>
  !!old.shape && !!now.shape && (old.shape !== now.shape || old.dtype !== now.dtype);

const rewired = (old: Node, now: Node, twins: Map<Node, Node>) =>
  old.inputs.length !== now.inputs.length ||
  old.inputs.some((input, at) => twins.get(input) !== now.inputs[at]);

/** What changed, by provenance and structure, so that a renaming is no change. */
export function diff(before: Graph, after: Graph): Difference {
  const twins = match(before, after);
  for (const [old, now] of [...twins]) twins.set(now, old);
  const [oldSignatures, newSignatures] = [signaturesOf(before), signaturesOf(after)];
  const changes: Change[] = [];
  for (const old of before.nodes) {
    const now = twins.get(old);
    if (!now) changes.push({ mark: "removed", before: old, after: null });
    else if (oldSignatures[old.index] !== newSignatures[now.index] && isAltered(old, now, twins))
      changes.push({ mark: "altered", before: old, after: now });
  }
  for (const now of after.nodes)
    if (!twins.has(now)) changes.push({ mark: "added", before: null, after: now });
  const marks = new Map<Node, Mark>();
  for (const change of changes)
    for (const node of [change.before, change.after]) if (node) marks.set(node, change.mark);
  return { twins, marks, changes };
}

const differences = remembered((before: Graph) => remembered((after: Graph) => diff(before, after)));

export function differenceOf(before: Graph, after: Graph): Difference {
  return differences(before)(after);
}

const named = (json: string, node: Node) =>
  json.replace(/"%(\d+)"/g, (_, at) => titleOf(node.inputs[Number(at)]));

export function alterations(old: Node, now: Node, twins: Map<Node, Node>): Alteration[] {
  const found: Alteration[] = [];
  const note = (field: string, before: string, after: string) =>
    found.push({ field, before: before || "none", after: after || "none" });
  if (exchanged(old, now)) {
    const name = shortOp(old.op) === shortOp(now.op) ? String : shortOp;
    note("op", name(old.op), name(now.op));
  } else {
    const [was, is] = [argumentsOf(old), argumentsOf(now)];
    for (const name of Object.keys({ ...was, ...is })) {
      const [first, second] = [was, is].map((values) => JSON.stringify(values[name] ?? undefined) ?? "");
      if (first !== second) note(name, named(first, old), named(second, now));
    }
  }
  if (reshaped(old, now)) note("result", tensorText(old), tensorText(now));
  if (old.quant !== now.quant) note("quantization", old.quant, now.quant);
  if (rewired(old, now, twins)) {
    const moved = (node: Node, other: Node) =>
      node.inputs.filter((it, at) => twins.get(it) !== other.inputs[at]);
    note("reads", moved(old, now).map(titleOf).join(", "), moved(now, old).map(titleOf).join(", "));
  }
  return found;
}

/** The node on the other side that stands closest to where this one is. */
export function nearestTwin(start: Node, twins: Map<Node, Node>): Node | null {
  const reached = new Set([start]);
  for (const node of reached) {
    const twin = twins.get(node);
    if (twin) return twin;
    for (const next of [...node.inputs, ...node.users]) reached.add(next);
  }
  return null;
}
