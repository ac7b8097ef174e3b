import { COMPARISON } from "../explorer/selection";
import type { Selection } from "../protocol";

/** Begins the name of a setting that belongs to one table or log. */
export const VIEW_SETTING = "view.";

/** The part of a report's address after `#`. */
export function toHash(selection: Selection, look: Record<string, string> = {}): string {
  const canShowGraphs = selection.record !== null || selection.lens === COMPARISON;
  const kept = Object.entries(look).filter(
    ([name]) => canShowGraphs || name === "scroll" || name.startsWith(VIEW_SETTING),
  );
  const fields = [...Object.entries(selection), ...kept].filter(([, value]) => value !== null);
  return `#${new URLSearchParams(fields.map(([name, value]) => [name, String(value)]))}`;
}

export function fromHash(hash: string): Selection | null {
  const fields = new URLSearchParams(hash.replace(/^#/, ""));
  const whole = (name: string) => (/^\d+$/.test(fields.get(name) ?? "") ? Number(fields.get(name)) : null);
  const session = whole("session");
  const record = whole("record");
  const lens = fields.get("lens");
  if (session === null && record === null && lens === null) return null;
  return { session: session ?? 0, record, lens, method: fields.get("method"), node: fields.get("node") };
}

/** Whatever the address says beside the selection. */
export function lookIn(hash: string): Record<string, string> {
  const fields = [...new URLSearchParams(hash.replace(/^#/, ""))];
  return Object.fromEntries(fields.filter(([name]) => !/^(session|record|lens|method|node)$/.test(name)));
}
