import "./log.css";
import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import type { LogView, Tone } from "../../protocol";
import { classes, toneClass } from "../../shared/classes";
import { IconButton, SearchBox } from "../../shared/controls";
import { download } from "../../shared/files";
import { partOf, plural } from "../../shared/format";
import { Highlight } from "../../shared/Highlight";
import { consume } from "../../shared/keys";
import { Notice } from "../../shared/Notice";
import { useRows } from "../../shared/useRows";
import { useLinkedLook } from "../useLinkedLook";
import { linesAtLevels, positionsWhere, splitLines } from "./lines";

const LINE_HEIGHT = 18;
const TOOLS_FROM = 4;
const TONES: Record<string, Tone> = { E: "error", W: "warning", D: "muted" };
const LEVEL_CHOICES = [
  ["", "All levels"],
  ["EWI", "No debug"],
  ["EW", "Problems"],
  ["E", "Errors only"],
];

/** It opens at the first error. The arrows step through matches, or through errors while nothing is sought. */
export function Log({ view }: { view: LogView }) {
  const [query, setQuery] = useState("");
  const [wanted, setWanted] = useState("");
  const [step, setStep] = useState(0);
  const { text, levels } = view;
  const lines = useMemo(() => splitLines(text), [text]);
  const searching = query !== "";
  const lowered = useMemo(
    () => (searching ? lines.map((line) => line.toLowerCase()) : []),
    [lines, searching],
  );
  const shown = useMemo(() => linesAtLevels(lines.length, levels, wanted || null), [lines, levels, wanted]);
  const stops = useMemo(() => {
    const sought = query.toLowerCase();
    return positionsWhere(shown, (line) =>
      searching ? lowered[line].includes(sought) : levels[line] === "E",
    );
  }, [shown, lowered, query]);
  const stop = stops.length > 0 ? ((step % stops.length) + stops.length) % stops.length : -1;

  const scroller = useRef<HTMLDivElement>(null);
  const { indexes, above, below, windowed, reveal } = useRows(scroller, shown.length, LINE_HEIGHT);
  useLayoutEffect(() => reveal(stops[stop] ?? -1), [step, query, wanted]);
  const currentIsDrawn = indexes.includes(stops[stop]);
  useLayoutEffect(() => revealMark(scroller.current), [step, query, currentIsDrawn]);
  useLinkedLook(scroller, { search: query, levels: wanted, step: step ? String(step) : "" }, (saved) => {
    setQuery(saved.search ?? "");
    setWanted(saved.levels ?? "");
    setStep(Math.trunc(Number(saved.step)) || 0);
  });

  const restart = (set: (value: string) => void) => (value: string) => {
    set(value);
    setStep(0);
  };
  const onKeyDown = (event: KeyboardEvent) => {
    if (event.key !== "Enter") return;
    consume(event);
    setStep(step + (event.shiftKey ? -1 : 1));
  };
  const noun = searching ? "match" : "error";
  const found = searching ? plural(stops.length, noun, "matches") : plural(stops.length, noun);

  if (lines.length === 0) return <p class="obs-muted">Nothing was written.</p>;
  return (
    <>
      {lines.length >= TOOLS_FROM && (
        <div class="obs-toolbar">
          <SearchBox label="Search the log" value={query} onInput={restart(setQuery)} onKeyDown={onKeyDown} />
          {stop >= 0 && <IconButton icon="up" label={`Previous ${noun}`} onClick={() => setStep(step - 1)} />}
          {stop >= 0 && <IconButton icon="down" label={`Next ${noun}`} onClick={() => setStep(step + 1)} />}
          <span class="obs-count" role="status">
            {stop >= 0 ? partOf(stop + 1, found) : searching ? found : plural(shown.length, "line")}
          </span>
          {levels && (
            <select
              class="obs-input"
              aria-label="Level"
              value={wanted}
              onChange={(event) => restart(setWanted)(event.currentTarget.value)}
            >
              {LEVEL_CHOICES.map(([letters, name]) => (
                <option key={letters} value={letters}>
                  {name}
                </option>
              ))}
            </select>
          )}
          <IconButton
            icon="download"
            label="Download the log"
            onClick={() => download(`${view.title || "log"}.txt`, "text/plain", `${lines.join("\n")}\n`)}
          />
        </div>
      )}
      <div
        ref={scroller}
        class={classes("obs-frame obs-log", windowed && "obs-windowed")}
        style={{ "--obs-digits": `${String(lines.length).length}ch` }}
      >
        <div style={{ padding: `${above}px 0 ${below}px` }}>
          {indexes.map((index) => {
            const line = shown[index];
            return (
              <div
                key={line}
                data-row={index}
                data-line={line + 1}
                class={classes("obs-line", toneClass(TONES[levels[line]]))}
                aria-current={index === stops[stop]}
              >
                <span>
                  <Highlight text={lines[line]} query={query} />
                </span>
              </div>
            );
          })}
        </div>
        {shown.length === 0 && <Notice>No line has this level.</Notice>}
      </div>
    </>
  );
}

/** Scrolls sideways to a match that lies far along its line. */
function revealMark(scroller: HTMLElement | null): void {
  const mark = scroller?.querySelector('[aria-current="true"] mark')?.getBoundingClientRect();
  if (!scroller || !mark) return;
  const box = scroller.getBoundingClientRect();
  if (mark.left < box.left || mark.right > box.right)
    scroller.scrollLeft += mark.left - box.left - box.width / 2;
}
