import { useEffect, useMemo, useState } from "preact/hooks";
import type { Link, Selection, Source } from "../protocol";

/** Stands in `Selection.lens` for the views that compare sessions. */
export const COMPARISON = "comparison";

export function pageOf(session: number, lens: string | null): Selection {
  return { session, lens, record: null, method: null, node: null };
}

/** Keeps the lens, so that there is a way back to the view that held the link. */
export function following(from: Selection, link: Link): Selection {
  return {
    ...from,
    session: link.session ?? from.session,
    record: link.record,
    method: link.method,
    node: link.node,
  };
}

/** The selection, kept in step with Python or with the page's address. */
export function useSelection(source: Source): [Selection | null, (selection: Selection) => void] {
  const [selection, setSelection] = useState(() => source.selection.get());
  useEffect(() => {
    setSelection(source.selection.get());
    return source.selection.subscribe(setSelection);
  }, [source]);
  const select = (next: Selection) => {
    setSelection(next);
    source.selection.set(next);
  };
  // Python may name only some of the fields.
  const whole = useMemo(() => selection && { ...pageOf(0, null), ...selection }, [selection]);
  return [whole, select];
}
