import { remembered } from "../model/collections";
import type { Graph } from "../model/graph";

/** Two 32-bit lanes, read out as the 53 bits that a number holds exactly. */
class Hash {
  private high = 0x2545f491;
  private low = 0x1b873593;

  private mix(word: number): void {
    this.high = Math.imul(this.high ^ word, 0x9e3779b1);
    this.high ^= this.high >>> 15;
    this.low = Math.imul(this.low ^ word, 0x85ebca6b) + this.high;
    this.low ^= this.low >>> 13;
  }

  text(text: string): this {
    for (let at = 0; at < text.length; at++) this.mix(text.charCodeAt(at));
    return this;
  }

  number(value: number): this {
    this.mix(value >>> 0);
    this.mix(Math.floor(value / 2 ** 32));
    return this;
  }

  get value(): number {
    return (this.high >>> 11) * 2 ** 32 + (this.low >>> 0);
  }
}

/** For each node, a hash of what it computes from the inputs. Names play no part. */
export const signaturesOf = remembered((graph: Graph): number[] => {
  const signatures: number[] = [];
  const ordinals = new Map<string, number>();
  const texts = new Map<string, number>();
  for (const node of graph.nodes) {
    if (node.role === "input") ordinals.set(node.body, (ordinals.get(node.body) ?? 0) + 1);
    const identity = node.role === "input" ? `#${ordinals.get(node.body)}` : node.label;
    const hash = new Hash();
    for (const text of [node.op, identity, node.args, node.shape, node.dtype, node.quant]) {
      if (!texts.has(text)) texts.set(text, new Hash().text(text).value);
      hash.number(texts.get(text) ?? 0);
    }
    for (const input of node.inputs) hash.number(signatures[input.index]);
    signatures.push(hash.value);
  }
  return signatures;
});
