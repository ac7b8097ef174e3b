/** What is written on each box, and how much room that takes. */

import { plural } from "../../shared/format";
import { groupBy, remembered, unique } from "../model/collections";
import { isObserver, type Node } from "../model/graph";
import { clip, shapeText, shortType, storedType, tally, titleOf } from "../model/words";
import { type Item, isGroup, type Tree } from "./tree";

export const FONT = "system-ui, -apple-system, 'Segoe UI', Helvetica, Arial, sans-serif";
export const TITLE_SIZE = 13;
export const SMALL_SIZE = 11;
export const PAD = 10;
export const CHEVRON = 14;
export const PILL_HEIGHT = 15;
export const STUB_GAP = 12;

export interface Pill {
  text: string;
  width: number;
  /** A click selects the first. */
  nodes: Node[];
}

export interface Face {
  title: string;
  titleWidth: number;
  /** Beside the title, in smaller type. */
  aside: string;
  /** A shut group's second line. */
  about: string;
  badges: Pill[];
  stubs: Pill[];
  width: number;
  height: number;
}

const LONGEST = 30;
const MOST_STUBS = 3;

let pen: CanvasRenderingContext2D | null | undefined;

export function textWidth(text: string, size = SMALL_SIZE, weight = 400): number {
  pen ??= globalThis.document?.createElement("canvas").getContext("2d");
  if (!pen || !text) return text.length * size * 0.6;
  pen.font = `${weight} ${size}px ${FONT}`;
  return Math.ceil(pen.measureText(text).width);
}

function pill(text: string, nodes: Node[]): Pill {
  return { text, width: textWidth(text) + 10, nodes };
}

/** A module's path from the group around it. A bare index keeps the name of its list. */
function localName({ module, parent }: Item): string {
  const outer = parent?.module ?? "";
  if (module === outer) return "";
  if (!outer || !module.startsWith(`${outer}.`)) return module;
  const name = module.slice(outer.length + 1);
  return /^\d/.test(name) ? `${outer.replace(/.*\./, "")}.${name}` : name;
}

function leaves(item: Item): Node[] {
  return isGroup(item) ? item.children.flatMap(leaves) : item.node ? [item.node] : [];
}

function groupNames(item: Item): [title: string, aside: string] {
  if (item.node) return [titleOf(item.node), localName(item)];
  if (item.kind === "body") return [item.name, ""];
  if (item.kind === "chunk") {
    const [first, last] = [item.children[0], item.children[item.children.length - 1]].map(localName);
    return [first && last ? `${first} … ${last}` : `nodes ${item.start + 1}–${item.start + item.size}`, ""];
  }
  const calls = item.parent?.children.filter((it) => it.kind === "module" && it.module === item.module) ?? [];
  return [localName(item), calls.length > 1 ? `part ${calls.indexOf(item) + 1} of ${calls.length}` : ""];
}

function commonest(nodes: Node[]): string {
  const kinds = [...groupBy(nodes, titleOf).values()].sort((a, b) => b.length - a.length);
  return clip(tally(kinds.flat(), 2), LONGEST);
}

function aboutGroup(item: Item): string {
  if (item.kind === "chunk") return commonest(leaves(item));
  const own = item.children.find(({ node }) => node?.module === item.module && node.moduleType);
  const type = item.kind === "module" ? own?.node?.moduleType : item.node?.role === "delegate" && "delegate";
  const few = item.size <= 2 && tally(leaves(item));
  const holds = few && few.length <= LONGEST - 10 ? few : plural(item.size, "node");
  return clip(type ? `${type} · ${holds}` : holds, LONGEST + 6);
}

function badgesOf(tree: Tree, node: Node): Pill[] {
  const riders = tree.riders.get(node) ?? [];
  const badges: Pill[] = [];
  const weights = riders.filter((rider) => rider.weight);
  if (weights[0]?.weight) {
    const { weight, quantizer } = weights[0];
    const type = shortType(storedType(quantizer ?? weight));
    const more = weights.length > 1 ? `+${weights.length - 1}` : "";
    const text = ["W", clip(shapeText(weight.shape), 20), type, more].filter(Boolean).join(" ");
    badges.push(
      pill(
        text,
        weights.flatMap((rider) => rider.nodes),
      ),
    );
  }
  const quantizers = riders.flatMap((rider) => (rider.weight ? [] : rider.nodes));
  const types = unique([...quantizers, node].map(storedType).filter(Boolean)).map(shortType);
  if (types.length) badges.push(pill(`Q ${types.join(" ")}`, quantizers.length ? quantizers : [node]));
  else if (quantizers.some(isObserver)) badges.push(pill("observed", quantizers));
  return badges;
}

/** An input has a name of its own. For the rest, the module that made it says the most. */
function stubName({ label, module, name }: Node): string {
  return label || (module ? `${module.replace(/.*\.(?=\D)/, "")}: ${name.replace(/^aten_/, "")}` : name);
}

function stubsOf(item: Item): Pill[] {
  const stubs = item.stubs.filter((tensor) => !item.wires.some((wire) => wire.tensor === tensor));
  const named = stubs.length > MOST_STUBS ? stubs.slice(0, MOST_STUBS - 1) : stubs;
  const rest = stubs.slice(named.length);
  const pills = named.map((tensor) => pill(clip(stubName(tensor), 24), [tensor]));
  return rest.length ? [...pills, pill(`${rest.length} more`, rest)] : pills;
}

function makeFace(tree: Tree, item: Item): Face {
  const leaf = isGroup(item) ? null : item.node;
  const names = leaf ? [titleOf(leaf), leaf.role === "weight" ? "" : localName(item)] : groupNames(item);
  const [title, aside] = [clip(names[0], LONGEST), clip(names[1], LONGEST - 8)];
  const about = leaf ? "" : aboutGroup(item);
  const badges = leaf ? badgesOf(tree, leaf) : [];
  const titleWidth = textWidth(title, TITLE_SIZE, leaf ? 500 : 600);
  const firstLine = titleWidth + (aside ? textWidth(aside) + 7 : 0) + (item.kind === "call" ? 20 : 0);
  const secondLine = leaf ? badges.reduce((sum, { width }) => sum + width + 4, -4) : textWidth(about);
  const content = Math.max(firstLine, secondLine) + 2 * PAD + (leaf ? 0 : CHEVRON);
  // Coarse widths line up better, and let more scopes share one layout.
  const width = Math.max(leaf ? 56 : 130, Math.ceil(content / 8) * 8);
  const height = leaf ? (badges.length ? 43 : 25) : 43;
  return { title, titleWidth, aside, about, badges, stubs: stubsOf(item), width, height };
}

const faces = remembered((tree: Tree) => remembered((item: Item) => makeFace(tree, item)));

export function faceOf(tree: Tree, item: Item): Face {
  return faces(tree)(item);
}
