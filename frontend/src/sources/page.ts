import type { Requests, Source } from "../protocol";
import { fromHash, lookIn, toHash } from "./address";
import { inflate } from "./inflate";
import { Look } from "./look";

const LEFT_OUT = "This report leaves this out. It is in the archive from which the report was made.";

function entryName(what: keyof Requests, params: Record<string, unknown>): string {
  const parts = what === "graph" ? [params.key] : [params.session, params.record, params.lens];
  return [what, ...parts].filter((part) => part !== undefined).join("/");
}

function writeAddress(how: "replaceState" | "pushState", hash: string): void {
  try {
    history[how](null, "", hash);
  } catch {
    // A sandboxed frame, such as JupyterLab's HTML viewer, may not write to the history.
  }
}

/** Answers from the entries that a report carries, and keeps the selection and its look in the page's address. */
export function pageSource(entries: Record<string, string>): Source {
  const look = new Look(lookIn(location.hash));
  addEventListener("hashchange", () => look.replace(lookIn(location.hash)));
  look.subscribe(() => {
    const selection = fromHash(location.hash);
    if (selection) writeAddress("replaceState", toHash(selection, look.settings));
  });
  return {
    live: false,
    lens: null,
    look,
    async request(what, params) {
      const entry = entries[entryName(what, params)];
      if (entry === undefined) throw new Error(LEFT_OUT);
      return inflate(Uint8Array.from(atob(entry), (character) => character.charCodeAt(0)));
    },
    onChange: () => () => {},
    onLost: () => () => {},
    selection: {
      get: () => fromHash(location.hash),
      set(selection) {
        // Back goes to the last record or lens, not to each node that was clicked on the way.
        const old = fromHash(location.hash);
        const samePage =
          old && (["session", "record", "lens"] as const).every((it) => old[it] === selection[it]);
        writeAddress(samePage ? "replaceState" : "pushState", toHash(selection, look.settings));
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
