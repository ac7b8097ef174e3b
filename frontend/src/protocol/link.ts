/** A place to go: a record of the current session and, with `node`, a node of its graph. */
export interface Link {
  record: number;
  node: string | null;
  method: string | null;
  /** The title of the overlay to paint on that graph. */
  overlay?: string | null;
  /** Which side of the record to open, where that is not the usual one. */
  tab?: "graph" | "details" | null;
  /** Set where the record is another session's. */
  session?: number;
}
