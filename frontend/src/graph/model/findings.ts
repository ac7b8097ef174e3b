import type { Finding, GraphPlace } from "../../protocol";
import { append, groupBy } from "./collections";
import { computes, type Graph, type Node } from "./graph";

/** The findings about each node. One that was made on another graph finds its node by module and line. */
export function findingsOn(graph: Graph, place: GraphPlace, findings: Finding[]): Map<Node, Finding[]> {
  const found = new Map<Node, Finding[]>();
  const byModule = groupBy(findings.length ? graph.nodes : [], (node) =>
    computes(node) ? node.module : null,
  );
  for (const finding of findings) {
    const { place: link, where } = finding;
    const here = link?.record === place.record && (link.method ?? place.method) === place.method;
    const linked = here && link.node ? graph.byId.get(link.node) : undefined;
    const line = where.file ? `${where.file}:${where.line}` : null;
    const near = (byModule.get(where.module ?? "") ?? []).filter((node) => node.source === line);
    const node =
      linked ??
      near.find(({ id, op }) => id === where.node && op === where.op) ??
      near.find(({ op }) => op === where.op) ??
      near[0];
    if (node) append(found, node, finding);
  }
  return found;
}
