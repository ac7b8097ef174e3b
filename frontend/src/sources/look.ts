import { useEffect, useState } from "preact/hooks";

/** How the selected record is shown: its tab, overlay, search, folds and so on. A report keeps it in its address. */
export class Look {
  /** Counts the times that all of it was set from outside. */
  arrivals = 0;
  private listeners = new Set<() => void>();
  private offered = new Map<string, () => string>();

  constructor(public settings: Record<string, string> = {}) {}

  /** Empty text is the default, and is not kept. */
  set(name: string, value: string): void {
    if ((this.settings[name] ?? "") === value) return;
    const { [name]: _, ...others } = this.settings;
    this.settings = value ? { ...others, [name]: value } : others;
    this.tell();
  }

  /** Adds a setting that changes too often for the address, and is read when a link is copied. Returns its undoing. */
  offer(name: string, read: () => string): () => void {
    this.offered.set(name, read);
    return () => this.offered.get(name) === read && this.offered.delete(name);
  }

  /** All that another reader needs to see the same picture. */
  whole(): Record<string, string> {
    const read = [...this.offered].map(([name, now]) => [name, now()]);
    const all = Object.entries<string>({ ...this.settings, ...Object.fromEntries(read) });
    return Object.fromEntries(all.filter(([, value]) => value));
  }

  replace(settings: Record<string, string>): void {
    this.settings = settings;
    this.arrivals++;
    this.tell();
  }

  subscribe(listener: () => void): () => void {
    this.listeners.add(listener);
    return () => this.listeners.delete(listener);
  }

  private tell(): void {
    for (const listener of [...this.listeners]) listener();
  }
}

/** One setting, as state. */
export function useLook(look: Look, name: string): [string, (value: string) => void] {
  const [, setSeen] = useState("");
  useEffect(() => {
    const follow = () => setSeen(`${look.arrivals} ${look.settings[name]}`);
    follow();
    return look.subscribe(follow);
  }, [look, name]);
  return [look.settings[name] ?? "", (value) => look.set(name, value)];
}
