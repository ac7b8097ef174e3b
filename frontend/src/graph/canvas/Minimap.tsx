import { useMemo } from "preact/hooks";
import type { Point, Rect, Size } from "../layout/arrange";
import type { Box } from "../layout/scene";
import { groupBy } from "../model/collections";
import { HEAT } from "../paint/colouring";
import type { Picture } from "./Drawing";

/** Its share of the canvas, at most, and its least size in pixels. */
const [WIDEST, TALLEST, NARROWEST] = [0.13, 0.3, 24];

const outline = (boxes: Box[]) =>
  boxes.map(({ x, y, width, height }) => `M${x} ${y}h${width}v${height}h${-width}z`).join("");

/** The whole scene in small, with a frame around what is in sight. A long graph is drawn wider than it is. */
export function Minimap({
  picture,
  sight,
  view,
  onLook,
}: {
  picture: Picture;
  sight: Rect;
  view: Size;
  onLook(point: Point): void;
}) {
  const { scene, colouring } = picture;
  const scale = Math.min((WIDEST * view.width) / scene.width, (TALLEST * view.height) / scene.height);
  const [width, height] = [scene.width, scene.height].map((length) => Math.max(NARROWEST, length * scale));
  const shapes = useMemo(() => {
    const fillOf = ({ open, item }: Box) => {
      const { colour, strength = 0 } = colouring.paint(item);
      if (open || !colour) return open ? "var(--obs-hover)" : "var(--obs-graph-faint)";
      return colour === HEAT ? `color-mix(in srgb, ${HEAT} ${strength + 20}%, var(--obs-bg))` : colour;
    };
    const layers = [
      ...groupBy(
        [...scene.boxes.values()].sort((a, b) => +b.open - +a.open),
        fillOf,
      ),
    ];
    return (
      <g>
        {layers.map(([fill, boxes]) => (
          <path key={fill} d={outline(boxes)} style={{ fill }} />
        ))}
      </g>
    );
  }, [scene, colouring]);

  const look = (event: PointerEvent) => {
    if (!event.buttons) return;
    const map = event.currentTarget as Element;
    map.setPointerCapture(event.pointerId);
    const { left, top } = map.getBoundingClientRect();
    onLook({
      x: ((event.clientX - left) / width) * scene.width,
      y: ((event.clientY - top) / height) * scene.height,
    });
  };
  return (
    <svg
      class="obs-graph-minimap"
      role="img"
      aria-label="Minimap"
      {...{ width, height }}
      viewBox={`0 0 ${scene.width} ${scene.height}`}
      preserveAspectRatio="none"
      onPointerDown={look}
      onPointerMove={look}
    >
      {shapes}
      <rect {...sight} />
    </svg>
  );
}
