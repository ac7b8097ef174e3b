import type { Arc, OrderItem } from "../../protocol";
import { classes } from "../../shared/classes";
import { isUnusual, positions } from "./constraints";

export const ROW_HEIGHT = 24;
export const GUTTER = 76;

/** The constraints between the listed passes, each an arrow from the one that must run first. */
export function Arcs({
  arcs,
  items,
  selected,
}: {
  arcs: Arc[];
  items: OrderItem[];
  selected: string | undefined;
}) {
  const rows = positions(items);
  const touches = (arc: Arc) => arc.first === selected || arc.then === selected;
  const weight = (arc: Arc) => 2 * Number(isUnusual(arc)) + Number(touches(arc));
  return (
    <svg class="obs-arcs" width={GUTTER} height={items.length * ROW_HEIGHT} aria-hidden="true">
      {arcs
        .toSorted((a, b) => weight(a) - weight(b))
        .map((arc) => {
          const [from, to] = [rows.get(arc.first), rows.get(arc.then)];
          if (from === undefined || to === undefined) return null;
          const [y1, y2] = [(from + 0.5) * ROW_HEIGHT, (to + 0.5) * ROW_HEIGHT];
          // A curve bulges by three quarters of the way to its control points.
          const reach = GUTTER - 8 - ((GUTTER - 12) / 0.75) * Math.sqrt(Math.abs(to - from) / items.length);
          const end = GUTTER - 2;
          return (
            <g
              key={`${arc.first} ${arc.then}`}
              class={classes(
                "obs-arc",
                `obs-arc-${arc.state}`,
                !arc.on && "obs-arc-off",
                touches(arc) && "obs-arc-near",
              )}
            >
              <path d={`M${end} ${y1}h-6C${reach} ${y1} ${reach} ${y2} ${end - 6} ${y2}`} />
              <polygon points={`${end},${y2} ${end - 6},${y2 - 3} ${end - 6},${y2 + 3}`} />
            </g>
          );
        })}
    </svg>
  );
}
