import { consume } from "../shared/keys";

interface Props<T> {
  label: string;
  tabs: [value: T, text: string][];
  current: T | undefined;
  onPick(value: T): void;
}

export function Tabs<T>({ label, tabs, current, onPick }: Props<T>) {
  const index = tabs.findIndex(([value]) => value === current);
  const onKeyDown = (event: KeyboardEvent, from: number) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!step) return;
    consume(event);
    const next = (from + step + tabs.length) % tabs.length;
    (event.target as Element).parentElement?.querySelectorAll("button")[next].focus();
    onPick(tabs[next][0]);
  };
  return (
    <div class="obs-tabs" role="tablist" aria-label={label}>
      {tabs.map(([value, text], position) => (
        <button
          key={text}
          type="button"
          role="tab"
          aria-selected={position === index}
          tabIndex={position === Math.max(index, 0) ? 0 : -1}
          onClick={() => onPick(value)}
          onKeyDown={(event) => onKeyDown(event, position)}
        >
          {text}
        </button>
      ))}
    </div>
  );
}
