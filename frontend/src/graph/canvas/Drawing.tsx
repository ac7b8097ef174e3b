import type { Finding, Severity } from "../../protocol";
import { classes } from "../../shared/classes";
import type { Mark } from "../change/diff";
import type { Rect } from "../layout/arrange";
import { FONT } from "../layout/faces";
import { type Box, boxOf, overlaps, type Scene } from "../layout/scene";
import type { Line } from "../layout/scope";
import type { Item } from "../layout/tree";
import type { Node } from "../model/graph";
import type { Colouring } from "../paint/colouring";
import { BoxShape, Frame } from "./Boxes";
import { LineShape } from "./Lines";

/** A scene with everything that is painted on it. */
export interface Picture {
  scene: Scene;
  colouring: Colouring;
  findings: Map<Node, Finding[]>;
  marks: Map<Node, Mark> | undefined;
  matches: Node[];
  selected: Node | null;
}

const SEVERITIES: Severity[] = ["note", "warning", "error"];

function boundsOf({ points }: Line): Rect {
  const across = points.map(({ x }) => x);
  const [x, y] = [Math.min(...across), points[0].y];
  return { x, y, width: Math.max(...across) - x, height: points[points.length - 1].y - y };
}

/** With `within`, what lies wholly outside it is left out. */
export function Drawing({ picture, cursor, within }: { picture: Picture; cursor?: Item; within?: Rect }) {
  const { scene, colouring, findings, marks, matches, selected } = picture;
  const boxFor = (node: Node) => boxOf(scene, scene.tree.itemOf(node));
  const boxes = [...scene.boxes.values()].filter((box) => !within || overlaps(box, within));
  const found = new Set(matches.map(boxFor));
  const chosen = selected && boxFor(selected);
  const troubles = new Map<Box | undefined, Severity>();
  for (const severity of SEVERITIES)
    for (const [node, about] of findings)
      if (about.some((finding) => finding.severity === severity)) troubles.set(boxFor(node), severity);

  const lit = ({ wires }: Line) =>
    wires.some(({ from, to }) => from === chosen?.item.node || to === chosen?.item.node);
  const pillClass = (nodes: Node[]) => {
    const mark = nodes.map((node) => marks?.get(node)).find(Boolean);
    return classes(mark && `obs-graph-${mark}`, !!selected && nodes.includes(selected) && "obs-graph-lit");
  };
  return (
    <g font-family={FONT}>
      <g>{boxes.map((box) => box.open && <Frame key={box.item.key} box={box} />)}</g>
      <g>
        {scene.lines.flatMap((line, at) =>
          !within || overlaps(boundsOf(line), within) ? (
            <LineShape key={at} line={line} lit={lit(line)} />
          ) : (
            []
          ),
        )}
      </g>
      <g>
        {boxes.map((box) => (
          <BoxShape
            key={box.item.key}
            {...{ box, pillClass }}
            paint={colouring.paint(box.item)}
            trouble={troubles.get(box)}
            selected={box === chosen}
            found={found.has(box)}
            cursor={box.item === cursor}
          />
        ))}
      </g>
    </g>
  );
}
