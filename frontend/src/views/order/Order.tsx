import "./order.css";
import { useId, useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import type { Arc, OrderItem, OrderView } from "../../protocol";
import { classes } from "../../shared/classes";
import { Checkbox, IconButton, SearchBox } from "../../shared/controls";
import { formatSeconds, plural } from "../../shared/format";
import { Highlight } from "../../shared/Highlight";
import { Icon } from "../../shared/Icon";
import { consume, stepInList } from "../../shared/keys";
import { Notice, Pending } from "../../shared/Notice";
import { Prose } from "../../shared/Prose";
import { useRows } from "../../shared/useRows";
import { useSurroundings } from "../context";
import { Arcs, GUTTER, ROW_HEIGHT } from "./Arcs";
import { type Board, Constraint } from "./Constraint";
import { isUnusual, sameArc, shifts } from "./constraints";
import { useTrial } from "./useTrial";

/** A pass by its name and by how many of that name come before it, which holds when the order changes. */
function identify(items: OrderItem[]): string[] {
  const seen = new Map<string, number>();
  return items.map(({ name }) => {
    seen.set(name, (seen.get(name) ?? 0) + 1);
    return `${name} ${seen.get(name)}`;
  });
}

export function Order({ view: recorded }: { view: OrderView }) {
  const { source } = useSurroundings();
  const { trial, arcs, toggle, reset } = useTrial(recorded);
  const { items, problem } = trial?.solved ?? recorded;
  const [query, setQuery] = useState("");
  const [changesOnly, setChangesOnly] = useState(false);
  const [picked, setPicked] = useState<string | null>(null);

  const ids = useMemo(() => identify(items), [items]);
  const moved = useMemo(() => (trial?.solved ? shifts(recorded.items, items) : []), [recorded, items]);
  const selected = picked === null ? -1 : ids.indexOf(picked);
  const unusual = arcs.filter(
    (arc) => isUnusual(arc) || recorded.arcs.some((old) => sameArc(old, arc) && isUnusual(old)),
  );
  const involved = new Set(unusual.flatMap((arc) => [arc.first, arc.then]));
  const shown = [...items.keys()].filter((index) => {
    const { name, state } = items[index];
    const idle = (state === "unchanged" || state === "inactive") && !involved.has(name);
    return index === selected || (!(changesOnly && idle) && name.toLowerCase().includes(query.toLowerCase()));
  });
  const board: Board = { items, toggle, pick: (name) => setPicked(`${name} 1`) };
  const changed = items.filter((item) => item.state === "changed").length;

  return (
    <>
      {problem && (
        <p class="obs-callout obs-tone-error" role="alert">
          <Icon name="error" tone="error" />
          <span>
            <Prose text={problem} />
          </span>
        </p>
      )}
      {trial?.solved && (
        <p class={classes("obs-callout", problem ? "obs-tone-muted" : "obs-tone-good")} role="status">
          <Icon name={problem ? "note" : "good"} tone={problem ? "muted" : "good"} />
          <span>
            This is the order that the solver gives with your switches:{" "}
            {plural(moved.filter(Boolean).length, "pass")} moved. Nothing was lowered again.
          </span>
        </p>
      )}
      {trial && (trial.waiting || trial.error) && <Pending source={source} error={trial.error} />}
      {unusual.length > 0 && (
        <ul class="obs-constraints" aria-label="Constraints that differ from the default">
          {unusual.map((arc) => (
            <Constraint key={`${arc.first} ${arc.then}`} arc={arc} board={board} />
          ))}
        </ul>
      )}
      <div class="obs-toolbar">
        <SearchBox label="Filter passes" value={query} onInput={setQuery} />
        <Checkbox label="Hide unchanged" checked={changesOnly} onChange={setChangesOnly} />
        <span class="obs-spacer" />
        {trial ? (
          <IconButton icon="reset" label="Reset to the recorded order" text="Reset" onClick={reset} />
        ) : (
          <span class="obs-muted">
            {changed} of {items.length} changed the graph
          </span>
        )}
      </div>
      <div class="obs-frame obs-order">
        <PassList
          {...{ items, shown, moved, arcs, selected, query }}
          onPick={(index) => setPicked(ids[index])}
        />
        {selected >= 0 && (
          <PassDetail item={items[selected]} arcs={arcs} board={board} onClose={() => setPicked(null)} />
        )}
      </div>
    </>
  );
}

interface ListProps {
  items: OrderItem[];
  shown: number[];
  moved: number[];
  arcs: Arc[];
  selected: number;
  query: string;
  onPick(index: number): void;
}

function PassList({ items, shown, moved, arcs, selected, query, onPick }: ListProps) {
  const { go } = useSurroundings();
  const scroller = useRef<HTMLDivElement>(null);
  const { indexes, above, below, reveal } = useRows(scroller, shown.length, ROW_HEIGHT);
  const current = shown.indexOf(selected);
  useLayoutEffect(() => reveal(current), [current]);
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
              <span class="obs-pass-summary">{item.summary}</span>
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
  const name = (
    { changed: "diff", unchanged: "dot", inactive: "minus", pending: "history", failed: "error" } as const
  )[state];
  return <Icon name={name} tone={state === "failed" ? "error" : null} label={state} />;
}

function PassDetail(props: { item: OrderItem; arcs: Arc[]; board: Board; onClose(): void }) {
  const { item, arcs, board, onClose } = props;
  const { go } = useSurroundings();
  const { name, link } = item;
  const own = [...arcs.filter((arc) => arc.then === name), ...arcs.filter((arc) => arc.first === name)];
  return (
    <aside class="obs-pass-detail" aria-label="Selected pass">
      <header>
        <strong>{name}</strong>
        <button type="button" aria-label="Close the pass" onClick={onClose}>
          <Icon name="close" />
        </button>
      </header>
      <p class="obs-muted">
        {[item.summary || item.state, formatSeconds(item.seconds)].filter(Boolean).join(" · ")}
      </p>
      {item.why && (
        <p>
          <Prose text={item.why} />
        </p>
      )}
      {link && (
        <IconButton icon="graph" label="Open this pass" text="Open this pass" onClick={() => go(link)} />
      )}
      {own.length > 0 && (
        <ul class="obs-constraints" aria-label="Its constraints">
          {own.map((arc) => (
            <Constraint key={`${arc.first} ${arc.then}`} arc={arc} about={name} board={board} />
          ))}
        </ul>
      )}
    </aside>
  );
}
