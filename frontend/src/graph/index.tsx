import type { DiffView, OverlayView, RecordEntry, Selection, SessionOutline, Source } from "../protocol";
import { Notice } from "../shared/Notice";

export interface GraphPanelProps {
  source: Source;
  sessions: SessionOutline[];
  session: SessionOutline;
  record: RecordEntry;
  /** Empty until the record's views have come. */
  overlays: OverlayView[];
  selection: Selection;
  onSelect(selection: Selection): void;
}

/**
 * Fills its parent, a flex column of definite height. It stays mounted while the selection moves from one
 * record with a graph to another.
 */
export function GraphPanel({ record }: GraphPanelProps) {
  return <Notice>The graph of {record.name}</Notice>;
}

/** Fills its parent, as `GraphPanel` does. The parent shows the view's title and note. */
export function GraphDiff({ view }: { source: Source; view: DiffView }) {
  return (
    <Notice>
      {view.left.label} against {view.right.label}
    </Notice>
  );
}
