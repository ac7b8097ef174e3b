import "./canvas.css";
import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { IconButton } from "../../shared/controls";
import { consume } from "../../shared/keys";
import { useSize } from "../../shared/useSize";
import type { Point, Rect } from "../layout/arrange";
import { boxOf } from "../layout/scene";
import { type Item, isGroup } from "../layout/tree";
import type { Node } from "../model/graph";
import { fittingZoom, including, inSight, lookAt, panned, zoomed } from "./camera";
import { Drawing, type Picture } from "./Drawing";
import { Minimap } from "./Minimap";
import { type Aim, useCamera } from "./useCamera";
import { useGestures } from "./useGestures";
import { isArrow, walked } from "./walking";

interface Props extends Omit<Aim, "scene"> {
  label: string;
  picture: Picture;
  /** Whether it has the zoom buttons, which one of two canvases needs. */
  buttons: boolean;
  onPick(node: Node | null): void;
  onToggle(group: Item): void;
}

const DRAWN_WHOLE = 250;
const ZOOM_STEP = 1.3;
const KEYS = "Arrow keys walk the graph, Enter opens a group, Backspace shuts it, and +, - and 0 zoom.";

/** What is in sight and a margin, on a grid so coarse that panning seldom draws anew. */
function surroundings(sight: Rect): Rect {
  const step = 2 ** Math.ceil(Math.log2(Math.max(sight.width, sight.height))) / 2;
  const snap = (at: number) => (Math.floor(at / step) - 1) * step;
  return { x: snap(sight.x), y: snap(sight.y), width: 5 * step, height: 5 * step };
}

export function Canvas({ label, picture, buttons, onPick, onToggle, ...aim }: Props) {
  const { scene } = picture;
  const room = useRef<HTMLDivElement>(null);
  const svg = useRef<SVGSVGElement>(null);
  const view = useSize(room);
  const { camera, move } = useCamera({ ...aim, scene }, view);
  useGestures(svg, move);

  // The keyboard's place. Unlike the selection, it can rest on a group.
  const [cursor, setCursor] = useState<Item>();
  useLayoutEffect(() => {
    if (picture.selected) setCursor(scene.tree.itemOf(picture.selected));
  }, [picture.selected, scene.tree]);

  const sight = camera && inSight(camera, view);
  const within = sight && scene.boxes.size > DRAWN_WHOLE ? surroundings(sight) : undefined;
  const drawing = useMemo(
    () => camera && <Drawing {...{ picture, cursor, within }} />,
    [picture, cursor, JSON.stringify(within), !camera],
  );

  const middle = { x: view.width / 2, y: view.height / 2 };
  const zoomBy = (factor: number) => move((now) => zoomed(now, factor, middle));
  const fit = () => move((_, each) => lookAt(middle, fittingZoom(aim.extent, view), each, view));
  const look = (point: Point) => {
    if (!camera) return;
    const to = lookAt(point, camera.zoom, scene, view);
    move((now) => panned(now, to.x - camera.x, to.y - camera.y));
  };
  const activate = (item: Item) => {
    setCursor(item);
    if (isGroup(item)) onToggle(item);
    else onPick(item.node);
  };

  const onClick = (event: MouseEvent) => {
    const { key, node } =
      (event.target as Element).closest<SVGElement>("[data-key], [data-node]")?.dataset ?? {};
    const item = [...scene.boxes.keys()].find((each) => each.key === key);
    if (node) onPick(scene.tree.graph.nodes[Number(node)]);
    // The second click of a double click would undo the first.
    else if (event.detail > 1) return;
    else if (item) activate(item);
    else onPick(null);
  };

  const onKeyDown = (event: KeyboardEvent) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const at = boxOf(scene, cursor);
    const around = at?.open ? at.item : at?.item.parent;
    const walk = () => {
      const next = walked(scene, at, event.key);
      if (!next) return;
      setCursor(next.item);
      move((now, each) => (each === scene ? including(now, next, view) : now));
      if (!isGroup(next.item)) onPick(next.item.node);
    };
    const actions: Record<string, (() => unknown) | undefined> = {
      Enter: () => at && activate(at.item),
      " ": () => at && activate(at.item),
      Backspace: () => around?.parent && activate(around),
      Escape: () => (picture.selected ? onPick(null) : svg.current?.blur()),
      "+": () => zoomBy(ZOOM_STEP),
      "=": () => zoomBy(ZOOM_STEP),
      "-": () => zoomBy(1 / ZOOM_STEP),
      "0": fit,
    };
    const action = isArrow(event.key) ? walk : actions[event.key];
    if (!action) return;
    consume(event);
    action();
  };

  const whole =
    sight &&
    sight.x <= 8 &&
    sight.y <= 8 &&
    sight.x + sight.width >= scene.width - 8 &&
    sight.y + sight.height >= scene.height - 8;
  return (
    <div ref={room} class="obs-graph-canvas">
      <svg
        ref={svg}
        role="application"
        aria-label={label}
        aria-description={KEYS}
        tabindex={0}
        {...{ onClick, onKeyDown }}
      >
        {camera && <g transform={`translate(${camera.x} ${camera.y}) scale(${camera.zoom})`}>{drawing}</g>}
      </svg>
      {sight && !whole && <Minimap {...{ picture, sight, view }} onLook={look} />}
      {buttons && (
        <div class="obs-graph-zoom">
          <IconButton icon="plus" label="Zoom in (Ctrl and the wheel)" onClick={() => zoomBy(ZOOM_STEP)} />
          <IconButton icon="minus" label="Zoom out" onClick={() => zoomBy(1 / ZOOM_STEP)} />
          <IconButton icon="fit" label="Fit the whole graph" onClick={fit} />
        </div>
      )}
    </div>
  );
}
