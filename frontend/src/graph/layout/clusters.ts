/** Gathers the members of a scope by name, without ever making a cycle. */

export interface Cluster<T> {
  /** Undefined for a lone member that has no name. */
  name: string | undefined;
  members: T[];
  before: Set<Cluster<T>>;
  after: Set<Cluster<T>>;
}

/** How far to look for a cycle before assuming one. It keeps the work linear. */
const SEARCH_LIMIT = 200;

/**
 * Members of one name share a cluster, unless the data leaves it and comes back, as when a module is called
 * twice. Then they start another. `members` and the result both have inputs first.
 */
export function clustered<T>(
  members: T[],
  nameOf: (member: T) => string | undefined,
  inputsOf: (member: T) => T[],
): Cluster<T>[] {
  const clusters: Cluster<T>[] = [];
  const homes = new Map<T, Cluster<T>>();
  const latest = new Map<string | undefined, Cluster<T>>();
  for (const member of members) {
    const name = nameOf(member);
    const sources = inputsOf(member).flatMap((input) => homes.get(input) ?? []);
    let home = latest.get(name);
    if (!home || leadsTo(home, sources)) {
      home = { name, members: [], before: new Set(), after: new Set() };
      clusters.push(home);
      if (name !== undefined) latest.set(name, home);
    }
    home.members.push(member);
    homes.set(member, home);
    for (const source of sources) {
      if (source === home) continue;
      source.after.add(home);
      home.before.add(source);
    }
  }
  return inputsFirst(clusters);
}

function leadsTo<T>(start: Cluster<T>, ends: Cluster<T>[]): boolean {
  const fresh = ends.filter((end) => end !== start && !start.before.has(end) && end.before.size > 0);
  if (fresh.length === 0) return false;
  const reached = new Set(start.after);
  for (const cluster of reached) {
    if (fresh.includes(cluster) || reached.size > SEARCH_LIMIT) return true;
    for (const next of cluster.after) reached.add(next);
  }
  return false;
}

/** A cluster that reads nothing, such as a weight, comes just before its first reader. */
function inputsFirst<T>(clusters: Cluster<T>[]): Cluster<T>[] {
  const placed = new Set<Cluster<T>>();
  for (const start of clusters) {
    const stack = start.before.size || !start.after.size ? [start] : [];
    while (stack.length) {
      const cluster = stack[stack.length - 1];
      const waiting = [...cluster.before].filter((source) => !placed.has(source));
      for (const source of waiting.reverse()) stack.push(source);
      if (waiting.length === 0) placed.add(stack.pop() ?? cluster);
    }
  }
  return [...placed];
}
