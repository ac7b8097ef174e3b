import "./table.css";
import { useMemo, useRef, useState } from "preact/hooks";
import type { Cell, TableView } from "../../protocol";
import { classes, toneClass } from "../../shared/classes";
import { IconButton, SearchBox } from "../../shared/controls";
import { download } from "../../shared/files";
import { formatCell, formatNumber, isAlarming, partOf, plural, toNumber } from "../../shared/format";
import { Icon, ToneIcon } from "../../shared/Icon";
import { Notice } from "../../shared/Notice";
import { Prose } from "../../shared/Prose";
import { useRows } from "../../shared/useRows";
import { isSelected, useSurroundings } from "../context";
import { useLinkedLook } from "../useLinkedLook";
import { type Column, measureColumns, type Sorting, searchTexts, sortRows, toCsv } from "./rows";
import { type Branch, firstFolded, growTree, treeOrder, withAncestors } from "./tree";

const ROW_HEIGHT = 26;
const FILTER_FROM = 8;
/** Text longer than this many characters may wrap. */
const LONG_TEXT = 28;
const WIDEST = 44;

export function Table({ view }: { view: TableView }) {
  const { selection, go } = useSurroundings();
  const [query, setQuery] = useState("");
  const [sorting, setSorting] = useState<Sorting | null>(null);
  const columns = useMemo(() => measureColumns(view.columns, view.rows), [view]);
  const sorted = useMemo(() => sortRows(view.rows, sorting), [view, sorting]);
  const filtering = query.trim() !== "";
  const texts = useMemo(() => (filtering ? searchTexts(view.rows) : []), [view, filtering]);
  const tree = useMemo(() => (view.depths.length > 0 ? growTree(view.depths, view.rows) : null), [view]);
  // By path, so that what the user has folded outlasts an update of the view.
  const [chosenFolds, setFolds] = useState<Set<string> | null>(null);
  const folds = useMemo(
    () => chosenFolds ?? (tree ? firstFolded(tree) : new Set<string>()),
    [chosenFolds, tree],
  );
  const matching = useMemo(() => {
    const words = query.toLowerCase().split(/\s+/).filter(Boolean);
    return sorted.filter((row) => words.every((word) => texts[row].includes(word)));
  }, [sorted, texts, query]);
  const shown = useMemo(() => {
    if (!tree) return matching;
    const kept = withAncestors(tree, matching);
    return treeOrder(tree, sorted, filtering ? new Set() : folds).filter((row) => kept.has(row));
  }, [tree, matching, sorted, filtering, folds]);
  const fold = (path: string) => {
    const next = new Set(folds);
    if (!next.delete(path)) next.add(path);
    setFolds(next);
  };
  const groups = tree?.filter((branch) => branch.isGroup).map((branch) => branch.path) ?? [];

  const scroller = useRef<HTMLDivElement>(null);
  const { indexes, above, below, windowed } = useRows(scroller, shown.length, ROW_HEIGHT);
  useLinkedLook(
    scroller,
    {
      filter: query,
      sort: sorting ? String(sorting.column) : "",
      descending: sorting?.descending ? "yes" : "",
      folds: chosenFolds ? groups.map((path) => Number(chosenFolds.has(path))).join("") : "",
    },
    (saved) => {
      setQuery(saved.filter ?? "");
      setSorting(saved.sort ? { column: Number(saved.sort), descending: !!saved.descending } : null);
      setFolds(saved.folds ? new Set(groups.filter((_, at) => saved.folds?.[at] === "1")) : null);
    },
  );
  const barred = view.columns.map((name) => view.bars.includes(name));

  // Numbers start with the largest. A third click brings back the recorded order.
  const sortBy = (column: number) => {
    const first = columns[column].numeric;
    if (sorting?.column !== column) setSorting({ column, descending: first });
    else setSorting(sorting.descending === first ? { column, descending: !first } : null);
    scroller.current?.scrollTo({ top: 0 });
  };
  const save = () =>
    download(
      `${view.title || "table"}.csv`,
      "text/csv",
      // A tree's sums are left out and its folded rows put in, so that a column adds up.
      toCsv([view.columns, ...matching.filter((row) => !tree?.[row].isGroup).map((row) => view.rows[row])]),
    );
  // Rows come and go as a long table scrolls, so they cannot be left to set the widths.
  const widthOf = (index: number) =>
    Math.min(WIDEST, Math.max(columns[index].length + (barred[index] ? 8 : 0), view.columns[index].length)) +
    3;
  // The first column stays, as it carries each row's link and tone.
  const isLeftOut = (index: number) => index > 0 && columns[index].blank;
  const total = plural(view.rows.length, "row");

  return (
    <>
      {view.rows.length >= FILTER_FROM && (
        <div class="obs-toolbar">
          <SearchBox label="Filter rows" value={query} onInput={setQuery} />
          <span class="obs-count" role="status">
            {filtering ? partOf(matching.length, total) : total}
          </span>
          {groups.length > 0 && (
            <>
              <IconButton
                icon="plus"
                label="Unfold all"
                disabled={filtering}
                onClick={() => setFolds(new Set())}
              />
              <IconButton
                icon="minus"
                label="Fold all"
                disabled={filtering}
                onClick={() => setFolds(new Set(groups))}
              />
            </>
          )}
          <IconButton icon="download" label="Download as CSV" text="CSV" onClick={save} />
        </div>
      )}
      {view.rows.length > 0 && view.rows.length < FILTER_FROM && (
        <div class="obs-corner">
          <IconButton icon="download" label="Download as CSV" onClick={save} />
        </div>
      )}
      <div
        ref={scroller}
        class={classes("obs-frame obs-table", windowed && "obs-windowed", tree && "obs-tree-table")}
      >
        <table aria-rowcount={shown.length + 1}>
          <thead>
            <tr>
              {view.columns.map((name, index) => {
                if (isLeftOut(index)) return null;
                const direction =
                  sorting?.column === index && (sorting.descending ? "descending" : "ascending");
                return (
                  <th
                    key={index}
                    scope="col"
                    class={classes(columns[index].numeric && "obs-number")}
                    style={{ width: windowed ? `${widthOf(index)}ch` : "" }}
                    aria-sort={direction || undefined}
                  >
                    <button type="button" onClick={() => sortBy(index)}>
                      {name}
                      {direction && <Icon name={direction === "descending" ? "down" : "up"} />}
                    </button>
                  </th>
                );
              })}
            </tr>
          </thead>
          <tbody>
            {above > 0 && <tr style={{ height: `${above}px` }} />}
            {indexes.map((index) => {
              const row = shown[index];
              const link = view.links[row];
              const branch = tree?.[row];
              return (
                <tr
                  key={row}
                  data-row={index}
                  class={classes(
                    toneClass(view.tones[row]),
                    link && "obs-linked",
                    branch?.isGroup && "obs-sum",
                  )}
                  aria-rowindex={index + 2}
                  aria-current={isSelected(link, selection)}
                  onClick={link ? () => go(link) : undefined}
                >
                  {columns.map((column, position) => {
                    if (isLeftOut(position)) return null;
                    const cell = branch && position === 0 ? branch.name : view.rows[row][position];
                    const content = <Content cell={cell} column={column} barred={barred[position]} />;
                    return (
                      <td
                        key={position}
                        class={classes(
                          column.numeric && "obs-number",
                          column.length > LONG_TEXT && "obs-long",
                        )}
                        title={
                          windowed || tree || typeof cell === "number"
                            ? String(view.rows[row][position] ?? "")
                            : undefined
                        }
                      >
                        {position === 0 && branch && (
                          <Twisty
                            branch={branch}
                            open={filtering || !folds.has(branch.path)}
                            onClick={() => fold(branch.path)}
                          />
                        )}
                        {position === 0 && <ToneIcon tone={view.tones[row]} />}
                        {position === 0 && link ? (
                          <button type="button" class="obs-link">
                            {content}
                          </button>
                        ) : (
                          content
                        )}
                      </td>
                    );
                  })}
                </tr>
              );
            })}
            {below > 0 && <tr style={{ height: `${below}px` }} />}
          </tbody>
        </table>
        {shown.length === 0 && <Notice>{filtering ? "No row matches." : "None."}</Notice>}
      </div>
    </>
  );
}

/** A row's indent in a tree, with the button that folds it if it has rows under it. */
function Twisty({ branch, open, onClick }: { branch: Branch; open: boolean; onClick(): void }) {
  return (
    <span class="obs-table-twisty" style={{ "--obs-depth": branch.depth }}>
      {branch.isGroup && (
        <button
          type="button"
          aria-label={`${open ? "Fold" : "Unfold"} ${branch.path}`}
          aria-expanded={open}
          onClick={(event) => {
            event.stopPropagation(); // A click on the rest of the row follows its link.
            onClick();
          }}
        >
          <Icon name={open ? "down" : "right"} />
        </button>
      )}
    </span>
  );
}

function Content({ cell, column, barred }: { cell: Cell; column: Column; barred: boolean }) {
  const number = toNumber(cell);
  if (number === null) return <Prose text={formatCell(cell)} />;
  const share = Number.isFinite(number) && column.peak > 0 ? Math.abs(number) / column.peak : 0;
  return (
    <>
      <span class={classes(isAlarming(number) && "obs-alarming")}>{formatNumber(number)}</span>
      {barred && <span class="obs-bar" style={{ "--obs-share": `${100 * share}%` }} />}
    </>
  );
}
