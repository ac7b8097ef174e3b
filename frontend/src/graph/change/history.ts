/** Finds a node in every graph that was recorded on its way from the user's model to the program. */

import type { GraphPlace, SessionOutline } from "../../protocol";
import { remembered } from "../model/collections";
import type { Graph, Node } from "../model/graph";
import { differenceOf } from "./diff";
import {
  callsThrough,
  type Entry,
  methodsOf,
  methodThrough,
  outwards,
  type Side,
  wholeMethod,
} from "./records";
import { type Traced, trace } from "./trace";

/** A moment at which a graph was recorded. */
interface Moment {
  entry: Entry;
  side: Side;
  /** The compilation of a delegate. It works on a copy of one body, and leaves the whole graph as it was. */
  delegate: Entry | null;
}

export interface Stop extends Moment {
  method: string;
  graph: Graph;
  nodes: Node[];
}

export interface Step {
  /** Null for the first step. */
  from: Stop | null;
  to: Stop;
  /** Set where the node is missing on one side, and the other side's nodes only stand in for it. */
  gap: "inserted" | "dropped" | null;
}

export type Load = (key: string) => Promise<Graph>;

function momentsOf(entry: Entry, around: Entry | null = null): Moment[] {
  const compiles = (each: Entry) => each.record.kind === "delegate";
  if (compiles(entry) && entry.children.some(compiles))
    return entry.children.flatMap((it) => momentsOf(it, entry));
  const delegate = compiles(entry) ? entry : around;
  const own = (side: Side) => (Object.keys(entry.record[side]).length ? [{ entry, side, delegate }] : []);
  const inner = entry.children.flatMap((child) => momentsOf(child, delegate));
  return [...own("before"), ...inner, ...(compiles(entry) ? [] : own("graphs"))];
}

const linesOf = remembered((graph: Graph) => new Set(graph.nodes.map((node) => node.source).filter(Boolean)));

/** Backends lower little models of their own along the way, which have nothing to do with the user's. */
function sameModel(first: Graph, second: Graph): boolean {
  const [ours, theirs] = [linesOf(first), linesOf(second)];
  return !ours.size || !theirs.size || [...theirs].some((line) => ours.has(line));
}

/** A partition keeps its nodes' names. */
function namesakes(nodes: Node[], graph: Graph): Node[] {
  const same = (a: Node, b: Node) => a.name === b.name && a.op === b.op && a.role === b.role;
  return graph.nodes.filter((node) => nodes.some((it) => same(it, node) && it.source === node.source));
}

function cross(from: Stop, moment: Moment, graph: Graph, forwards: boolean): Traced {
  if (graph === from.graph) return { nodes: from.nodes, standIn: false };
  if (moment.delegate !== from.delegate) {
    const nodes = namesakes(from.nodes, graph);
    if (nodes.length || forwards) return { nodes, standIn: false };
  }
  const { twins } = forwards ? differenceOf(from.graph, graph) : differenceOf(graph, from.graph);
  return trace(from.nodes, graph, twins);
}

interface Walk {
  start: Stop;
  /** The last stop outside any delegate's compilation. */
  trunk: Stop;
  moments: Moment[];
  forwards: boolean;
  method: string;
  load: Load;
}

async function walk({ start, trunk, moments, forwards, method, load }: Walk): Promise<Step[]> {
  const steps: Step[] = [];
  const entered = new Set(outwards(start.entry));
  const passedOver = new Set<Entry>();
  let latest = start;
  for (const moment of moments) {
    const { entry, side, delegate } = moment;
    if (outwards(entry).some((each) => passedOver.has(each))) continue;
    const from = !forwards || (delegate && delegate === latest.delegate) ? latest : trunk;
    if (from.nodes.length === 0) continue;
    // What a record leaves is surely made of what it was given. Anything else may be another graph altogether.
    const sure = entered.has(entry) || !entry.parent;
    const methods = methodsOf(entry.record);
    const fits = methods.filter((name) => wholeMethod(name) === method || methods.length === 1);
    let arrived = false;
    for (const name of fits.filter((each) => entry.record[side][each])) {
      const graph = await load(entry.record[side][name]);
      if (!sure && !sameModel(from.graph, graph)) continue;
      const { nodes, standIn } = cross(from, moment, graph, forwards);
      const familiar = (node: Node) =>
        from.nodes.some((it) => it.module === node.module && it.source === node.source);
      if (!sure && !nodes.some(familiar)) continue;
      latest = { ...moment, method: name, graph, nodes };
      const gap = standIn || nodes.length === 0;
      steps.push(
        forwards
          ? { from, to: latest, gap: gap ? "dropped" : null }
          : { from: latest, to: from, gap: gap ? "inserted" : null },
      );
      if (gap && !forwards) return steps;
      if (!delegate) trunk = latest;
      arrived = true;
      break;
    }
    (arrived ? entered : passedOver).add(entry);
  }
  return steps;
}

/** Every step of a node's way, the earliest first. `place` is the graph that has the node. */
export async function stepsOf(
  session: SessionOutline,
  place: GraphPlace,
  node: Node,
  load: Load,
): Promise<Step[]> {
  const calls = callsThrough(session, place.record, wholeMethod(place.method));
  const method = methodThrough(calls, place);
  const others = new Set(
    calls.flatMap(({ record }) => (methodsOf(record).length > 1 ? methodsOf(record) : [])),
  );
  others.delete(method);
  const ours = ({ entry }: Moment) =>
    !entry.parent || methodsOf(entry.record).some((name) => !others.has(wholeMethod(name)));
  const moments = calls
    .flatMap((call) => momentsOf(call))
    .filter((moment) => ours(moment) || moment.entry.record.id === place.record);
  const shows = ({ entry, side }: Moment) => Object.values(entry.record[side]).includes(place.key);
  const within = ({ entry }: Moment) => outwards(entry).some(({ record }) => record.id === place.record);
  const at = moments.findLastIndex((moment) => within(moment) && shows(moment));
  if (at < 0) return [];

  const start = { ...moments[at], method: place.method, graph: await load(place.key), nodes: [node] };
  const earlier = moments.slice(0, at).filter(({ delegate }) => !delegate || delegate === start.delegate);
  const back = await walk({ start, trunk: start, moments: earlier.reverse(), forwards: false, method, load });
  const inserted = back.at(-1)?.gap === "inserted";
  const seen = [start, ...back.flatMap(({ from, gap }) => (gap ? [] : (from ?? [])))];
  // A node that a delegate's own pass made is in no graph outside that delegate.
  const trunk = seen.find(({ delegate }) => !delegate) ?? { ...start, nodes: [] };
  const onward = await walk({ start, trunk, moments: moments.slice(at + 1), forwards: true, method, load });

  const steps = [
    ...(inserted ? [] : [{ from: null, to: seen[seen.length - 1], gap: null }]),
    ...back.reverse(),
    ...onward,
  ];
  return start.delegate ? steps : withCompilation(steps, moments.slice(0, at), method, load);
}

/** Going backwards passes the delegates' compilations by, so they are walked from the graph before each. */
async function withCompilation(
  steps: Step[],
  earlier: Moment[],
  method: string,
  load: Load,
): Promise<Step[]> {
  const all: Step[] = [];
  for (const step of steps) {
    const { from, to } = step;
    const indexOf = (stop: Stop) =>
      earlier.findIndex(({ entry, side }) => entry === stop.entry && side === stop.side);
    if (from && step.gap !== "inserted" && indexOf(from) >= 0) {
      const between = earlier.slice(indexOf(from) + 1, indexOf(to) < 0 ? undefined : indexOf(to));
      const moments = between.filter(({ delegate }) => delegate);
      all.push(...(await walk({ start: from, trunk: from, moments, forwards: true, method, load })));
    }
    all.push(step);
  }
  return all;
}
