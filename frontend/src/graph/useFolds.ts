import { useEffect, useMemo, useRef, useState } from "preact/hooks";
import type { Look } from "../sources/look";
import { openWidely } from "./layout/opening";
import { type Scene, sceneOf } from "./layout/scene";
import { ancestors, type Item, type Tree } from "./layout/tree";

export interface Folds {
  scenes: Scene[];
  /** The key of the group that was toggled last; null after all were at once. */
  toggled: string | null;
  toggle(group: Item, open: boolean): void;
  openAll(open: boolean): void;
}

/** How much of a graph's key ties folds to that graph. */
const TAG = 8;

function choicesIn(folds: string | undefined, graph: string): Map<string, boolean> {
  const [tag, ...signed] = (folds ?? "").split("\n");
  return new Map(tag === graph.slice(0, TAG) ? signed.map((it) => [it.slice(1), it[0] === "+"]) : []);
}

/**
 * Which groups are open: those in `defaults`, those around `revealed`, and whatever the user chose since.
 * Choices go by key, so they hold for both sides of a diff, and from one graph to the next until `scope` changes.
 */
export function useFolds(
  trees: Tree[],
  defaults: Set<string>,
  revealed: (Item | undefined)[],
  scope: unknown,
  { look, graph }: { look: Look; graph: string },
): Folds {
  const choices = useMemo(() => choicesIn(look.settings.folds, graph), [scope, look.arrivals]);
  const arrived = useRef<typeof choices | null>(null);
  const [last, setLast] = useState<{ toggled: string | null }>({ toggled: null });
  const isOpen = ({ key }: Item) => choices.get(key) ?? defaults.has(key);
  // Done while rendering, so that no frame shows the selection hidden.
  useMemo(() => {
    // A group that a link has shut stays shut, even around the link's own node.
    const fresh = arrived.current !== choices;
    arrived.current = choices;
    for (const { key } of revealed.flatMap((item) => (item ? ancestors(item) : [])))
      if (!(fresh && choices.has(key))) choices.set(key, true);
  }, [choices, revealed[0], revealed[1]]);

  const state = trees.map((tree) => tree.groups.map((group) => +isOpen(group)).join("")).join();
  const scenes = useMemo(() => trees.map((tree) => sceneOf(tree, isOpen)), [trees, state]);
  useEffect(() => {
    // A link opens the groups around its node, so one of those that is shut must be named even if it began so.
    const around = new Set(revealed.flatMap((item) => (item ? ancestors(item) : [])));
    const groups = trees
      .flatMap((tree) => tree.groups)
      .filter((it) => isOpen(it) !== defaults.has(it.key) || (around.has(it) && !isOpen(it)));
    const signed = new Set(groups.map((group) => (isOpen(group) ? "+" : "-") + group.key));
    look.set("folds", signed.size > 0 ? [graph.slice(0, TAG), ...signed].join("\n") : "");
  }, [trees, state]);
  return {
    scenes,
    toggled: last.toggled,
    toggle({ key }, open) {
      choices.set(key, open);
      setLast({ toggled: key });
    },
    openAll(open) {
      for (const { key } of trees.flatMap((tree) => (open ? openWidely(tree) : tree.groups)))
        choices.set(key, open);
      setLast({ toggled: null });
    },
  };
}
