import type { Arc, OrderItem } from "../../protocol";

export const sameArc = (a: Arc, b: Arc) => a.first === b.first && a.then === b.then;

/** Whether an arc deserves a look: it is not the backend's default, or it has been switched off. */
export const isUnusual = (arc: Arc) => arc.state !== "default" || !arc.on;

/** Where each pass first stands. One that is scheduled twice is constrained by name, so once is enough. */
export function positions(items: OrderItem[]): Map<string, number> {
  const found = new Map<string, number>();
  for (const [index, { name }] of items.entries()) if (!found.has(name)) found.set(name, index);
  return found;
}

/** Whether the order runs `then` before `first`. A pass that does not run breaks nothing. */
export function isBroken(arc: Arc, items: OrderItem[]): boolean {
  const at = (name: string) => items.findIndex((item) => item.name === name && item.state !== "inactive");
  return at(arc.then) >= 0 && at(arc.then) < at(arc.first);
}

/** How many places later each pass stands than it did. A repeated pass is paired with its own repeat. */
export function shifts(before: OrderItem[], after: OrderItem[]): number[] {
  const waiting = before.map((item): string | null => item.name);
  return after.map(({ name }, index) => {
    const old = waiting.indexOf(name);
    if (old < 0) return 0;
    waiting[old] = null;
    return index - old;
  });
}
