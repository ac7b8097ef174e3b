/** What the explorer can ask for, and of whom. */

import type { Look } from "../sources/look";
import type { GraphData } from "./graph";
import type { Outline } from "./outline";
import type { View } from "./views";

export interface Requests {
  outline: { params: Record<string, never>; answer: Outline };
  /** The session's versions, platform and timeline. */
  session: { params: { session: number }; answer: View[] };
  record: { params: { session: number; record: number }; answer: View[] };
  lens: { params: { session: number; lens: string }; answer: View[] };
  graph: { params: { session: number; key: string }; answer: GraphData };
  comparison: { params: Record<string, never>; answer: View[] };
  /** Makes an explorer that has stayed behind show all that is recorded by now. */
  newest: { params: Record<string, never>; answer: null };
  respond: { params: { session: number; question: object }; answer: View };
}

export interface Selection {
  session: number;
  record: number | null;
  lens: string | null;
  method: string | null;
  node: string | null;
}

/** Where the explorer gets its data: a kernel, or the report's own page. */
export interface Source {
  /** Whether a kernel stands behind it, so that `respond` works. */
  live: boolean;
  /** Where set, only this lens's findings and views are shown, with no tree. */
  lens: string | null;
  request<K extends keyof Requests>(what: K, params: Requests[K]["params"]): Promise<Requests[K]["answer"]>;
  /** Calls back when more has been recorded. Returns a function that stops it. */
  onChange(listener: () => void): () => void;
  look: Look;
  /** Calls back when the kernel has gone, and the explorer can ask it nothing more. */
  onLost(listener: () => void): () => void;
  selection: {
    get(): Selection | null;
    set(selection: Selection): void;
    /** Calls back when Python or the page's address changes the selection. */
    subscribe(listener: (selection: Selection) => void): () => void;
  };
}
