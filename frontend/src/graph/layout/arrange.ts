/** Lays out one scope with dagre. Scopes of one structure, such as a model's layers, share the result. */

import { Graph, layout } from "@dagrejs/dagre";
import { Recent } from "../model/collections";

export interface Point {
  x: number;
  y: number;
}

export interface Size {
  width: number;
  height: number;
}

export type Rect = Point & Size;

export interface Connection {
  from: number;
  to: number;
  /** The width of its label, or 0. */
  label: number;
  /** How hard to keep it short and straight. */
  weight: number;
}

export interface Arrangement extends Size {
  /** Each box's centre, and the top and bottom of its row. */
  places: (Point & { top: number; bottom: number })[];
  /** Where each connection passes between its ends, and where its label starts. */
  routes: { via: Point[]; label: Point }[];
}

const LABEL_HEIGHT = 10;
const LABEL_OFFSET = 5;
const TALLEST_BOX = 60;
const kept = new Recent<Arrangement>(20_000);

export function arrange(sizes: Size[], connections: Connection[]): Arrangement {
  const key = JSON.stringify([sizes.map(Object.values), connections.map(Object.values)]);
  return kept.get(key) ?? kept.set(key, runDagre(sizes, connections), sizes.length);
}

function runDagre(sizes: Size[], connections: Connection[]): Arrangement {
  // Lines that run sideways, to a branch or to a place on an open group's frame, need room to bend.
  const bending = connections.length >= sizes.length || sizes.some(({ height }) => height > TALLEST_BOX);
  const graph = new Graph().setGraph({ ranksep: bending ? 30 : 16, nodesep: 20, edgesep: 14 });
  for (const [index, size] of sizes.entries()) graph.setNode(`n${index}`, { ...size });
  for (const { from, to, label, weight } of connections) {
    const room = { width: label, height: label && LABEL_HEIGHT, labeloffset: label && LABEL_OFFSET };
    graph.setEdge(`n${from}`, `n${to}`, { ...room, labelpos: "r", weight });
  }
  layout(graph, { useDynamic: false });

  const centres: Point[] = sizes.map((_, index) => graph.node(`n${index}`));
  const rows = new Map<number, number>();
  for (const [index, { y }] of centres.entries())
    rows.set(y, Math.max(rows.get(y) ?? 0, sizes[index].height / 2));
  const places = centres.map(({ x, y }) => ({
    x,
    y,
    top: y - (rows.get(y) ?? 0),
    bottom: y + (rows.get(y) ?? 0),
  }));

  const routes = connections.map(({ from, to, label }) => {
    const edge = graph.edge(`n${from}`, `n${to}`);
    const points: Point[] = edge.points.slice(1, -1);
    // A line runs straight past a whole row, so that it never cuts the corner of a tall neighbour.
    const via = points.flatMap(({ x, y }) => {
      const half = rows.get(y);
      if (half !== undefined) return [y - half, y + half].map((end) => ({ x, y: end }));
      return label && y === edge.y ? [-1, 1].map((side) => ({ x, y: y + (side * LABEL_HEIGHT) / 2 })) : [];
    });
    const at = label ? points.find(({ y }) => y === edge.y) : undefined;
    return { via, label: { x: (at ?? points[0]).x + (at ? LABEL_OFFSET : 0), y: (at ?? points[0]).y } };
  });
  const { width, height } = graph.graph();
  return { width, height, places, routes };
}
