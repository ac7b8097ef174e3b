/** The inside of one open group: where its children sit, and how lines run among them and through its frame. */

import { plural } from "../../shared/format";
import { groupBy, remembered, unique } from "../model/collections";
import type { Node } from "../model/graph";
import { clip, tensorText } from "../model/words";
import { arrange, type Connection, type Point, type Rect, type Size } from "./arrange";
import { faceOf, PILL_HEIGHT, STUB_GAP, textWidth } from "./faces";
import type { Wire } from "./simplify";
import type { Item, Tree } from "./tree";

export const HEADER = 24;
const MARGIN = 14;

export interface Line {
  points: Point[];
  /** False where it goes on through a frame. */
  arrow: boolean;
  label: (Point & { text: string }) | null;
  wires: Wire[];
}

/** Everything is measured from the group's top left corner. */
export interface Scope extends Size {
  children: { item: Item; rect: Rect; inside: Scope | null }[];
  lines: Line[];
  /** Where each tensor crosses the top and the bottom of the frame. */
  entries: Map<Node, number>;
  exits: Map<Node, number>;
}

/** The wires between two children. Past the last child come two more ends: the frame's top and its bottom. */
interface Link extends Connection {
  text: string;
  wires: Wire[];
}

function findLinks(tree: Tree, group: Item): Link[] {
  const [top, bottom] = [group.children.length, group.children.length + 1];
  const places = new Map(group.children.map((child, at) => [child, at]));
  const placeOf = (node: Node) => {
    let item: Item | null | undefined = tree.itemOf(node);
    while (item && item.parent !== group) item = item.parent;
    return item ? places.get(item) : undefined;
  };
  const endsOf = (wire: Wire) => [placeOf(wire.from) ?? top, placeOf(wire.to) ?? bottom];
  const labelled = new Set<Node>();
  const links = [...groupBy(group.wires, (wire) => endsOf(wire).join()).values()].map((wires) => {
    const [from, to] = endsOf(wires[0]);
    const tensors = unique(wires.map((wire) => wire.tensor));
    // A tensor is labelled once, in the outermost scope that it reaches.
    const quiet = from === top || to === bottom || tensors.every((tensor) => labelled.has(tensor));
    if (!quiet) for (const tensor of tensors) labelled.add(tensor);
    const words = tensors.length > 1 ? plural(tensors.length, "tensor") : clip(tensorText(tensors[0]), 28);
    const text = quiet ? "" : words;
    return { from, to, label: textWidth(text), weight: to - from === 1 ? 3 : 1, text, wires };
  });
  // Lines that are never drawn hold the frame's top above every child, and its bottom below.
  const [fed, feeding] = [new Set(links.map((link) => link.to)), new Set(links.map((link) => link.from))];
  const brace = (from: number, to: number) =>
    links.push({ from, to, label: 0, weight: 0, text: "", wires: [] });
  for (const at of places.values()) {
    if (feeding.has(top) && !fed.has(at)) brace(top, at);
    if (fed.has(bottom) && !feeding.has(at)) brace(at, bottom);
  }
  return links;
}

const linksOf = remembered((tree: Tree) => remembered((group: Item) => findLinks(tree, group)));

export function layOut(tree: Tree, group: Item, isOpen: (item: Item) => boolean): Scope {
  const count = group.children.length;
  const links = linksOf(tree)(group);
  const insides = group.children.map((child) => (isOpen(child) ? layOut(tree, child, isOpen) : null));
  const sizes = group.children.map((child, at) => insides[at] ?? faceOf(tree, child));
  const rooms = group.children.map((child, at) => {
    const stubs = insides[at] ? [] : faceOf(tree, child).stubs;
    const beside = Math.max(0, ...stubs.map((stub) => stub.width + STUB_GAP));
    const height = Math.max(sizes[at].height, stubs.length * (PILL_HEIGHT + 2));
    return { width: sizes[at].width + 2 * beside, height };
  });
  const plan = arrange(
    [...rooms, { width: 0, height: 0 }, { width: 0, height: 0 }],
    links.map(({ from, to, label, weight }) => ({ from, to, label, weight })),
  );

  const used = plan.places.slice(0, count);
  const [first, last] = [
    Math.min(...used.map(({ top }) => top)),
    Math.max(...used.map(({ bottom }) => bottom)),
  ];
  const framed = group.parent !== null;
  const width = Math.max(plan.width + 2 * MARGIN, framed ? faceOf(tree, group).width + 40 : 0);
  const shift = { x: (width - plan.width) / 2, y: (framed ? HEADER + 16 : MARGIN) - first };
  const height = last + shift.y + MARGIN;
  const moved = ({ x, y }: Point) => ({ x: x + shift.x, y: y + shift.y });
  const children = group.children.map((item, at) => {
    const { x, y } = moved(plan.places[at]);
    const { width, height } = sizes[at];
    return { item, rect: { x: x - width / 2, y: y - height / 2, width, height }, inside: insides[at] };
  });

  const scope: Scope = { width, height, children, lines: [], entries: new Map(), exits: new Map() };
  links.forEach(({ from, to, text, wires }, at) => {
    const via = plan.routes[at].via.filter(({ y }) => y >= first && y <= last).map(moved);
    const [source, target] = [children[from], children[to]];
    const middle = moved(plan.routes[at].label);
    const centreOf = (end: number) => (end < count ? moved(plan.places[end]).x : middle.x);

    const startOf = ({ tensor }: Wire) =>
      source
        ? portOf(source, source.inside?.exits.get(tensor), via[0]?.x ?? centreOf(to))
        : claim(scope.entries, tensor, via[0]?.x ?? endOf(wires[0]));
    const endOf = ({ tensor }: Wire): number =>
      target
        ? portOf(target, target.inside?.entries.get(tensor), via.at(-1)?.x ?? centreOf(from))
        : claim(scope.exits, tensor, via.at(-1)?.x ?? startOf(wires[0]));

    const strands = groupBy(wires, (wire) => `${startOf(wire)} ${endOf(wire)}`);
    for (const [strand, bundle] of [...strands.values()].entries()) {
      const [start, end] = [startOf(bundle[0]), endOf(bundle[0])];
      const leaving = source
        ? [source.rect.y + source.rect.height, plan.places[from].bottom + shift.y]
        : [0, HEADER - 6];
      const arriving = target ? [plan.places[to].top + shift.y, target.rect.y] : [height];
      scope.lines.push({
        points: [...leaving.map((y) => ({ x: start, y })), ...via, ...arriving.map((y) => ({ x: end, y }))],
        arrow: !!target && !target.inside?.entries.has(bundle[0].tensor),
        label: text && strand === 0 ? { ...middle, text } : null,
        wires: bundle,
      });
    }
  });
  return scope;
}

/** Where a line meets a child: at its own port if the child is open, or else leaning towards where it goes. */
function portOf({ rect }: { rect: Rect }, port: number | undefined, towards: number): number {
  if (port !== undefined) return rect.x + port;
  const reach = rect.width / 2 - 14;
  const offset = towards - rect.x - rect.width / 2;
  const lean = Math.abs(offset) < reach ? offset : Math.sign(offset) * reach;
  return rect.x + rect.width / 2 + lean;
}

function claim(ports: Map<Node, number>, tensor: Node, x: number): number {
  if (!ports.has(tensor)) ports.set(tensor, x);
  return ports.get(tensor) ?? x;
}
