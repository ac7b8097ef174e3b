import type { RefObject } from "preact";
import { useLayoutEffect, useState } from "preact/hooks";

/** Lists up to this long are drawn whole, so their rows may wrap and the browser's own search finds them. */
const DRAWN_WHOLE = 300;
const SPARE_ROWS = 20;

export interface Rows {
  /** Whether only the rows in sight are drawn, so that each must be exactly `rowHeight` high. */
  windowed: boolean;
  /** The rows to draw. Each is marked with `data-row={index}`. */
  indexes: number[];
  /** The heights, in pixels, that stand for the rows left out. */
  above: number;
  below: number;
  /** Scrolls a row into sight without moving the page around the list. */
  reveal(index: number): void;
}

/** Picks the rows of a long list that its scrolling element has in sight. */
export function useRows(scroller: RefObject<HTMLElement | null>, count: number, rowHeight: number): Rows {
  const windowed = count > DRAWN_WHOLE;
  const [top, setTop] = useState(0);
  useLayoutEffect(() => {
    const element = scroller.current;
    if (!element || !windowed) return;
    const follow = () => setTop(Math.floor(element.scrollTop / rowHeight));
    follow();
    element.addEventListener("scroll", follow, { passive: true });
    return () => element.removeEventListener("scroll", follow);
  }, [scroller, windowed, rowHeight]);

  // No list is taller than the screen, which saves measuring it.
  const drawn = windowed ? Math.min(count, Math.ceil(screen.height / rowHeight) + 2 * SPARE_ROWS) : count;
  const first = Math.max(0, Math.min(top - SPARE_ROWS, count - drawn));

  const reveal = (index: number) => {
    const element = scroller.current;
    if (!element || index < 0) return;
    const row = windowed ? null : element.querySelector(`[data-row="${index}"]`)?.getBoundingClientRect();
    const offset = row
      ? row.top - element.getBoundingClientRect().top
      : index * rowHeight - element.scrollTop;
    const past = offset + (row?.height ?? rowHeight) - element.clientHeight;
    const near = offset > -2 * rowHeight && past < 2 * rowHeight;
    // A step scrolls by a row; a jump leaves some context on both sides.
    if (!near) element.scrollTop += offset - element.clientHeight / 3;
    else if (offset < 0 || past > 0) element.scrollTop += offset < 0 ? offset : past;
  };

  return {
    windowed,
    indexes: Array.from({ length: drawn }, (_, offset) => first + offset),
    above: first * rowHeight,
    below: (count - first - drawn) * rowHeight,
    reveal,
  };
}
