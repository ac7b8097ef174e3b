import { useLayoutEffect, useMemo, useRef } from "preact/hooks";
import { consume, stepInList } from "../../shared/keys";
import { Notice } from "../../shared/Notice";
import { useRows } from "../../shared/useRows";
import { alterations, type Change, type Difference, SIGNS } from "../change/diff";
import { computes, type Node } from "../model/graph";
import { tensorText, titleOf } from "../model/words";

const ROW_HEIGHT = 24;

const nodeOf = (change: Change) => (change.after ?? change.before) as Node;

/** What came and went stands before what only reads it, and operators before weights and plumbing. */
export function byImportance({ changes, twins }: Difference): Change[] {
  const rank = ({ before, after }: Change) => {
    const rewired =
      before && after && alterations(before, after, twins).every(({ field }) => field === "reads");
    return rewired ? 2 : computes((after ?? before) as Node) ? 0 : 1;
  };
  const ranked = changes.map((change) => ({ change, rank: rank(change) }));
  return ranked.sort((a, b) => a.rank - b.rank).map(({ change }) => change);
}

interface Props {
  difference: Difference;
  selected: Node | null;
  onPick(node: Node): void;
}

export function Changes({ difference, selected, onPick }: Props) {
  const changes = useMemo(() => byImportance(difference), [difference]);
  const list = useRef<HTMLDivElement>(null);
  const rows = useRows(list, changes.length, ROW_HEIGHT);
  const current = selected
    ? changes.findIndex(({ before, after }) => before === selected || after === selected)
    : -1;
  useLayoutEffect(() => rows.reveal(current), [current]);
  if (changes.length === 0)
    return <Notice>No change. The two graphs compute the same, whatever their nodes are called.</Notice>;

  const onKeyDown = (event: KeyboardEvent) => {
    const next = stepInList(event.key, current, changes.length);
    if (next === null) return;
    consume(event);
    onPick(nodeOf(changes[next]));
  };
  return (
    <div
      ref={list}
      class="obs-graph-changes"
      role="listbox"
      aria-label="Changes"
      tabIndex={0}
      onKeyDown={onKeyDown}
    >
      <div style={{ height: `${rows.above}px` }} />
      {rows.indexes.map((index) => {
        const { mark, before, after } = changes[index];
        const node = nodeOf(changes[index]);
        const what =
          before && after
            ? alterations(before, after, difference.twins).map(
                (it) => `${it.field} ${it.before} → ${it.after}`,
              )
            : [tensorText(node)];
        const about = [node.role === "weight" ? "" : node.module, ...what].filter(Boolean).join(" · ");
        return (
          <button
            key={index}
            type="button"
            role="option"
            tabIndex={-1}
            data-row={index}
            data-mark={mark}
            aria-selected={index === current}
            title={`${mark} ${node.name}\n${about}`}
            onClick={() => onPick(node)}
          >
            <b class={`obs-graph-${mark}`}>{SIGNS[mark]}</b> {titleOf(node)}{" "}
            <span class="obs-muted">{about}</span>
          </button>
        );
      })}
      <div style={{ height: `${rows.below}px` }} />
    </div>
  );
}
