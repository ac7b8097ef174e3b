import { useId, useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { classes } from "../shared/classes";
import { SearchBox } from "../shared/controls";
import { formatSeconds } from "../shared/format";
import { Highlight } from "../shared/Highlight";
import { Icon } from "../shared/Icon";
import { consume, stepInList } from "../shared/keys";
import { Notice } from "../shared/Notice";
import { useRows } from "../shared/useRows";
import { type Branch, filterBranches, listRows, pathTo, type Row } from "./branches";
import { StatusIcon, TroubleIcon } from "./StatusIcon";

const ROW_HEIGHT = 24;
const INDENT = 10;

interface Props {
  branches: Branch[];
  selected: number | null;
  onSelect(record: number): void;
}

/** The session's regions and records. The selection follows the arrow keys. */
export function Tree({ branches, selected, onSelect }: Props) {
  const [query, setQuery] = useState("");
  const [folds, setFolds] = useState(new Map<string, boolean>());
  const [cursor, setCursor] = useState<string | null>(null);
  const rows = useMemo(() => listRows(filterBranches(branches, query), folds), [branches, query, folds]);
  const scroller = useRef<HTMLDivElement>(null);
  const { indexes, above, below, reveal } = useRows(scroller, rows.length, ROW_HEIGHT);
  const current = rows.findIndex((row) => row.branch.id === cursor);
  const prefix = useId();

  const path = useMemo(() => pathTo(branches, selected).map((branch) => branch.id), [branches, selected]);
  const waysToSelected = () => path.slice(0, -1).map((id) => [id, true] as const);
  useLayoutEffect(() => {
    setFolds((old) => new Map([...old, ...waysToSelected()]));
    setCursor(path.at(-1) ?? null);
  }, [path.join()]);
  useLayoutEffect(() => reveal(current), [cursor, query]);

  const fold = (row: Row, open: boolean) => setFolds(new Map(folds).set(row.branch.id, open));
  const moveTo = (row: Row | undefined) => {
    if (!row) return;
    setCursor(row.branch.id);
    if (row.branch.record) onSelect(row.branch.record.id);
  };
  const filter = (text: string) => {
    setQuery(text);
    setFolds(new Map(waysToSelected()));
  };

  const onKeyDown = (event: KeyboardEvent) => {
    const row = rows[current];
    const step = stepInList(event.key, current, rows.length);
    if (step !== null) moveTo(rows[step]);
    else if (!row) return;
    else if (event.key === "ArrowRight") row.open ? moveTo(rows[current + 1]) : fold(row, true);
    else if (event.key === "ArrowLeft")
      row.open ? fold(row, false) : moveTo(rows.find((other) => other.branch.id === row.parent));
    else if (event.key === "Enter" || event.key === " ") fold(row, !row.open);
    else return;
    consume(event);
  };
  const enterFromFilter = (event: KeyboardEvent) => {
    if (event.key !== "ArrowDown" && event.key !== "Enter") return;
    consume(event);
    scroller.current?.focus();
    const text = query.trim().toLowerCase();
    moveTo(rows.find(({ branch }) => branch.record && branch.label.toLowerCase().includes(text)) ?? rows[0]);
  };

  return (
    <>
      <SearchBox label="Filter records" value={query} onInput={filter} onKeyDown={enterFromFilter} />
      {rows.length === 0 && <Notice>{query ? "No record matches." : "Nothing is recorded yet."}</Notice>}
      <div
        ref={scroller}
        class="obs-tree"
        role="tree"
        aria-label="Records"
        aria-activedescendant={current < 0 ? undefined : `${prefix}-${current}`}
        tabIndex={0}
        onKeyDown={onKeyDown}
      >
        <div role="presentation" style={{ padding: `${above}px 0 ${below}px` }}>
          {indexes.map((index) => {
            const row = rows[index];
            const { branch } = row;
            return (
              // biome-ignore lint/a11y/useKeyWithClickEvents lint/a11y/useFocusableInteractive: the tree holds the focus and takes the keys.
              <div
                key={branch.id}
                id={`${prefix}-${index}`}
                data-row={index}
                class={classes("obs-branch", `obs-branch-${branch.type}`, index === current && "obs-cursor")}
                style={{ paddingLeft: `${row.depth * INDENT + 2}px` }}
                title={[branch.label, branch.record?.summary].filter(Boolean).join(": ")}
                role="treeitem"
                aria-label={branch.label}
                aria-level={row.depth + 1}
                aria-posinset={row.position}
                aria-setsize={row.siblings}
                aria-expanded={branch.children.length > 0 ? row.open : undefined}
                aria-selected={branch.record?.id === selected}
                onClick={(event) => {
                  const onArrow = (event.target as Element).closest(".obs-twisty");
                  if (onArrow && branch.children.length > 0) return fold(row, !row.open);
                  // A first click on a record opens it; only the next one closes it.
                  fold(row, !row.open || (!!branch.record && branch.record.id !== selected));
                  moveTo(row);
                }}
              >
                <BranchLine row={row} query={query.trim()} />
              </div>
            );
          })}
        </div>
      </div>
    </>
  );
}

function BranchLine({ row: { branch, open }, query }: { row: Row; query: string }) {
  const { record, trouble } = branch;
  return (
    <>
      <span class="obs-twisty">{branch.children.length > 0 && <Icon name={open ? "down" : "right"} />}</span>
      {record &&
        (record.status === "ok" && trouble ? (
          <TroubleIcon trouble={trouble} />
        ) : (
          <StatusIcon status={record.status} />
        ))}
      <span class="obs-branch-name">
        <Highlight text={branch.label} query={query} />
      </span>
      {!record && !open && <TroubleIcon trouble={trouble} />}
      <span class="obs-branch-summary">
        <span>{record?.summary}</span>
      </span>
      <span class="obs-branch-time">{formatSeconds(branch.seconds)}</span>
    </>
  );
}
