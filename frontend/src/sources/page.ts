import type { Requests, Source } from "../protocol";
import { fromHash, toHash } from "./address";
import { inflate } from "./inflate";

const LEFT_OUT = "This report leaves this out. Open the archive with `%observatory open FILE` to see it.";

function entryName(what: keyof Requests, params: Record<string, unknown>): string {
  const parts = what === "graph" ? [params.key] : [params.session, params.record, params.lens];
  return [what, ...parts].filter((part) => part !== undefined).join("/");
}

/** Answers from the entries that a report carries, and keeps the selection in the page's address. */
export function pageSource(entries: Record<string, string>): Source {
  return {
    live: false,
    lens: null,
    async request(what, params) {
      const entry = entries[entryName(what, params)];
      if (entry === undefined) throw new Error(LEFT_OUT);
      return inflate(Uint8Array.from(atob(entry), (character) => character.charCodeAt(0)));
    },
    onChange: () => () => {},
    selection: {
      get: () => fromHash(location.hash),
      set(selection) {
        const hash = toHash(selection);
        // Back goes to the last record or lens, not to each node that was clicked on the way.
        const old = fromHash(location.hash);
        const page = { method: null, node: null };
        const samePage = old && toHash({ ...old, ...page }) === toHash({ ...selection, ...page });
        try {
          history[samePage ? "replaceState" : "pushState"](null, "", hash);
        } catch {
          // A sandboxed frame, such as JupyterLab's HTML viewer, may not write to the history.
        }
      },
      subscribe(listener) {
        const start = { session: 0, record: null, lens: null, method: null, node: null };
        const changed = () => listener(fromHash(location.hash) ?? start);
        addEventListener("hashchange", changed);
        return () => removeEventListener("hashchange", changed);
      },
    },
  };
}
