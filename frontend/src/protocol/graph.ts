/**
 * A graph as columns, one entry a node, in an order in which inputs come first.
 * `observatory/schema/graph.py` says what each column means.
 */
export interface GraphData {
  /** Entry 0 is the empty string. */
  strings: string[];
  /** Indexes into `strings`. */
  text: Record<
    | "name"
    | "body"
    | "op"
    | "role"
    | "label"
    | "args"
    | "shape"
    | "dtype"
    | "quant"
    | "module"
    | "module_type"
    | "source"
    | "code"
    | "origin",
    number[]
  >;
  inputs: number[][];
  /** The node whose body holds this one, or -1. */
  parent: number[];
  /** The debug handle, or 0. */
  handle: number[];
}
