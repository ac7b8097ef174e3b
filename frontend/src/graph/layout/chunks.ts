/** Folds the stretches of a scope that the user's modules leave too long to take in. */

import { least } from "../model/collections";
import type { Node } from "../model/graph";
import type { Cluster } from "./clusters";

type Run = Cluster<Node>[];

/** A cluster, or a chunk of pieces. */
export type Piece = Cluster<Node> | Piece[];

/** More children than this are also slow to lay out. */
const MOST_CHILDREN = 64;
const CHUNK_LENGTH = 40;
const MOST_CHUNKS = 10;
const SHORT_RUN = 8;
const MOST_LOOSE_ENDS = 8;
/** Where modules hold this share of a scope, they are its story, and the nodes between them are glue. */
const MOSTLY = 0.7;

/** The graph's own inputs and output stay in sight, and so do modules unless there are too many. */
export function chunked(clusters: Run, sizeOf: (node: Node) => number): Piece[] {
  const nodesIn = (run: Run) =>
    run.flatMap(({ members }) => members).reduce((sum, node) => sum + sizeOf(node), 0);
  const glue = clusters.filter(isGlue);
  if (clusters.length <= MOST_CHILDREN && nodesIn(glue) > (1 - MOSTLY) * nodesIn(clusters)) return clusters;

  const endsOf = (role: string) => {
    const ends = glue.filter(({ members }) => members[0].role === role);
    return ends.length <= MOST_LOOSE_ENDS ? ends : [];
  };
  const [first, last] = [endsOf("input"), endsOf("output")];
  const middle = clusters.filter((cluster) => !first.includes(cluster) && !last.includes(cluster));
  const runs = runsOfGlue(middle);
  const long = (run: Run) => run.length > SHORT_RUN;
  const count = runs.reduce(
    (sum, run) => sum + (long(run) ? partsOf(run) : run.length),
    first.length + last.length,
  );
  const pieces =
    count <= MOST_CHILDREN ? runs.flatMap((run): Piece[] => (long(run) ? split(run) : run)) : split(middle);
  return [...first, ...pieces, ...last];
}

function isGlue({ name, members }: Cluster<Node>): boolean {
  return name === undefined && members[0].role !== "delegate" && members[0].role !== "control";
}

function partsOf(run: Run): number {
  return run.length <= MOST_CHILDREN ? 1 : Math.min(MOST_CHUNKS, Math.ceil(run.length / CHUNK_LENGTH));
}

function split(run: Run): Piece[] {
  return cut(run, partsOf(run)).map((stretch) => (stretch.length > MOST_CHILDREN ? split(stretch) : stretch));
}

/** Neighbours that are in no module make a run. Each module or delegate is a run of its own. */
function runsOfGlue(clusters: Run): Run[] {
  const runs: Run[] = [];
  for (const cluster of clusters) {
    const run = runs.at(-1);
    if (run && isGlue(run[0]) && isGlue(cluster)) run.push(cluster);
    else runs.push([cluster]);
  }
  return runs;
}

/** Cuts into `count` stretches of about equal length, where the fewest lines cross. */
function cut<T>(clusters: Cluster<T>[], count: number): Cluster<T>[][] {
  const places = new Map(clusters.map((cluster, at) => [cluster, at]));
  const crossing = new Int32Array(clusters.length + 1);
  clusters.forEach((cluster, at) => {
    for (const source of cluster.before) {
      crossing[(places.get(source) ?? at) + 1]++;
      crossing[at + 1]--;
    }
  });
  for (let at = 1; at < crossing.length; at++) crossing[at] += crossing[at - 1];

  const length = clusters.length / count;
  const slack = Math.floor(length / 5);
  const ends = Array.from({ length: count - 1 }, (_, part) => {
    const even = Math.round((part + 1) * length);
    const near = Array.from({ length: 2 * slack + 1 }, (_, offset) => even - slack + offset);
    return least(near, (at) => crossing[at] + Math.abs(at - even) / length) ?? even;
  });
  return [0, ...ends].map((start, part) => clusters.slice(start, ends[part]));
}
