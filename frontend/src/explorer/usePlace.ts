import type { RefObject } from "preact";
import { useLayoutEffect } from "preact/hooks";
import type { Look } from "../sources/look";

const SETTLING_MS = 500;

const sectionsOf = (page: HTMLElement) => [...page.querySelectorAll<HTMLElement>(".obs-view")];

/** How far the top of a section is below the top of its page's window. */
function depth(section: HTMLElement, page: HTMLElement): number {
  return section.getBoundingClientRect().top - page.getBoundingClientRect().top;
}

/** A section and a distance from it, which still finds the place in a window of another width. */
function placeIn(page: HTMLElement): string {
  const sections = sectionsOf(page);
  if (page.scrollTop === 0 || sections.length === 0) return "";
  const at = Math.max(
    0,
    sections.findLastIndex((section) => depth(section, page) <= 0),
  );
  return `${at},${Math.round(-depth(sections[at], page))}`;
}

/**
 * Puts the page's scroll position into a copied link, and goes there when that link is opened. Otherwise it goes to
 * the first view about `method`. `shown` names what the page shows, and is null while it is hidden or empty.
 */
export function usePlace(
  ref: RefObject<HTMLElement | null>,
  look: Look,
  shown: string | null,
  method: string | null = null,
): void {
  useLayoutEffect(() => {
    const page = ref.current;
    if (!page || shown === null) return;
    const sections = sectionsOf(page);
    const [at, distance = 0] = (look.settings.scroll ?? "NaN").split(",").map(Number);
    const section =
      sections[at] ?? sections.find((it) => it.ariaLabel?.split(/[\s,`]+/).includes(method ?? "\n"));
    look.set("scroll", "");
    // Charts and tables take their height only once they have measured their width.
    const settling = new ResizeObserver(() => section && page.scrollBy(0, depth(section, page) + distance));
    for (const each of section ? sections : []) settling.observe(each);
    const timer = setTimeout(() => settling.disconnect(), SETTLING_MS);
    const forget = look.offer("scroll", () => placeIn(page));
    return () => {
      clearTimeout(timer);
      settling.disconnect();
      forget();
    };
  }, [shown, method, look.arrivals]);
}
