/** A node's history in words: the steps that did something to it, and what lenses know of what it became. */

import type { GraphPlace, Link, OverlayView, SessionOutline, Source } from "../../protocol";
import { formatCell, plural } from "../../shared/format";
import { groupBy, unique } from "../model/collections";
import { computes, delegateOf, type Graph, isObserver, isPlumbing, type Node } from "../model/graph";
import { loadGraph } from "../model/load";
import { clip, tally, titleOf } from "../model/words";
import { amount, folded } from "../paint/numbers";
import { alterations, differenceOf } from "./diff";
import { type Load, type Step, type Stop, stepsOf } from "./history";
import { methodsOf, outwards, wholeMethod } from "./records";
import { related, strangersBeside, trace } from "./trace";

export interface Chapter {
  title: string;
  /** Plain text in which `backticks` mark code. */
  lines: string[];
  link: Link;
}

export interface Story {
  /** The earliest node that tells the user's source line. */
  birth: Node | null;
  chapters: Chapter[];
  /** How many passes saw it and left it alone. */
  quiet: number;
}

const code = (nodes: Node[]) => `\`${tally(nodes)}\``;

/** The nearest nodes on one side that do work, or that are the graph's own inputs and outputs. */
function neighbours(nodes: Node[], side: "inputs" | "users"): Node[] {
  const reached = new Set(nodes.flatMap((node) => node[side]));
  const passes = (node: Node) => isObserver(node) || /^((de)?quantize|getitem)$/.test(node.role);
  for (const node of reached) if (passes(node)) for (const next of node[side]) reached.add(next);
  return [...reached].filter((node) => !passes(node) && !isPlumbing(node) && !nodes.includes(node));
}

function between(nodes: Node[]): string {
  const [before, after] = [neighbours(nodes, "inputs"), neighbours(nodes, "users")].map((found) => {
    const modules = unique(found.filter(computes).map((node) => node.module)).filter(Boolean);
    return found.length ? code(found) + (modules.length === 1 ? ` of \`${modules[0]}\`` : "") : "";
  });
  if (before && after) return ` between ${before} and ${after}`;
  return before ? ` after ${before}` : after && ` before ${after}`;
}

/** A backend compiles a copy of its partition, so what it inserts is in no later graph. Its neighbours are. */
async function partitionOf({ entry, graph, method, nodes }: Stop, load: Load): Promise<Chapter[]> {
  const { record } = outwards(entry).at(-1) ?? entry;
  const whole = methodsOf(record).length > 1 ? wholeMethod(method) : methodsOf(record)[0];
  if (!record.graphs[whole]) return [];
  const lowered = (await load(record.graphs[whole])).nodes.filter(
    (node) => computes(node) && delegateOf(node),
  );
  const near = [...neighbours(nodes, "users"), ...neighbours(nodes, "inputs"), ...graph.nodes].filter(
    computes,
  );
  for (const neighbour of near) {
    const twin = lowered.find((node) => related(neighbour, node));
    const holder = twin && delegateOf(twin);
    if (!twin || !holder) continue;
    const lines = [
      `Compiled into \`${twin.body}\` of \`${holder.label}\`. No graph outside the backend has it.`,
    ];
    return [{ title: "Partition", lines, link: { record: record.id, method: whole, node: twin.id } }];
  }
  return [];
}

/** Where the nodes are once the graph is partitioned. The parts of one operator may be in several places. */
function placement(nodes: Node[]): string[] {
  const places = [
    ...groupBy(nodes, (node) => {
      const holder = delegateOf(node);
      return holder ? `in \`${node.body}\` of \`${holder.label}\`` : "on the CPU";
    }),
  ];
  if (places.length === 1) return [`Placed ${places[0][0]}`];
  const partitions = plural(unique(nodes.map(delegateOf).filter(Boolean)).length, "partition");
  const lead = `Split over ${partitions}${nodes.every(delegateOf) ? "" : " and the CPU"}:`;
  return [lead, ...places.map(([place, held]) => `${code(held)} ${place}`)];
}

function whatHappened({ from, to, gap }: Step): string[] {
  if (!from) return [`First seen as ${code(to.nodes)}`];
  if (gap === "inserted") return [`Inserted ${code(to.nodes)}${between(to.nodes)}`];
  if (gap === "dropped")
    return [
      `Removed ${code(from.nodes)}${to.nodes.length ? `; ${code(to.nodes)} gives its result from here on` : ""}`,
    ];
  if (to.delegate !== from.delegate) {
    const isPart = to.nodes.length < from.nodes.length;
    return [`Handed to the backend's compiler${isPart ? `: ${code(to.nodes)}` : ""}`];
  }
  if (to.graph === from.graph) return [];

  const { twins } = differenceOf(from.graph, to.graph);
  const moved = to.nodes.some(delegateOf) && !from.nodes.some(delegateOf);
  const lines = moved ? placement(to.nodes) : [];
  const stayed =
    from.nodes.length === to.nodes.length &&
    from.nodes.every((it) => to.nodes.some((now) => twins.get(it) === now));
  if (!stayed) {
    const sources = trace(to.nodes, from.graph, twins).nodes;
    const others = sources.filter((node) => !from.nodes.includes(node) && !twins.has(node));
    const together = others.length ? `, together with ${code(others)},` : "";
    return [...lines, `${code(from.nodes)}${together} became ${code(to.nodes)}`];
  }
  for (const old of from.nodes) {
    const who = from.nodes.length > 1 ? `${titleOf(old)}: ` : "";
    for (const { field, before, after } of alterations(old, twins.get(old) ?? old, twins)) {
      if (field === "op") lines.push(`\`${before}\` became \`${after}\``);
      else if (field !== "reads")
        lines.push(`${who}${field} \`${clip(before, 48)}\` → \`${clip(after, 48)}\``);
    }
  }
  const [gone, come] = [strangersBeside(from.nodes, twins), strangersBeside(to.nodes, twins)];
  if (gone.length && !moved) lines.push(`Removed beside it: ${code(gone)}`);
  if (come.length && !moved) lines.push(`Added beside it: ${code(come)}`);
  return unique(lines);
}

/** What differs before a record began was done by the call around it. */
function authorOf({ entry, side, delegate }: Stop): string {
  if (side === "graphs" || entry === delegate) return entry.record.name;
  const around = outwards(entry.parent).find(({ record }) => methodsOf(record).length);
  return around?.record.name ?? `before ${entry.record.name}`;
}

function linkTo({ from, to }: Step): Link {
  return { record: to.entry.record.id, method: to.method, node: (to.nodes[0] ?? from?.nodes[0])?.id ?? null };
}

function valueIn(overlay: OverlayView, nodes: Node[]): string | null {
  const valuesOf = (each: (Node | null)[]) =>
    unique(each).flatMap((node) => (node && overlay.values[node.id]) ?? []);
  const own = valuesOf(nodes);
  const values = own.length ? own : valuesOf(nodes.map(delegateOf));
  if (values.length === 0) return null;
  const total = folded(values, overlay.fold);
  const kinds = [...groupBy(nodes, (node) => overlay.values[node.id] ?? null)];
  const mixed = kinds.length > 1 && kinds.map(([value, each]) => `${formatCell(value)}: ${code(each)}`);
  const text =
    total === null ? (mixed || unique(values.map(formatCell))).join("; ") : amount(total, overlay.unit);
  return [own.length ? text : `${text}, shared with the rest of its delegate`, overlay.note]
    .filter(Boolean)
    .join(". ");
}

/** What overlays say of it, such as its delegate and its run time. The last word on each counts. */
async function verdicts(source: Source, session: number, steps: Step[]): Promise<Chapter[]> {
  const chapters = new Map<string, Chapter>();
  for (const step of steps.filter(({ to }) => !to.entry.parent && to.side === "graphs")) {
    const views = await source.request("record", { session, record: step.to.entry.record.id });
    for (const view of views) {
      const value = view.type === "overlay" && view.method === step.to.method && valueIn(view, step.to.nodes);
      if (value) chapters.set(view.title, { title: view.title, lines: [value], link: linkTo(step) });
    }
  }
  return [...chapters.values()];
}

export async function storyOf(
  source: Source,
  session: SessionOutline,
  place: GraphPlace,
  node: Node,
  wanted: () => boolean,
): Promise<Story> {
  const graphs = new Map<string, Graph>();
  const load: Load = async (key) => {
    if (!wanted()) throw new Error("Another node was selected.");
    const graph = graphs.get(key) ?? (await loadGraph(source, session.key, key));
    graphs.set(key, graph);
    return graph;
  };
  const steps = await stepsOf(session, place, node, load);
  const chapters: Chapter[] = [];
  let quiet = 0;
  for (const step of steps) {
    const lines = whatHappened(step);
    const { entry, side } = step.to;
    const title = authorOf(step.to);
    // A call's own work shows in several stretches between its passes.
    const continued =
      lines.length && (side === "before" || entry.record.kind !== "pass") && chapters.at(-1)?.title === title;
    if (continued) lines.unshift(...(chapters.pop()?.lines ?? []));
    if (lines.length) chapters.push({ title, lines: unique(lines), link: linkTo(step) });
    else if (side === "graphs" && entry.record.kind === "pass") quiet++;
  }
  const [first] = steps;
  if (first?.gap === "inserted" && first.to.delegate) chapters.push(...(await partitionOf(first.to, load)));
  const birth = steps.flatMap(({ to }) => to.nodes).find((each) => each.source) ?? null;
  return { birth, chapters: [...chapters, ...(await verdicts(source, session.key, steps))], quiet };
}
