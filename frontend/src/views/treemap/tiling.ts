/** Nest a treemap's tiles by their paths, and give each a rectangle that is as near to a square as it can be. */

import type { Tile } from "../../protocol";
import { toNumber } from "../../shared/format";

export interface Group {
  name: string;
  /** Its name and those of the groups around it. */
  path: string[];
  value: number;
  children: Group[];
  /** Set where it holds no others. */
  tile: Tile | null;
}

export interface Rectangle {
  x: number;
  y: number;
  width: number;
  height: number;
}

export interface Placed extends Rectangle {
  group: Group;
  /** Whether it is a group with room for its name above its children. */
  titled: boolean;
}

export const TITLE_HEIGHT = 16;
const FRAME = 2;
const SMALLEST_TITLED = 48;
/** A group smaller than this on a side is drawn as one tile, in the colour of its largest. */
const SMALLEST_SPLIT = 5;

export function nest(tiles: Tile[]): Group {
  const root: Group = { name: "", path: [], value: 0, children: [], tile: null };
  const known = new Map<string, Group>();
  for (const tile of tiles) {
    const value = toNumber(tile.value) ?? 0;
    if (!(value > 0 && Number.isFinite(value))) continue;
    let group = root;
    root.value += value;
    for (const name of tile.path) {
      const path = [...group.path, name];
      const key = JSON.stringify(path);
      let child = known.get(key);
      if (!child) {
        child = { name, path, value: 0, children: [], tile: null };
        known.set(key, child);
        group.children.push(child);
      }
      child.value += value;
      group = child;
    }
    group.tile = tile;
  }
  root.children = root.children.map(tidied).sort(largestFirst);
  return root;
}

const largestFirst = (a: Group, b: Group) => b.value - a.value;

/** A group that holds one thing becomes that thing, under both their names. */
function tidied(group: Group): Group {
  const children = group.children.map(tidied).sort(largestFirst);
  if (children.length === 1 && !group.tile)
    return { ...children[0], name: `${group.name}.${children[0].name}` };
  return { ...group, children };
}

/** Rectangles that fill `room`, for values that come largest first. Rows are laid along the shorter side. */
export function squarify(values: number[], room: Rectangle): Rectangle[] {
  const placed: Rectangle[] = [];
  let { x, y, width, height } = room;
  let left = values.reduce((sum, value) => sum + value, 0);
  for (let first = 0; first < values.length; ) {
    const side = Math.min(width, height);
    const areaOfOne = (width * height) / left;
    const thicknessOf = (sum: number) => (side > 0 ? (sum * areaOfOne) / side : 0);
    const worstRatio = (sum: number, smallest: number) => {
      const thickness = thicknessOf(sum);
      return Math.max((side * values[first]) / sum / thickness, thickness / ((side * smallest) / sum));
    };
    let [end, sum] = [first + 1, values[first]];
    while (
      end < values.length &&
      worstRatio(sum + values[end], values[end]) <= worstRatio(sum, values[end - 1])
    )
      sum += values[end++];

    const thickness = thicknessOf(sum);
    const isColumn = width >= height;
    let along = 0;
    for (const value of values.slice(first, end)) {
      const length = (side * value) / sum;
      placed.push(
        isColumn
          ? { x, y: y + along, width: thickness, height: length }
          : { x: x + along, y, width: length, height: thickness },
      );
      along += length;
    }
    if (isColumn) [x, width] = [x + thickness, Math.max(0, width - thickness)];
    else [y, height] = [y + thickness, Math.max(0, height - thickness)];
    [first, left] = [end, left - sum];
  }
  return placed;
}

/** What to draw of a group's contents, each group before what is in it. */
export function place(group: Group, room: Rectangle): Placed[] {
  const rectangles = squarify(
    group.children.map((child) => child.value),
    room,
  );
  return group.children.flatMap((child, index) => {
    const own = rectangles[index];
    const side = Math.min(own.width, own.height);
    if (child.children.length === 0 || side < SMALLEST_SPLIT)
      return [{ ...own, group: child, titled: false }];
    if (side < SMALLEST_TITLED) return place(child, own);
    const inside = {
      x: own.x + FRAME,
      y: own.y + TITLE_HEIGHT,
      width: own.width - 2 * FRAME,
      height: own.height - TITLE_HEIGHT - FRAME,
    };
    return [{ ...own, group: child, titled: true }, ...place(child, inside)];
  });
}

export function largestTile(group: Group): Tile | null {
  return group.children.length > 0 ? largestTile(group.children[0]) : group.tile;
}
