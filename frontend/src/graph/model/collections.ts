export function append<K, V>(lists: Map<K, V[]>, key: K, value: V): void {
  const list = lists.get(key);
  if (list) list.push(value);
  else lists.set(key, [value]);
}

/** Values whose key is null are left out. */
export function groupBy<K, V>(values: Iterable<V>, keyOf: (value: V) => K | null): Map<K, V[]> {
  const groups = new Map<K, V[]>();
  for (const value of values) {
    const key = keyOf(value);
    if (key !== null) append(groups, key, value);
  }
  return groups;
}

export function unique<V>(values: Iterable<V>): V[] {
  return [...new Set(values)];
}

export function least<V>(values: Iterable<V>, cost: (value: V) => number): V | undefined {
  let best: V | undefined;
  let lowest = Infinity;
  for (const value of values) {
    const price = cost(value);
    if (price < lowest) [best, lowest] = [value, price];
  }
  return best;
}

/** Works out each answer once, and keeps it for as long as its argument lives. */
export function remembered<K extends object, V>(work: (key: K) => V): (key: K) => V {
  const answers = new WeakMap<K, V>();
  return (key) => {
    if (!answers.has(key)) answers.set(key, work(key));
    return answers.get(key) as V;
  };
}

/** Keeps the values that were used last, up to a total weight. */
export class Recent<V> {
  private entries = new Map<string, { value: V; weight: number }>();
  private total = 0;

  constructor(private limit: number) {}

  get(key: string): V | undefined {
    const entry = this.entries.get(key);
    if (entry && this.entries.delete(key)) this.entries.set(key, entry);
    return entry?.value;
  }

  set(key: string, value: V, weight = 1): V {
    this.total += weight - (this.entries.get(key)?.weight ?? 0);
    this.entries.set(key, { value, weight });
    for (const [oldest, entry] of this.entries) {
      if (this.total <= this.limit || oldest === key) break;
      this.entries.delete(oldest);
      this.total -= entry.weight;
    }
    return value;
  }
}
