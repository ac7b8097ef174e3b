/** Everything that is on show, in one system of coordinates. */

import type { Point, Rect, Size } from "./arrange";
import { type Face, faceOf } from "./faces";
import { type Line, layOut, type Scope } from "./scope";
import { type Item, isGroup, type Tree } from "./tree";

export interface Box extends Rect {
  item: Item;
  face: Face;
  open: boolean;
}

export interface Scene extends Size {
  tree: Tree;
  /** Outer before inner. */
  boxes: Map<Item, Box>;
  lines: Line[];
}

export function sceneOf(tree: Tree, isOpen: (group: Item) => boolean): Scene {
  const boxes = new Map<Item, Box>();
  const lines: Line[] = [];
  const add = (scope: Scope, corner: Point) => {
    const moved = <P extends Point>(point: P) => ({ ...point, x: point.x + corner.x, y: point.y + corner.y });
    for (const line of scope.lines)
      lines.push({ ...line, points: line.points.map(moved), label: line.label && moved(line.label) });
    for (const { item, rect, inside } of scope.children) {
      boxes.set(item, { ...moved(rect), item, face: faceOf(tree, item), open: !!inside });
      if (inside) add(inside, moved(rect));
    }
  };
  if (!isGroup(tree.root)) return { tree, boxes, lines, width: 1, height: 1 };
  const whole = layOut(tree, tree.root, (item) => isGroup(item) && isOpen(item));
  add(whole, { x: 0, y: 0 });
  return { tree, boxes, lines, width: whole.width, height: whole.height };
}

/** The item's own box, or that of the shut group which hides it. */
export function boxOf(scene: Scene, item: Item | null | undefined): Box | undefined {
  return item ? (scene.boxes.get(item) ?? boxOf(scene, item.parent)) : undefined;
}

export function overlaps(a: Rect, b: Rect): boolean {
  return a.x <= b.x + b.width && b.x <= a.x + a.width && a.y <= b.y + b.height && b.y <= a.y + a.height;
}
