/** How boxes are coloured: by category, by number or by change. A shut group sums up what it hides. */

import type { OverlayView } from "../../protocol";
import { seriesColour } from "../../shared/classes";
import { toNumber } from "../../shared/format";
import { type Mark, SIGNS } from "../change/diff";
import type { Scene } from "../layout/scene";
import { type Item, isGroup, type Tree } from "../layout/tree";
import { groupBy } from "../model/collections";
import type { Node } from "../model/graph";
import { clip } from "../model/words";
import { FAMILIES, familyOf } from "./families";
import { amount, badness, FOLDS } from "./numbers";

export interface Paint {
  colour?: string;
  /** How much of the colour goes into the box's fill, in percent. */
  strength?: number;
  /** Written on the box's corner, so that colour is never the only cue. */
  tag?: string;
  /** A bar along a group's lower edge. */
  shares?: { colour: string; share: number }[];
  /** For the tooltip. */
  words?: string;
  mark?: Mark;
}

export interface Category {
  name: string;
  colour: string;
  count: number;
}

export type Legend = { categories: Category[] } | { from: string; to: string; about: string };

export interface Colouring {
  legend: Legend;
  paint(item: Item): Paint;
}

export const HEAT = "var(--obs-graph-heat)";
export const STRONGEST = 62;
const TINT = 13;
const GREY = seriesColour(7);
/** What a backend or a quantizer did not take always has the second colour. */
const LEFT_OUT = /^(CPU|float)$/;
const OTHER_COLOURS = [0, 2, 3, 4, 5, 6];

/** Adds each node's value to its box and to every group around it. */
function totals<V, T>(
  tree: Tree,
  values: Iterable<[Node, V]>,
  add: (total: T | undefined, value: V) => T,
): Map<Item, T> {
  const sums = new Map<Item, T>();
  for (const [node, value] of values)
    for (let item = tree.itemOf(node) ?? null; item; item = item.parent)
      sums.set(item, add(sums.get(item), value));
  return sums;
}

function counts<V>(tree: Tree, values: Iterable<[Node, V]>): Map<Item, Map<V, number>> {
  return totals(tree, values, (sum: Map<V, number> = new Map(), value) =>
    sum.set(value, (sum.get(value) ?? 0) + 1),
  );
}

function byCategory(
  tree: Tree,
  values: Map<Node, string>,
  colours: Map<string, string>,
  only: string | null,
  tagged: boolean,
): Colouring {
  const sums = counts(
    tree,
    [...values].filter(([node]) => tree.itemOf(node)?.node === node),
  );
  const whole = sums.get(tree.root) ?? new Map<string, number>();
  const categories = [...colours].flatMap(([name, colour]) =>
    whole.has(name) ? { name, colour, count: whole.get(name) ?? 0 } : [],
  );
  const commonest = categories.toSorted((a, b) => b.count - a.count)[0]?.name;
  const paint = (item: Item): Paint => {
    const sum = sums.get(item) ?? new Map<string, number>();
    const all = [...sum.values()].reduce((a, b) => a + b, 0);
    const held = categories.filter(({ name }) => sum.has(name) && (only === null || name === only));
    if (held.length === 0) return {};
    const odd = tagged || only ? held.filter(({ name }) => only || name !== commonest) : [];
    if (!isGroup(item))
      return {
        colour: held[0].colour,
        strength: TINT,
        tag: odd[0] && clip(odd[0].name, 16),
        words: held[0].name,
      };
    return {
      shares: held.map(({ name, colour }) => ({ colour, share: (sum.get(name) ?? 0) / all })),
      tag: odd[0] && `${sum.get(odd[0].name)} ${clip(odd[0].name, 16)}`,
      words: held.map(({ name }) => `${sum.get(name)} ${name}`).join(" · "),
    };
  };
  return { legend: { categories }, paint };
}

/** With `only`, every other category goes blank. */
export function byOpType(tree: Tree, only: string | null): Colouring {
  const values = new Map<Node, string>();
  for (const node of tree.graph.nodes) {
    const family = familyOf(node);
    if (family) values.set(node, family);
  }
  return byCategory(tree, values, new Map(FAMILIES.map((name, at) => [name, seriesColour(at)])), only, false);
}

/** A category's colour goes by its name and not by its count, so it is the same from one graph to the next. */
function coloursOf(overlays: OverlayView[]): Map<string, string> {
  const all = overlays.flatMap(({ values }) => Object.values(values).filter((value) => value !== null));
  const byCount = [...groupBy(all, String)].sort((a, b) => b[1].length - a[1].length).map(([name]) => name);
  const leftOut = byCount.find((name) => LEFT_OUT.test(name));
  const others = byCount.filter((name) => name !== leftOut);
  const coloured = others.slice(0, OTHER_COLOURS.length).sort();
  return new Map([
    ...coloured.map((name, at) => [name, seriesColour(OTHER_COLOURS[at])] as const),
    ...(leftOut ? [[leftOut, seriesColour(1)] as const] : []),
    ...others.slice(OTHER_COLOURS.length).map((name) => [name, GREY] as const),
  ]);
}

/** For numbers it returns a function of the scene, as the scale spans the boxes that are on show. */
export function byOverlay(
  tree: Tree,
  overlay: OverlayView,
  ofAllMethods: OverlayView[],
  only: string | null,
): (scene: Scene) => Colouring {
  const cells = Object.entries(overlay.values).flatMap(([id, value]) => {
    const node = tree.graph.byId.get(id);
    return node && value !== null ? [[node, value] as const] : [];
  });
  if (cells.some(([, value]) => toNumber(value) === null)) {
    const values = new Map(cells.map(([node, value]) => [node, String(value)]));
    const colours = coloursOf([overlay, ...ofAllMethods.filter(({ title }) => title === overlay.title)]);
    const colouring = byCategory(tree, values, colours, only, true);
    return () => colouring;
  }
  const numbers = cells.map(([node, value]): [Node, number] => [node, Number(value)]);
  const fold = FOLDS[overlay.fold];
  const sums = totals(tree, numbers, (sum: number | undefined, value) =>
    sum === undefined ? value : fold(sum, value),
  );
  return (scene) => byNumber(scene, sums, overlay);
}

function byNumber(scene: Scene, sums: Map<Item, number>, { fold, unit }: OverlayView): Colouring {
  const shut = [...scene.boxes.values()].filter((box) => !box.open);
  const shown = shut.map(({ item }) => sums.get(item) ?? Number.NaN).filter(Number.isFinite);
  const [low, high] = shown.length ? [fold === "sum" ? 0 : Math.min(...shown), Math.max(...shown)] : [0, 0];
  const [best, worst] = fold === "min" ? [high, low] : [low, high];
  const whole = sums.get(scene.tree.root) ?? 0;
  const paint = (item: Item): Paint => {
    const value = sums.get(item);
    if (value === undefined) return {};
    const percent = fold === "sum" && whole > 0 ? Math.round((100 * value) / whole) : 0;
    const tag = amount(value, unit) + (percent >= 1 ? ` · ${percent}%` : "");
    if (Number.isNaN(value)) return { colour: "var(--obs-error)", strength: 40, tag, words: tag };
    const strength = Math.round(4 + badness(value, low, high, fold) * (STRONGEST - 4));
    return { colour: HEAT, strength, tag, words: tag };
  };
  const about = {
    sum: `${amount(whole, unit)} in all`,
    min: "groups show their lowest",
    max: "groups show their highest",
  };
  return {
    legend: { from: best ? amount(best, unit) : "0", to: amount(worst, unit), about: about[fold] },
    paint,
  };
}

export const MARKS: Mark[] = ["added", "removed", "altered"];

export const markColour = (mark: Mark) => `var(--obs-graph-${mark})`;

export function byChange(tree: Tree, marks: Map<Node, Mark>): Colouring {
  const sums = counts(
    tree,
    [...marks].filter(([node]) => tree.graph.nodes[node.index] === node),
  );
  const paint = (item: Item): Paint => {
    const sum = sums.get(item);
    if (!sum) return {};
    const held = MARKS.filter((mark) => sum.has(mark));
    const own = item.node ? marks.get(item.node) : undefined;
    const alone = own && held.length === 1 && sum.get(own) === 1;
    const mark = own ?? (held.length === 1 && isGroup(item) ? held[0] : "altered");
    const tag = alone
      ? `${SIGNS[own]} ${own}`
      : held.map((each) => `${SIGNS[each]}${sum.get(each)}`).join(" ");
    const words = held.map((each) => `${sum.get(each)} ${each}`).join(" · ");
    return { colour: markColour(mark), strength: own ? 22 : 7, tag, words, mark: own };
  };
  const categories = MARKS.map((mark) => ({
    name: `${SIGNS[mark]} ${mark}`,
    colour: markColour(mark),
    count: sums.get(tree.root)?.get(mark) ?? 0,
  }));
  return { legend: { categories }, paint };
}
