import { createContext } from "preact";
import { useContext } from "preact/hooks";
import type { Link, Selection, Source } from "../protocol";

export interface Surroundings {
  source: Source;
  selection: Selection;
  go(link: Link): void;
}

export const ViewContext = createContext<Surroundings | null>(null);

/** What a view needs from the explorer around it. */
export function useSurroundings(): Surroundings {
  const surroundings = useContext(ViewContext);
  if (!surroundings) throw new Error("A view is drawn only inside the explorer.");
  return surroundings;
}

export function isSelected(link: Link | null | undefined, selection: Selection): boolean {
  return !!link && link.record === selection.record && link.node === selection.node;
}
