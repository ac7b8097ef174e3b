import type { RefObject } from "preact";
import { useEffect, useRef } from "preact/hooks";
import type { Point } from "../layout/arrange";
import { panned, zoomed } from "./camera";
import type { Move } from "./useCamera";

/** A press that moves less than this is a click. */
const SLOP = 4;
const LINE_HEIGHT = 20;

/** Whether the wheel has other work to do, such as scrolling a notebook. */
function pageScrolls(element: Element): boolean {
  for (let at: Element | null = element; at && at !== document.fullscreenElement; at = at.parentElement) {
    const scrolls = at === document.scrollingElement || /auto|scroll/.test(getComputedStyle(at).overflowY);
    if (scrolls && at.scrollHeight > at.clientHeight + 1) return true;
  }
  return false;
}

/** Dragging pans, and Ctrl with the wheel or a pinch zooms. The wheel alone is the page's until a click. */
export function useGestures(ref: RefObject<SVGSVGElement | null>, move: (how: Move) => boolean): void {
  const latest = useRef(move);
  latest.current = move;
  useEffect(() => {
    const element = ref.current;
    if (!element) return;
    const listening = new AbortController();
    const on = <K extends keyof SVGElementEventMap>(
      type: K,
      listener: (event: SVGElementEventMap[K]) => void,
    ) =>
      element.addEventListener(type, listener, { signal: listening.signal, passive: false, capture: true });
    const pointOf = (event: MouseEvent): Point => {
      const { left, top } = element.getBoundingClientRect();
      return { x: event.clientX - left, y: event.clientY - top };
    };

    on("wheel", (event) => {
      const [x, y] = [event.deltaX, event.deltaY].map((delta) => delta * (event.deltaMode ? LINE_HEIGHT : 1));
      if (event.ctrlKey || event.metaKey) {
        const factor = Math.exp(-Math.max(-25, Math.min(25, y)) / 110);
        latest.current((camera) => zoomed(camera, factor, pointOf(event)));
        event.preventDefault();
      } else if (element.matches(":focus") || !pageScrolls(element)) {
        const [across, down] = event.shiftKey ? [x || y, 0] : [x, y];
        // At the graph's end, the page scrolls on.
        if (latest.current((camera) => panned(camera, -across, -down))) event.preventDefault();
      }
    });

    const pointers = new Map<number, Point>();
    let dragged = false;
    on("pointerdown", (event) => {
      if (event.button > 1) return;
      pointers.set(event.pointerId, pointOf(event));
      dragged = false;
    });
    on("pointermove", (event) => {
      const [was, now] = [pointers.get(event.pointerId), pointOf(event)];
      if (!event.buttons) pointers.delete(event.pointerId);
      if (!was || !event.buttons || (!dragged && Math.hypot(now.x - was.x, now.y - was.y) < SLOP)) return;
      dragged = true;
      element.setPointerCapture(event.pointerId);
      pointers.set(event.pointerId, now);
      const other = [...pointers.values()].find((point) => point !== now);
      const span = (point: Point, end: Point) => Math.hypot(point.x - end.x, point.y - end.y) || 1;
      latest.current((camera) =>
        other
          ? zoomed(camera, span(now, other) / span(was, other), other)
          : panned(camera, now.x - was.x, now.y - was.y),
      );
    });
    for (const end of ["pointerup", "pointercancel"] as const)
      on(end, (event) => pointers.delete(event.pointerId));
    on("click", (event) => dragged && event.stopPropagation());
    return () => listening.abort();
  }, [ref]);
}
