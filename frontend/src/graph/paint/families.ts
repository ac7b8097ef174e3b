/** Operators by what they do, for the built-in overlay. */

import { isObserver, isPlumbing, type Node } from "../model/graph";
import { shortOp } from "../model/words";

const PATTERNS: [string, RegExp][] = [
  [
    "conv, matmul",
    /^(conv(olution|\dd|_transpose\dd)|linear|b?mm|addb?mm|baddbmm|matmul|einsum|embedding.*|.*attention.*|sdpa.*|lstm|gru)$/,
  ],
  [
    "activation",
    /^(p?relu6?|leaky_relu|[gsc]?elu|silu|glu|sigmoid|tanh|hard.*|mish|softplus|(log_|safe_)?softmax|clamp.*)$/,
  ],
  ["norm", /(batch|layer|group|instance|rms)_norm/],
  [
    "elementwise",
    /^(add|r?sub|mul|div|pow|r?sqrt|exp|log|neg|abs|sin|cos|erf|where|m(in|ax)imum|eq|ne|[lg][te]|logical_.*|bitwise_.*|floor.*|ceil|round|remainder|fmod|reciprocal|masked_fill|sign)$/,
  ],
  [
    "pool, reduce",
    /pool|^(upsample.*|mean|sum|var.*|a?(min|max)|arg(min|max)|cumsum|prod|any|all|topk|sort)$/,
  ],
  [
    "layout",
    /^(view.*|reshape|permute|t|transpose|expand|(un)?squeeze|(un)?flatten|slice.*|select.*|split.*|chunk|cat|stack|unbind|clone.*|contiguous|to|to_dim_order|copy|repeat|.*pad.*|index.*|gather|scatter|alias|detach)$/,
  ],
  ["quantization", /quantize|qparams/],
];

export const FAMILIES = [...PATTERNS.map(([family]) => family), "other"];

const known = new Map<string, string>();

export function familyOf(node: Node): string | null {
  if (!/^(op|quantize|dequantize)$/.test(node.role) || isPlumbing(node)) return null;
  if (!known.has(node.op)) {
    const name = isObserver(node) ? "quantize" : shortOp(node.op).replace(/^_+|(_copy)?_*$/g, "");
    known.set(node.op, PATTERNS.find(([, pattern]) => pattern.test(name))?.[0] ?? "other");
  }
  return known.get(node.op) ?? null;
}
