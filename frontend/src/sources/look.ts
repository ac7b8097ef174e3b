import { useEffect, useState } from "preact/hooks";

/** How the selected record is shown: its tab, overlay, search, folds and so on. A report keeps it in its address. */
export class Look {
  /** Counts the times that all of it was set from outside. */
  arrivals = 0;
  private listeners = new Set<() => void>();

  constructor(public settings: Record<string, string> = {}) {}

  /** Empty text is the default, and is not kept. */
  set(name: string, value: string): void {
    if ((this.settings[name] ?? "") === value) return;
    const { [name]: _, ...others } = this.settings;
    this.settings = value ? { ...others, [name]: value } : others;
    this.tell();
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
