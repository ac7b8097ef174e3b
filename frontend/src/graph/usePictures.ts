import { useMemo } from "preact/hooks";
import type { GraphPlace, OverlayView, SessionOutline } from "../protocol";
import type { Look } from "../sources/look";
import type { Picture } from "./canvas/Drawing";
import { differenceOf, nearestTwin } from "./change/diff";
import { openAround, openAtFirst } from "./layout/opening";
import type { Scene } from "./layout/scene";
import { treeOf } from "./layout/tree";
import { least } from "./model/collections";
import { findingsOn } from "./model/findings";
import { computes, type Graph, type Node } from "./model/graph";
import { search } from "./model/search";
import { byChange, byOpType, byOverlay } from "./paint/colouring";
import { useFolds } from "./useFolds";

export interface Shown {
  /** One graph, or two to set side by side. */
  graphs: Graph[];
  places: GraphPlace[];
  sessions: SessionOutline[];
  /** A node of either. */
  selected: Node | null;
}

interface Settings {
  raw: boolean;
  query: string;
  overlay: OverlayView | undefined;
  ofAllMethods: OverlayView[];
  /** The one category to colour. */
  only: string | null;
  look: Look;
}

export const holds = (graph: Graph, node: Node) => graph.nodes[node.index] === node;

/** Works out what each canvas draws, redoing no more than a change calls for. */
export function usePictures({ graphs, places, sessions, selected }: Shown, settings: Settings) {
  const { query, overlay, ofAllMethods, only, look } = settings;
  const difference = graphs.length > 1 ? differenceOf(graphs[0], graphs[1]) : null;
  // A weight that nothing reads is only in the raw graph.
  const raw =
    settings.raw ||
    graphs.some((graph) => selected && holds(graph, selected) && !treeOf(graph, false).itemOf(selected));
  const trees = useMemo(() => graphs.map((graph) => treeOf(graph, raw)), [graphs, raw]);

  const opening = useMemo(() => {
    const changed = trees.map(({ graph }) => graph.nodes.filter((node) => difference?.marks.has(node)));
    const open = trees.flatMap((tree, side) => [
      ...(difference?.changes.length ? openAround(tree, changed[side]) : openAtFirst(tree)),
    ]);
    const earliness = (node: Node) => {
      const item = trees.find(({ graph }) => holds(graph, node))?.itemOf(node);
      const rewired = difference?.marks.get(node) === "altered";
      return item ? item.start + (computes(node) ? 0 : 2) + (rewired ? 2 : 0) : Infinity;
    };
    // Both sides open on one node that they share, next to the first change, so that they line up.
    const first = least(changed.flat(), earliness);
    const anchor = first && difference && nearestTwin(first, difference.twins);
    return { keys: new Set(open.map(({ key }) => key)), anchor };
  }, [trees]);

  const onEachSide = (node: Node | null | undefined, across: (node: Node) => Node | null | undefined) =>
    graphs.map((graph) => (node && (holds(graph, node) ? node : across(node))) ?? null);
  const chosen = onEachSide(selected, (node) => difference?.twins.get(node));
  const focus = onEachSide(
    selected ?? opening.anchor,
    (node) => difference && nearestTwin(node, difference.twins),
  );
  const focused = focus.map((node, side) => (node ? trees[side].itemOf(node) : undefined));
  const folds = useFolds(trees, opening.keys, selected ? focused : [], difference, {
    look,
    graph: places[places.length - 1].key,
  });

  const painters = useMemo(
    () =>
      trees.map((tree) => {
        if (overlay && !difference) return byOverlay(tree, overlay, ofAllMethods, only);
        const colouring = difference ? byChange(tree, difference.marks) : byOpType(tree, only);
        return (_: Scene) => colouring;
      }),
    [trees, overlay, only],
  );
  const findings = useMemo(
    () =>
      places.map((place, side) =>
        findingsOn(graphs[side], place, sessions.find(({ key }) => key === place.session)?.findings ?? []),
      ),
    [graphs, sessions, places[0].record],
  );
  const matches = useMemo(() => graphs.map((graph) => search(graph, query)), [graphs, query]);
  const pictures = useMemo(
    () =>
      folds.scenes.map(
        (scene, side): Picture => ({
          scene,
          colouring: painters[side](scene),
          findings: findings[side],
          marks: difference?.marks,
          matches: matches[side],
          selected: chosen[side],
        }),
      ),
    [folds.scenes, painters, findings, matches, selected],
  );
  return { pictures, focused, folds, difference, raw };
}
