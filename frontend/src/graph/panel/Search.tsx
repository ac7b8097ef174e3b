import { useLayoutEffect, useRef } from "preact/hooks";
import { SearchBox } from "../../shared/controls";
import { plural } from "../../shared/format";
import { consume } from "../../shared/keys";
import { useRows } from "../../shared/useRows";
import type { Node } from "../model/graph";
import { tensorText, titleOf } from "../model/words";

const ROW_HEIGHT = 24;

interface Props {
  query: string;
  matches: Node[];
  selected: Node | null;
  onQuery(query: string): void;
  onPick(node: Node): void;
}

/** Enter and the arrow keys step through the matches. Their list shows while the box has the focus. */
export function Search({ query, matches, selected, onQuery, onPick }: Props) {
  const list = useRef<HTMLDivElement>(null);
  const rows = useRows(list, matches.length, ROW_HEIGHT);
  const current = selected ? matches.indexOf(selected) : -1;
  useLayoutEffect(() => rows.reveal(current), [current]);

  const onKeyDown = (event: KeyboardEvent) => {
    const step = { Enter: event.shiftKey ? -1 : 1, ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!step || matches.length === 0) return;
    consume(event);
    onPick(matches.at(current < 0 && step < 0 ? -1 : (current + step) % matches.length) as Node);
  };
  return (
    <div class="obs-graph-search">
      <SearchBox label="Find a node" value={query} onInput={onQuery} onKeyDown={onKeyDown} />
      <div class="obs-graph-matches">
        <p class="obs-muted" role="status">
          {current >= 0 && `${current + 1} of `}
          {query.trim()
            ? plural(matches.length, "match", "matches")
            : "By name, op, module, dtype or shape, as in: conv layer2 1x128"}
        </p>
        <div ref={list} class="obs-graph-changes" role="listbox" aria-label="Matches" onMouseDown={consume}>
          <div style={{ height: `${rows.above}px` }} />
          {rows.indexes.map((index) => (
            <button
              key={index}
              type="button"
              role="option"
              tabIndex={-1}
              data-row={index}
              aria-selected={index === current}
              title={matches[index].id}
              onClick={() => {
                onPick(matches[index]);
                list.current
                  ?.closest(".obs-graph")
                  ?.querySelector<SVGElement>("[role=application]")
                  ?.focus({ preventScroll: true });
              }}
            >
              {titleOf(matches[index])}{" "}
              <span class="obs-muted">
                {[matches[index].module, tensorText(matches[index])].filter(Boolean).join(" · ")}
              </span>
            </button>
          ))}
          <div style={{ height: `${rows.below}px` }} />
        </div>
      </div>
    </div>
  );
}
