/** Where the arrow keys lead. */

import { type Box, boxOf, type Scene } from "../layout/scene";
import { least } from "../model/collections";

const DIRECTIONS: Record<string, [number, number]> = {
  ArrowDown: [0, 1],
  ArrowUp: [0, -1],
  ArrowLeft: [-1, 0],
  ArrowRight: [1, 0],
};

export const isArrow = (key: string) => key in DIRECTIONS;

/** Up and down follow the data. Left and right, and a dead end, go to the nearest box that way. */
export function walked(scene: Scene, from: Box | undefined, key: string): Box | undefined {
  const shut = [...scene.boxes.values()].filter((box) => !box.open);
  if (!from) return least(shut, ({ y }) => y);
  const [across, down] = DIRECTIONS[key];
  const offset = (box: Box) => [box.x + box.width / 2 - from.x - from.width / 2, box.y - from.y];
  const joined = (down ? scene.lines : [])
    .flatMap((line) => line.wires)
    .flatMap((wire) => {
      const ends = [wire.from, wire.to].map((node) => boxOf(scene, scene.tree.itemOf(node)));
      const [near, far] = down > 0 ? ends : ends.reverse();
      return near === from && far ? far : [];
    });
  const cost = (box: Box) => {
    const [x, y] = offset(box);
    const ahead = x * across + y * down;
    return ahead > 1 ? ahead + (across ? 3 * Math.abs(y) : Math.abs(x) / 2) : Infinity;
  };
  return least(joined, cost) ?? least(shut, cost);
}
