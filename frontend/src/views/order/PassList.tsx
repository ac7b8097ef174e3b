import type { RefObject } from "preact";
import { useId, useLayoutEffect } from "preact/hooks";
import type { Arc, OrderItem } from "../../protocol";
import { classes } from "../../shared/classes";
import { formatSeconds } from "../../shared/format";
import { Highlight } from "../../shared/Highlight";
import { Icon, type IconName } from "../../shared/Icon";
import { consume, stepInList } from "../../shared/keys";
import { Notice } from "../../shared/Notice";
import { useRows } from "../../shared/useRows";
import { useSurroundings } from "../context";
import { Arcs, GUTTER, ROW_HEIGHT } from "./Arcs";

export const STATES: Record<OrderItem["state"], { icon: IconName; words: string }> = {
  changed: { icon: "diff", words: "changed" },
  unchanged: { icon: "dot", words: "no change" },
  inactive: { icon: "minus", words: "switched off" },
  pending: { icon: "history", words: "not run" },
  failed: { icon: "error", words: "failed" },
};

interface ListProps {
  scroller: RefObject<HTMLDivElement | null>;
  items: OrderItem[];
  shown: number[];
  moved: number[];
  arcs: Arc[];
  selected: number;
  query: string;
  onPick(index: number): void;
}

export function PassList({ scroller, items, shown, moved, arcs, selected, query, onPick }: ListProps) {
  const { go } = useSurroundings();
  const { indexes, above, below, reveal } = useRows(scroller, shown.length, ROW_HEIGHT);
  const current = shown.indexOf(selected);
  useLayoutEffect(() => reveal(current), [current]);
  // It opens at the trouble, which in a long order tends to be near the end.
  useLayoutEffect(() => {
    const troubled = ({ name, state }: OrderItem) =>
      state === "failed" || arcs.some((arc) => arc.state === "dropped" && arc.then === name);
    reveal(shown.findIndex((index) => troubled(items[index])));
  }, []);
  const slowest = items.reduce((most, item) => Math.max(most, item.seconds ?? 0), 0);
  const prefix = useId();

  const open = (index: number) => {
    const link = items[index]?.link;
    if (link) go(link);
  };
  const onKeyDown = (event: KeyboardEvent) => {
    const step = stepInList(event.key, current, shown.length);
    if (step !== null) onPick(shown[step]);
    else if (event.key === "Enter") open(selected);
    else return;
    consume(event);
  };

  return (
    <div
      ref={scroller}
      class="obs-passes"
      role="listbox"
      aria-label="Passes"
      aria-activedescendant={current < 0 ? undefined : `${prefix}-${current}`}
      tabIndex={0}
      onKeyDown={onKeyDown}
    >
      {arcs.length > 0 && (
        <Arcs arcs={arcs} items={shown.map((index) => items[index])} selected={items[selected]?.name} />
      )}
      <div
        role="presentation"
        style={{ padding: `${above}px 0 ${below}px ${arcs.length > 0 ? GUTTER : 0}px` }}
      >
        {indexes.map((row) => {
          const index = shown[row];
          const item = items[index];
          return (
            // biome-ignore lint/a11y/useKeyWithClickEvents lint/a11y/useFocusableInteractive: the list holds the focus and takes the keys.
            <div
              key={index}
              id={`${prefix}-${row}`}
              data-row={row}
              class={classes("obs-pass", `obs-pass-${item.state}`)}
              title={[item.name, item.summary].filter(Boolean).join(": ")}
              role="option"
              aria-label={item.name}
              aria-selected={index === selected}
              onClick={() => onPick(index)}
              onDblClick={() => open(index)}
            >
              <span class="obs-pass-number">{index + 1}</span>
              <span class="obs-pass-name" style={{ paddingLeft: `${item.depth * 12}px` }}>
                <StateIcon state={item.state} /> <Highlight text={item.name} query={query} />
              </span>
              {moved[index] ? (
                <span class="obs-pass-moved">{`${Math.abs(moved[index])} ${moved[index] < 0 ? "earlier" : "later"}`}</span>
              ) : null}
              <span class="obs-pass-summary">{item.summary || STATES[item.state].words}</span>
              {slowest > 0 && <span class="obs-pass-time">{formatSeconds(item.seconds)}</span>}
              {slowest > 0 && (
                <span
                  class="obs-bar"
                  style={{ "--obs-share": `${(100 * (item.seconds ?? 0)) / slowest}%` }}
                />
              )}
            </div>
          );
        })}
      </div>
      {shown.length === 0 && <Notice>No pass matches.</Notice>}
    </div>
  );
}

function StateIcon({ state }: { state: OrderItem["state"] }) {
  return (
    <Icon name={STATES[state].icon} tone={state === "failed" ? "error" : null} label={STATES[state].words} />
  );
}
