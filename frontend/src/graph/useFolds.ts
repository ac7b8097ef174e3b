import { useMemo, useState } from "preact/hooks";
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

/**
 * Which groups are open: those in `defaults`, those around `revealed`, and whatever the user chose since.
 * Choices go by key, so they hold for both sides of a diff, and from one graph to the next until `scope` changes.
 */
export function useFolds(
  trees: Tree[],
  defaults: Set<string>,
  revealed: (Item | undefined)[],
  scope: unknown,
): Folds {
  const choices = useMemo(() => new Map<string, boolean>(), [scope]);
  const [last, setLast] = useState<{ toggled: string | null }>({ toggled: null });
  const isOpen = ({ key }: Item) => choices.get(key) ?? defaults.has(key);
  // Done while rendering, so that no frame shows the selection hidden.
  useMemo(() => {
    for (const item of revealed) for (const { key } of item ? ancestors(item) : []) choices.set(key, true);
  }, [choices, revealed[0], revealed[1]]);

  const state = trees.map((tree) => tree.groups.map((group) => +isOpen(group)).join("")).join();
  const scenes = useMemo(() => trees.map((tree) => sceneOf(tree, isOpen)), [trees, state]);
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
