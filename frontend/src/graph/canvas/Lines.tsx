import { classes } from "../../shared/classes";
import type { Point } from "../layout/arrange";
import { SMALL_SIZE } from "../layout/faces";
import type { Line } from "../layout/scope";
import { unique } from "../model/collections";
import { tensorText } from "../model/words";

const ARROW = 5;
const NAMED_IN_A_TOOLTIP = 12;
const round = (value: number) => Math.round(value * 10) / 10;

/** Leaves and reaches each point upright, so that the parts of a line join smoothly at a frame. */
function pathThrough(points: Point[]): string {
  const parts = points.map(({ x, y }, at) => {
    const [last, end] = [points[at - 1], `${round(x)} ${round(y)}`];
    if (!last) return `M${end}`;
    const middle = round((last.y + y) / 2);
    return Math.abs(last.x - x) < 0.5
      ? `L${end}`
      : `C${round(last.x)} ${middle} ${round(x)} ${middle} ${end}`;
  });
  return parts.join("");
}

export function LineShape({ line, lit }: { line: Line; lit: boolean }) {
  const { points, arrow, label, wires } = line;
  const tip = points[points.length - 1];
  const shaft = arrow ? points.map(({ x, y }) => ({ x, y: Math.min(y, tip.y - ARROW) })) : points;
  const tensors = unique(wires.map((wire) => wire.tensor)).slice(0, NAMED_IN_A_TOOLTIP);
  return (
    <g class={classes("obs-graph-line", lit && "obs-graph-lit")}>
      <title>{tensors.map((tensor) => `${tensor.name}: ${tensorText(tensor, String)}`).join("\n")}</title>
      <path d={pathThrough(shaft)} />
      {arrow && (
        <path class="obs-graph-arrow" d={`M${round(tip.x)} ${round(tip.y)}l-3.2 -${ARROW + 1}h6.4z`} />
      )}
      {label && (
        <text x={round(label.x)} y={round(label.y + 2.5)} font-size={SMALL_SIZE}>
          {label.text}
        </text>
      )}
    </g>
  );
}
