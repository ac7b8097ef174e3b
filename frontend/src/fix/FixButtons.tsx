import "./fix.css";
import { useRef, useState } from "preact/hooks";
import { CopyButton } from "../shared/controls";
import { cellOf, holds, type Notebook, type NotebookCell, type Rerun, selectOnly } from "./notebook";

interface Props {
  reruns: Rerun[];
  /** Gives null in a front end whose cells cannot be reached, where the user can only copy. */
  findNotebook(): Notebook | null;
  canEdit: boolean;
}

const isCorrected = ({ before, after }: Rerun) => before !== after;

/** Why the cell must be left alone, if it must. A correction never overwrites what the user has typed since. */
function obstacle(rerun: Rerun, cell: NotebookCell | undefined): string {
  if (!cell && rerun.id === null) return `${rerun.name} has been edited since it ran, or deleted.`;
  if (!cell) return `${rerun.name} is no longer in this notebook.`;
  const isKnown = holds(cell, rerun.before) || holds(cell, rerun.after);
  return isCorrected(rerun) && !isKnown ? `${rerun.name} has been edited since it ran.` : "";
}

/** Names the cells that must run again, and corrects and runs them. It does nothing without a click. */
export function FixButtons({ reruns, findNotebook, canEdit }: Props) {
  const [trouble, setTrouble] = useState("");
  const [isApplied, setApplied] = useState(false);
  const hasRun = useRef(false);
  const corrected = reruns.filter(isCorrected);

  /** Changes all of the cells or none. Returns them, or null if it changed none. */
  const write = (side: "before" | "after") => {
    const notebook = findNotebook();
    const cells = reruns.map((rerun) => (notebook ? cellOf(notebook, rerun) : undefined));
    const obstacles = reruns.map((rerun, at) => obstacle(rerun, cells[at])).filter(Boolean);
    setTrouble(obstacles.length ? `${obstacles.join(" ")} Nothing was changed.` : "");
    if (!notebook || obstacles.length) return null;
    const found = cells as NotebookCell[];
    reruns.forEach((rerun, at) => {
      if (isCorrected(rerun) && !holds(found[at], rerun[side]))
        found[at].model.sharedModel.setSource(rerun[side]);
    });
    setApplied(side === "after");
    hasRun.current = false;
    return { notebook, cells: found };
  };
  // The click goes on to JupyterLab, which runs the command that the button names, unless it is stopped here.
  const correctAndRun = (event: MouseEvent) => {
    const written = event.detail > 1 || hasRun.current ? null : write("after");
    if (!written) return event.stopPropagation();
    hasRun.current = true;
    selectOnly(written.notebook, written.cells);
  };
  const goTo = (rerun: Rerun) => {
    const notebook = findNotebook();
    const cell = notebook && cellOf(notebook, rerun);
    if (!notebook || !cell) return setTrouble(obstacle(rerun, undefined));
    selectOnly(notebook, [cell]);
    notebook.scrollToCell(cell);
  };

  const them = reruns.length === 1 ? "it" : `all ${reruns.length}`;
  const what = corrected.length === 1 ? "the cell" : `${corrected.length} cells`;
  return (
    <div class="observatory obs-fix-buttons">
      <p>
        To take effect, this must run again:{" "}
        {reruns.map((rerun, at) => (
          <span key={rerun.name}>
            {at > 0 && ", then "}
            <button type="button" class="obs-link" disabled={!canEdit} onClick={() => goTo(rerun)}>
              {rerun.name}
            </button>
            {isCorrected(rerun) && <span class="obs-muted"> (corrected)</span>}
          </span>
        ))}
      </p>
      <div>
        {canEdit && (
          <>
            <button
              type="button"
              class="obs-button obs-primary"
              data-commandlinker-command="notebook:run-cell"
              onClick={correctAndRun}
            >
              {isApplied ? `Run ${them}` : `Correct ${what} and run ${them}`}
            </button>
            <button
              type="button"
              class="obs-button"
              onClick={(event) => event.detail > 1 || write(isApplied ? "before" : "after")}
            >
              {isApplied ? "Undo the correction" : `Only correct ${what}`}
            </button>
          </>
        )}
        {corrected.map(({ name, after }) => (
          <CopyButton key={name} icon="copy" label={`Copy the corrected ${name}`} content={() => after} />
        ))}
      </div>
      {canEdit && (
        <p class={trouble ? "" : "obs-muted"} role="status">
          {trouble || "Undo in a corrected cell, as with Ctrl+Z, brings your text back."}
        </p>
      )}
    </div>
  );
}
