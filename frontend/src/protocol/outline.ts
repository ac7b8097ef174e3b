/** What the explorer knows of its sessions from the start: their findings, scores and trees. */

import type { Link } from "./link";

export type Severity = "error" | "warning" | "note";
/** Only the explorer says "stopped": of a session whose kernel has gone, in a way that it was not told. */
export type Status = "ok" | "failed" | "interrupted" | "running" | "stopped";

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
  /** The records that those sentences are about. */
  unchecked_records: number[];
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
