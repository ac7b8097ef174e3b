/** What a lens shows. `observatory/schema/views.py` has the same types. */

import type { Link } from "./link";

/** JSON has no NaN or infinity, so they travel as text. */
export type Num = number | "NaN" | "Infinity" | "-Infinity" | null;
export type Cell = Num | string | boolean;
export type Tone = "error" | "warning" | "good" | "muted" | null;

interface Titled {
  title: string;
  /** A sentence under the title: how to read the view, or what it leaves out. */
  note: string;
}

export interface FactsView extends Titled {
  type: "facts";
  items: [string, Cell][];
}

export interface TableView extends Titled {
  type: "table";
  columns: string[];
  rows: Cell[][];
  /** Empty, or one entry a row; the same holds for `tones`. */
  links: (Link | null)[];
  tones: Tone[];
  /** Columns whose numbers are also drawn as bars. */
  bars: string[];
  /** For a tree, each row's depth. A row sums up the deeper rows that follow it, and its first cell is a path. */
  depths: number[];
}

export interface Tile {
  /** The names of the groups that hold it, outermost first, and then its own. */
  path: string[];
  value: Num;
  /** Each category has a colour. One without a name is grey. */
  category: string;
  link: Link | null;
}

/** Parts of a whole, as nested rectangles whose areas are their values. */
export interface TreemapView extends Titled {
  type: "treemap";
  tiles: Tile[];
  unit: string;
}

export interface LogView extends Titled {
  type: "log";
  text: string;
  /** Empty, or one letter a line: E, W, I or D. */
  levels: string;
}

/** Text to copy, such as a command or a script. */
export interface CodeView extends Titled {
  type: "code";
  text: string;
}

export interface Series {
  name: string;
  x: (number | string)[];
  y: Num[];
  links: (Link | null)[];
  tones: Tone[];
}

export interface ChartView extends Titled {
  type: "chart";
  style: "line" | "bar" | "scatter";
  series: Series[];
  x_label: string;
  y_label: string;
}

export interface Span {
  label: string;
  start: number;
  length: number;
  lane: string;
  /** Where set, the span covers this range of the vertical axis, as a tensor does in a memory plan. */
  band: [number, number] | null;
  tone: Tone;
  link: Link | null;
}

export interface TimelineView extends Titled {
  type: "timeline";
  spans: Span[];
  x_label: string;
  y_label: string;
}

export interface OrderItem {
  name: string;
  depth: number;
  seconds: number | null;
  state: "changed" | "unchanged" | "inactive" | "pending" | "failed";
  summary: string;
  /** Why it stands where it does. */
  why: string;
  link: Link | null;
}

/** The constraint that `first` runs before `then`. */
export interface Arc {
  first: string;
  then: string;
  state: "default" | "added" | "dropped";
  on: boolean;
}

export interface OrderView extends Titled {
  type: "order";
  items: OrderItem[];
  arcs: Arc[];
  /** What is wrong with this order, or empty. */
  problem: string;
  /** Where set, a live source answers `respond` with `{...question, arcs: [[first, then], …]}`, the arcs to switch on. */
  question: { lens: string; record: number } | null;
}

export interface Box {
  id: string;
  column: number;
  label: string;
  detail: string;
  tone: Tone;
  link: Link | null;
}

/** Boxes in columns, joined from left to right. */
export interface FlowView extends Titled {
  type: "flow";
  columns: string[];
  boxes: Box[];
  edges: [string, string, Tone][];
}

export interface Candidate {
  text: string;
  probability: number | string;
}

export interface Token {
  text: string;
  tone: Tone;
  detail: string;
  /** For each of the view's `sides`, its likeliest tokens here. */
  sides: Candidate[][];
  link: Link | null;
}

/** A generated text, token by token. */
export interface TokensView extends Titled {
  type: "tokens";
  tokens: Token[];
  prompt: string;
  sides: string[];
  legend: [Tone, string][];
  selected: number | null;
}

/** Values to paint on the graph of the record that this view belongs to. */
export interface OverlayView extends Titled {
  type: "overlay";
  method: string;
  /** Node id to a number or a category. */
  values: Record<string, Num | string>;
  unit: string;
  /** How a folded group sums up its numbers. With "min", low is bad. */
  fold: "sum" | "min" | "max";
}

export interface GraphPlace {
  session: number;
  record: number;
  method: string;
  key: string;
  label: string;
}

export interface DiffView extends Titled {
  type: "diff";
  left: GraphPlace;
  right: GraphPlace;
}

export type View =
  | FactsView
  | TableView
  | LogView
  | CodeView
  | ChartView
  | TimelineView
  | TreemapView
  | OrderView
  | FlowView
  | TokensView
  | OverlayView
  | DiffView;
