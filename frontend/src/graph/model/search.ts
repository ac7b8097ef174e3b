import { remembered } from "./collections";
import { computes, type Graph, type Node } from "./graph";

const textsOf = remembered((graph: Graph) =>
  graph.nodes.map(({ id, op, label, module, moduleType, dtype, quant }) =>
    [id, op, label, module, moduleType, dtype, quant].join(" ").toLowerCase(),
  ),
);

/** A shape may be written `1x64x8x8`, `1×64`, `1,64` or `[1, 64]`. It matches whole sizes only. */
function testFor(term: string): (node: Node, text: string) => boolean {
  const sizes = term.replace(/^[[(]|[\])]$/g, "").split(/[x×,]/);
  if (!sizes.every((size) => /^s?\d+$/.test(size))) return (_, text) => text.includes(term);
  const wanted = `,${sizes.join()},`;
  return (node, text) => `,${node.shape.replaceAll(";", ",;,")},`.includes(wanted) || text.includes(term);
}

/** The nodes that every word of the query fits: one with that very name, then operators, then the rest. */
export function search(graph: Graph, query: string): Node[] {
  const wanted = query.trim().toLowerCase();
  if (!wanted) return [];
  const tests = wanted.replace(/,\s+/g, ",").split(/\s+/).map(testFor);
  const texts = textsOf(graph);
  const rank = (node: Node) => (node.name.toLowerCase() === wanted ? 0 : computes(node) ? 1 : 2);
  return graph.nodes
    .filter((node) => tests.every((test) => test(node, texts[node.index])))
    .sort((first, second) => rank(first) - rank(second));
}
