/** A session's records as the graph explorer needs them: in order, with their graphs and their lineage. */

import type { GraphPlace, RecordEntry, SessionOutline, TreeNode } from "../../protocol";
import { remembered } from "../model/collections";

export interface Entry {
  record: RecordEntry;
  parent: Entry | null;
  children: Entry[];
}

export type Side = "before" | "graphs";

/** By id, which is the order in which they began. */
export const entriesOf = remembered((session: SessionOutline): Map<number, Entry> => {
  const entries: Entry[] = [];
  const visit = (branches: TreeNode[], parent: Entry | null) => {
    for (const branch of branches) {
      if (branch.type === "region") visit(branch.children, parent);
      if (branch.type !== "record") continue;
      const entry: Entry = { record: branch.record, parent, children: [] };
      entries.push(entry);
      parent?.children.push(entry);
      visit(branch.children, entry);
    }
  };
  visit(session.tree, null);
  return new Map(entries.sort((a, b) => a.record.id - b.record.id).map((entry) => [entry.record.id, entry]));
});

/** The entry and those around it, innermost first. */
export function outwards(entry: Entry | null | undefined): Entry[] {
  return entry ? [entry, ...outwards(entry.parent)] : [];
}

export function methodsOf(record: RecordEntry): string[] {
  return Object.keys({ ...record.graphs, ...record.before });
}

/** A delegate that compiles several partitions at once lists each as a method. */
export function wholeMethod(method: string): string {
  return method.replace(/, partition \d+$/, "");
}

/** The graph of `method`, or the record's first where it has no such method. */
export function placeOf(session: number, record: RecordEntry, side: Side, wanted: string): GraphPlace | null {
  const methods = methodsOf(record);
  const method = methods.includes(wanted) ? wanted : methods[0];
  const key = record[side][method];
  return key ? { session, record: record.id, method, key, label: record.name } : null;
}

export function changesGraph({ before, graphs, summary }: RecordEntry): boolean {
  const differs = Object.keys(before).some((method) => graphs[method] && graphs[method] !== before[method]);
  // Keys also differ where only names or debug handles do.
  return differs && !/^no change(, no change)*$/.test(summary);
}

export function changingPasses(session: SessionOutline): RecordEntry[] {
  const records = [...entriesOf(session).values()].map(({ record }) => record);
  return records.filter((record) => record.kind === "pass" && changesGraph(record));
}

/** An export calls its graph `forward`. The method gets its own name in the first call that takes several. */
export function methodThrough(calls: Entry[], place: GraphPlace): string {
  const own = wholeMethod(place.method);
  const at = calls.findIndex(({ record }) => methodsOf(record).length > 1);
  if (at < 1 || calls[at].record.id <= place.record) return own;
  const [{ record }, given] = [calls[at], calls[at - 1].record];
  const methods = methodsOf(record);
  const same = methods.find((name) => Object.values(given.graphs).includes(record.before[name]));
  return same ?? methods[record.sources.indexOf(given.id)] ?? own;
}

/** The user's calls that led to this record and that followed from it. At a fork, the longest and latest branch. */
export function callsThrough(session: SessionOutline, record: number, method: string): Entry[] {
  const entries = entriesOf(session);
  const rootOf = (id: number) => outwards(entries.get(id)).at(-1);
  const inside = (entry: Entry): number[] => [...entry.record.sources, ...entry.children.flatMap(inside)];
  const sourcesOf = (call: Entry) =>
    inside(call).flatMap((id) => {
      const source = rootOf(id);
      return source && source.record.id < call.record.id ? source : [];
    });

  const own = rootOf(record);
  if (!own) return [];
  const calls = [own];
  for (;;) {
    const sources = [...new Set(sourcesOf(calls[0]))];
    const methods = methodsOf(calls[0].record);
    // Methods that are exported one by one are consumed in the order in which they are listed.
    const source = (sources.length === methods.length && sources[methods.indexOf(method)]) || sources[0];
    if (!source) break;
    calls.unshift(source);
  }

  const onward = new Map<Entry, Entry[]>();
  for (const call of [...entries.values()].reverse()) {
    if (call.parent || methodsOf(call.record).length === 0) continue;
    const chain = [call, ...(onward.get(call) ?? [])];
    for (const source of sourcesOf(call))
      if (chain.length > (onward.get(source)?.length ?? 0)) onward.set(source, chain);
  }
  return [...calls, ...(onward.get(own) ?? [])];
}
