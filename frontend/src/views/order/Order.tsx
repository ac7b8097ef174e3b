import "./order.css";
import { useMemo, useRef, useState } from "preact/hooks";
import type { Arc, OrderItem, OrderView } from "../../protocol";
import { classes, toneClass } from "../../shared/classes";
import { Checkbox, IconButton, SearchBox } from "../../shared/controls";
import { formatSeconds, plural } from "../../shared/format";
import { Icon, ToneIcon } from "../../shared/Icon";
import { Pending } from "../../shared/Notice";
import { Prose } from "../../shared/Prose";
import { useSurroundings } from "../context";
import { useLinkedLook } from "../useLinkedLook";
import { type Board, Constraint } from "./Constraint";
import { isUnusual, sameArc, shifts } from "./constraints";
import { PassList, STATES } from "./PassList";
import { type Trial, useTrial } from "./useTrial";

/** A pass by its name and by how many of that name come before it, which holds when the order changes. */
function identify(items: OrderItem[]): string[] {
  const seen = new Map<string, number>();
  return items.map(({ name }) => {
    seen.set(name, (seen.get(name) ?? 0) + 1);
    return `${name} ${seen.get(name)}`;
  });
}

export function Order({ view: recorded }: { view: OrderView }) {
  const { trial, arcs, toggle, reset } = useTrial(recorded);
  const { items, problem } = trial?.solved ?? recorded;
  const [query, setQuery] = useState("");
  const [changesOnly, setChangesOnly] = useState(false);
  const [picked, setPicked] = useState<string | null>(null);
  const scroller = useRef<HTMLDivElement>(null);
  useLinkedLook(
    scroller,
    { filter: query, changes: changesOnly ? "only" : "", pass: picked ?? "" },
    (saved) => {
      setQuery(saved.filter ?? "");
      setChangesOnly(!!saved.changes);
      setPicked(saved.pass ?? null);
    },
  );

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

  return (
    <>
      {unusual.length > 0 && (
        <ul class="obs-constraints" aria-label="Constraints that differ from the default">
          {unusual.map((arc) => (
            <Constraint key={`${arc.first} ${arc.then}`} arc={arc} board={board} />
          ))}
        </ul>
      )}
      <Verdict problem={problem} trial={trial} moved={moved.filter(Boolean).length} />
      <div class="obs-toolbar">
        <SearchBox label="Filter passes" value={query} onInput={setQuery} />
        <Checkbox label="Hide unchanged" checked={changesOnly} onChange={setChangesOnly} />
        <span class="obs-spacer" />
        {trial ? (
          <IconButton icon="reset" label="Reset to the recorded order" text="Reset" onClick={reset} />
        ) : (
          <span class="obs-muted">{tally(items)}</span>
        )}
      </div>
      <div class="obs-frame obs-order">
        <PassList
          {...{ scroller, items, shown, moved, arcs, selected, query }}
          onPick={(index) => setPicked(ids[index])}
        />
        {selected >= 0 && (
          <PassDetail item={items[selected]} arcs={arcs} board={board} onClose={() => setPicked(null)} />
        )}
      </div>
    </>
  );
}

function tally(items: OrderItem[]): string {
  const ran = items.filter(({ state }) => state !== "pending" && state !== "inactive");
  if (ran.length === 0) return "None of these ran";
  return `${ran.filter(({ state }) => state === "changed").length} of ${ran.length} changed the graph`;
}

/** What is wrong with the order on show, and whether it is the recorded one or the user's trial. */
function Verdict({ problem, trial, moved }: { problem: string; trial: Trial | null; moved: number }) {
  const { source } = useSurroundings();
  const tone = problem ? "error" : "good";
  const tried = `With your switches the solver moves ${plural(moved, "pass")}${problem ? "." : " and the order is valid."}`;
  return (
    <>
      {(problem || trial?.solved) && (
        <p class={classes("obs-callout", toneClass(tone))} role={problem ? "alert" : "status"}>
          <ToneIcon tone={tone} />
          <span>
            {trial?.solved && tried} <Prose text={problem} />
          </span>
        </p>
      )}
      {trial && (trial.waiting || trial.error) && <Pending source={source} error={trial.error} />}
    </>
  );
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
        {[item.summary || STATES[item.state].words, formatSeconds(item.seconds)].filter(Boolean).join(" · ")}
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
