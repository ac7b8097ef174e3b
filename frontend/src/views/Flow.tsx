import { useLayoutEffect, useRef, useState } from "preact/hooks";
import type { Box, FlowView } from "../protocol";
import { classes, toneClass } from "../shared/classes";
import { ToneIcon } from "../shared/Icon";
import { Prose } from "../shared/Prose";
import { useSize } from "../shared/useSize";
import { isSelected, useSurroundings } from "./context";

/** Curves between the boxes as the browser has laid them out, one for each edge. */
function route(board: HTMLElement, edges: FlowView["edges"]): string[] {
  const boxes = new Map(
    [...board.querySelectorAll<HTMLElement>("[data-box]")].map((box) => [box.dataset.box, box]),
  );
  return edges.map(([from, to]) => {
    const [left, right] = [boxes.get(from), boxes.get(to)];
    if (!left || !right) return "";
    const [x1, y1] = [left.offsetLeft + left.offsetWidth, left.offsetTop + left.offsetHeight / 2];
    const [x2, y2] = [right.offsetLeft, right.offsetTop + right.offsetHeight / 2];
    const middle = (x1 + x2) / 2;
    return `M${x1} ${y1}C${middle} ${y1} ${middle - 6} ${y2} ${x2 - 6} ${y2}H${x2 - 1}m-5 -4l5 4l-5 4`;
  });
}

export function Flow({ view }: { view: FlowView }) {
  const board = useRef<HTMLDivElement>(null);
  const { width, height } = useSize(board);
  const [curves, setCurves] = useState<string[]>([]);
  const [pointed, setPointed] = useState<string | null>(null);
  useLayoutEffect(
    () => setCurves(board.current ? route(board.current, view.edges) : []),
    [view, width, height],
  );

  return (
    <div class="obs-frame obs-flow">
      <div ref={board} class="obs-flow-board">
        <svg aria-hidden="true">
          {view.edges.map(([from, to, tone], index) => (
            <path
              key={index}
              d={curves[index]}
              class={classes(toneClass(tone), (from === pointed || to === pointed) && "obs-pointed")}
            />
          ))}
        </svg>
        {view.columns.map((name, column) => (
          <div key={column} class="obs-flow-column">
            <strong>{name}</strong>
            <div>
              {view.boxes
                .filter((box) => box.column === column)
                .map((box) => (
                  <FlowBox key={box.id} box={box} onPoint={setPointed} />
                ))}
            </div>
          </div>
        ))}
      </div>
    </div>
  );
}

function FlowBox({ box, onPoint }: { box: Box; onPoint(id: string | null): void }) {
  const { selection, go } = useSurroundings();
  const { link } = box;
  const Tag = link ? "button" : "div";
  return (
    <Tag
      class={classes("obs-flow-box", toneClass(box.tone))}
      data-box={box.id}
      aria-current={isSelected(link, selection)}
      onClick={link ? () => go(link) : undefined}
      onPointerEnter={() => onPoint(box.id)}
      onPointerLeave={() => onPoint(null)}
    >
      <strong>
        <ToneIcon tone={box.tone} /> <Prose text={box.label} />
      </strong>
      {box.detail && (
        <span>
          <Prose text={box.detail} />
        </span>
      )}
    </Tag>
  );
}
