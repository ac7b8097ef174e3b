/** Short names for nodes and tensors. */

import { groupBy } from "./collections";
import { isObserver, type Node } from "./graph";

/** `aten.add.Tensor` is `add`. */
export function shortOp(op: string): string {
  const parts = op.split(".");
  return parts.length > 2 ? parts[parts.length - 2] : parts[parts.length - 1];
}

export function titleOf(node: Node): string {
  return node.role === "output" ? "output" : node.label || shortOp(node.op);
}

export function shortType(dtype: string): string {
  return dtype.replace(/^(b?f)loat|^(u)int|^(i)nt(?=\d)/, "$1$2$3");
}

/** The type in which a quantized node's values are held. */
export function storedType(node: Node): string {
  return node.quant.split(" ")[0];
}

export function shapeText(shape: string): string {
  return shape === "()" ? "scalar" : shape.replaceAll(",", "×");
}

/** Such as `1×64×8×8 f32`, with one such entry for each result. */
export function tensorText(node: Node, name = shortType): string {
  const dtypes = node.dtype.split(";");
  const results = node.shape
    .split(";")
    .map((shape, index) => `${shapeText(shape)} ${name(dtypes[index] ?? "")}`);
  return results
    .map((result) => result.trim())
    .filter(Boolean)
    .join(", ");
}

/** Such as `2 view, bmm`. */
export function tally(nodes: Node[], most = 4): string {
  const kindOf = (node: Node) =>
    isObserver(node) ? "observer" : /^(weight|(de)?quantize)$/.test(node.role) ? node.role : titleOf(node);
  const kinds = [...groupBy(nodes, kindOf)];
  const parts = kinds.map(([title, { length }]) => (length > 1 ? `${length} ${title}` : title));
  return parts.slice(0, most).join(", ") + (parts.length > most ? ", …" : "");
}

export function clip(text: string, most: number): string {
  const half = Math.floor(most / 2);
  return text.length <= most ? text : `${text.slice(0, most - half - 1)}…${text.slice(-half)}`;
}

export function shortSource(source: string): string {
  return source.replace(/^.*[\\/]/, "");
}
