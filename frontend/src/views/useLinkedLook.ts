import { createContext, type RefObject } from "preact";
import { useContext, useLayoutEffect, useRef, useState } from "preact/hooks";
import { VIEW_SETTING } from "../sources/address";
import { useSurroundings } from "./context";

/** Tells a view from the others on show, such as "page3". */
export const ViewName = createContext("");

/**
 * Puts into a copied link how far a view is scrolled, with the `settings` that decide which rows it has.
 * When that link is opened, `restore` is given those settings, and the view is scrolled to the same rows.
 */
export function useLinkedLook<Name extends string>(
  scroller: RefObject<HTMLElement | null>,
  settings: Record<Name, string>,
  restore: (settings: Partial<Record<Name, string>>) => void,
): void {
  const { look } = useSurroundings().source;
  const key = VIEW_SETTING + useContext(ViewName);
  const newest = useRef(settings);
  newest.current = settings;
  const [arrival, setArrival] = useState<{ top: number; left: number } | null>(null);

  useLayoutEffect(() => {
    if (look.settings[key]) {
      const { top, left, ...saved } = Object.fromEntries(new URLSearchParams(look.settings[key]));
      restore(saved as Partial<Record<Name, string>>);
      setArrival({ top: Number(top) || 0, left: Number(left) || 0 });
      look.set(key, "");
    }
    return look.offer(key, () => {
      const fields = Object.entries<string>({ ...newest.current, ...placeIn(scroller.current) });
      return String(new URLSearchParams(fields.filter(([, value]) => value)));
    });
  }, [key, look.arrivals]);

  // The rows are there only once the restored settings have been drawn.
  useLayoutEffect(() => {
    const element = scroller.current;
    if (element && arrival) element.scrollTo(arrival.left, arrival.top * element.scrollHeight);
  }, [arrival]);
}

/** The top is a share of the height, as rows wrap differently in a window of another width. */
function placeIn(element: HTMLElement | null): { top: string; left: string } {
  return {
    top: element?.scrollTop ? (element.scrollTop / element.scrollHeight).toPrecision(8) : "",
    left: element?.scrollLeft ? String(Math.round(element.scrollLeft)) : "",
  };
}
