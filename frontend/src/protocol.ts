/** What Python sends to the explorer. `observatory/views/source.py` is the other end. */

import type { Look } from "./sources/look";

/** JSON has no NaN or infinity, so they travel as text. */
export type Num = number | "NaN" | "Infinity" | "-Infinity" | null;
export type Cell = Num | string | boolean;
export type Severity = "error" | "warning" | "note";
/** Only the explorer says "stopped": of a session whose kernel has gone, in a way that it was not told. */
export type Status = "ok" | "failed" | "interrupted" | "running" | "stopped";
export type Tone = "error" | "warning" | "good" | "muted" | null;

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

/** A paragraph in which `backticks` mark code or, with a language, a block of code. */
export interface Block {
  text: string;
  language: string | null;
}

export interface Finding {
  code: string;
  severity: Severity;
  stage: string;
  title: string;
  detail: Block[];
  fix: Block[];
  /** Null where the fix is untried. */
  proof: {
    change: string;
    before: string;
    after: string;
    price: string;
    label: "proved" | "tried";
    scope: string;
    /** Those that the change moved. An older archive has none, and only `before` and `after`. */
    figures: { name: string; before: string; after: string }[];
  } | null;
  /** The finding with its evidence, to hand to a colleague or a coding assistant. */
  markdown: string;
  /** Changes that were tried and are no cure. */
  tried: { change: string; outcome: string }[];
  /** The code of the finding above it, of which this one is a consequence. */
  follows: string | null;
  /** That finding, where it is not on show itself. The explorer sets it. */
  cause?: Finding;
  record: number | null;
  where: {
    module: string | null;
    op: string | null;
    node: string | null;
    pass: string | null;
    file: string | null;
    line: number | null;
  };
  /** Its evidence: the run that failed, or else its place. */
  link: Link | null;
  /** The node that it is about, where a recorded graph has it. */
  place: Link | null;
}

/** A figure of the scorecard. Its evidence is its lens's page. */
export interface Score {
  topic: string;
  name: string;
  value: string;
  detail: string;
  alarming: boolean;
  caveat: string;
  lens: string;
  /** What it was measured on. */
  record: number;
  method: string;
}

export interface RecordEntry {
  id: number;
  name: string;
  kind: string;
  lens: string;
  status: Status;
  seconds: number | null;
  /** A few words to show beside the name, such as "no change" or "simulated". */
  summary: string;
  /** Method name to graph key. A key is a content hash, so equal keys are equal graphs. */
  graphs: Record<string, string>;
  /** The graphs that a pass was given. */
  before: Record<string, string>;
  /** The earlier records whose products this one consumed. */
  sources: number[];
}

export type TreeNode =
  | { type: "region"; name: string; children: TreeNode[] }
  | { type: "record"; record: RecordEntry; children: TreeNode[] }
  /** Stands for the middle of a very long run of like records. */
  | { type: "gap"; count: number; kind: string };

export interface SessionOutline {
  /** Index among the sessions on show; requests name a session by it. */
  key: number;
  name: string;
  status: Status;
  archive: string;
  /** Most important first. */
  findings: Finding[];
  /** What the findings' silence does not vouch for, a sentence for each. */
  unchecked: string[];
  scores: Score[];
  tree: TreeNode[];
  /** The lenses that have something to show. */
  lenses: string[];
}

export interface Outline {
  sessions: SessionOutline[];
  /** True where the sessions are being compared, so that `comparison` has views. */
  comparing: boolean;
  /** The sessions' keys, from the one that went most wrong. */
  worst_first: number[];
  /** True where later cells have recorded more, and the explorer stays on what it was asked to show. */
  stays?: boolean;
}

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
