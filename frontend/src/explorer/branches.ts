/** A session's tree as the explorer lists it: long runs grouped, then filtered and flattened into rows. */

import type { Finding, RecordEntry, TreeNode } from "../protocol";
import { plural } from "../shared/format";

const LONG_RUN = 10;

export interface Branch {
  /** Stays the same as more is recorded, so that folds survive an update. */
  id: string;
  type: "region" | "record" | "run" | "gap";
  label: string;
  record: RecordEntry | null;
  seconds: number | null;
  /** The worst thing found at or below this branch, or else that something there was not checked. */
  trouble: "error" | "warning" | "unchecked" | null;
  openAtFirst: boolean;
  children: Branch[];
}

export interface Row {
  branch: Branch;
  depth: number;
  open: boolean;
  parent: string | null;
  position: number;
  siblings: number;
}

function worst(troubles: (string | null)[]): Branch["trouble"] {
  return (["error", "warning", "unchecked"] as const).find((trouble) => troubles.includes(trouble)) ?? null;
}

function group(id: string, type: Branch["type"], label: string, children: Branch[]): Branch {
  const times = children.map((child) => child.seconds).filter((seconds) => seconds !== null);
  const complete = times.length > 0 && children.every((child) => child.type !== "gap");
  return {
    id,
    type,
    label,
    record: null,
    seconds: complete ? times.reduce((sum, seconds) => sum + seconds) : null,
    trouble: worst(children.map((child) => child.trouble)),
    openAtFirst: type === "region",
    children,
  };
}

const kindOf = (node: TreeNode) =>
  (node.type === "region" ? null : node.type === "gap" ? node : node.record)?.kind;
const sizeOf = (node: TreeNode) => (node.type === "gap" ? node.count : 1);

/** Folds each long run of like records into one branch. What went wrong or unchecked stays outside, in plain sight. */
function foldRuns(nodes: TreeNode[], branches: Branch[]): Branch[] {
  const kinds = nodes.map((node, index) => (branches[index].trouble ? undefined : kindOf(node)));
  const folded: Branch[] = [];
  for (let start = 0, end = 1; start < nodes.length; start = end++) {
    const kind = kinds[start];
    while (kind && kinds[end] === kind) end++;
    const run = branches.slice(start, end);
    const count = nodes.slice(start, end).reduce((sum, node) => sum + sizeOf(node), 0);
    if (kind && run.length >= LONG_RUN)
      folded.push(group(`run-${run[0].id}`, "run", plural(count, kind), run));
    else folded.push(...run);
  }
  return folded;
}

export function buildBranches(tree: TreeNode[], findings: Finding[], unchecked: number[] = []): Branch[] {
  const build = (nodes: TreeNode[], parent: string, depth: number): Branch[] =>
    nodes.map((node, index) => {
      const id = `${parent}-${index}`;
      if (node.type === "gap")
        return group(id, "gap", `${plural(node.count, `more ${node.kind}`)} not listed`, []);
      if (node.type === "region") {
        const named = `${parent}/${encodeURIComponent(node.name)}`;
        const taken = nodes.findIndex((other) => other.type === "region" && other.name === node.name) < index;
        const own = taken ? id : named;
        return group(own, "region", node.name, foldRuns(node.children, build(node.children, own, 0)));
      }
      const { record } = node;
      const own = `record-${record.id}`;
      const children = build(node.children, own, depth + 1);
      const kinds = new Set(node.children.map(kindOf));
      const severities = findings
        .filter((found) => found.record === record.id)
        .map((found) => found.severity);
      return {
        id: own,
        type: "record",
        label: record.name,
        record,
        seconds: record.seconds,
        trouble: worst([
          ...severities,
          record.status === "failed" ? "error" : null,
          unchecked.includes(record.id) ? "unchecked" : null,
          ...children.map((child) => child.trouble),
        ]),
        openAtFirst: depth === 0 && !kinds.has("pass") && children.length < LONG_RUN,
        // A record that holds one run and nothing else is that run's fold already.
        children: kinds.size > 1 ? foldRuns(node.children, children) : children,
      };
    });
  return foldRuns(tree, build(tree, "root", 0));
}

/** The branches from the top down to a record, or none where the tree does not list it. */
export function pathTo(branches: Branch[], record: number | null): Branch[] {
  for (const branch of branches) {
    if (branch.record?.id === record) return [branch];
    const below = pathTo(branch.children, record);
    if (below.length > 0) return [branch, ...below];
  }
  return [];
}

/** Keeps the branches that match every word, with all they hold, and opens those that lead to one. */
export function filterBranches(branches: Branch[], query: string): Branch[] {
  const words = query.toLowerCase().split(/\s+/).filter(Boolean);
  if (words.length === 0) return branches;
  return branches.flatMap((branch) => {
    const { record } = branch;
    const text = [branch.label, record?.kind, record?.summary, record?.status].join(" ").toLowerCase();
    const children = filterBranches(branch.children, query);
    if (children.length > 0) return [{ ...branch, children, openAtFirst: true }];
    return words.every((word) => text.includes(word)) ? [branch] : [];
  });
}

/** The rows on show. `folds` holds the branches that were opened (true) or closed since the start. */
export function listRows(branches: Branch[], folds: ReadonlyMap<string, boolean>): Row[] {
  const rows: Row[] = [];
  const visit = (level: Branch[], depth: number, parent: string | null) => {
    for (const [index, branch] of level.entries()) {
      const open = branch.children.length > 0 && (folds.get(branch.id) ?? branch.openAtFirst);
      rows.push({ branch, depth, open, parent, position: index + 1, siblings: level.length });
      if (open) visit(branch.children, depth + 1, branch.id);
    }
  };
  visit(branches, 0, null);
  return rows;
}
