import "./findings.css";
import { useState } from "preact/hooks";
import type { Finding, Link } from "../protocol";
import { classes } from "../shared/classes";
import { plural } from "../shared/format";
import { Icon } from "../shared/Icon";
import { Prose } from "../shared/Prose";
import { FindingCard } from "./FindingCard";
import type { Verdict } from "./verdict";

interface Props extends Verdict {
  /** Set where these are the findings of one lens alone. */
  lens: string | null;
  /** Whether a record or a lens's page is on show below, which then gets the room. */
  besideEvidence: boolean;
  go(link: Link): void;
}

/** Each finding with the consequences below it. One whose cause is not in the list stands by itself. */
function nested(findings: Finding[]): Finding[][] {
  const groups: Finding[][] = [];
  for (const finding of findings) {
    const above = groups.at(-1);
    if (above?.some(({ code }) => code === finding.follows)) above.push(finding);
    else groups.push([finding]);
  }
  return groups;
}

/** Errors and warnings, the first of them in full. Notes and what went unchecked wait behind folds. */
export function Findings({ findings, unchecked, status, alarming, lens, besideEvidence, go }: Props) {
  const [inFull, setInFull] = useState(false);
  const [problemsOpen, setProblemsOpen] = useState(true);
  const [notesOpen, setNotesOpen] = useState(false);
  const [uncheckedOpen, setUncheckedOpen] = useState(false);
  const groups = nested(findings);
  const notes = groups.filter(([cause]) => cause.severity === "note");
  const problems = groups.filter(([cause]) => cause.severity !== "note");
  const shown = [...(problemsOpen ? problems : []), ...(notesOpen ? notes : [])];
  const tally = (["error", "warning"] as const)
    .map((severity) => [severity, findings.filter((it) => it.severity === severity).length] as const)
    .filter(([, count]) => count > 0)
    .map(([severity, count]) => plural(count, severity));

  return (
    <section class={classes("obs-findings", besideEvidence && !inFull && "obs-brief")} aria-label="Findings">
      <div class="obs-findings-bar">
        {problems.length === 0 ? (
          <AllClear status={status} lens={lens} sound={unchecked.length === 0 && !alarming} />
        ) : (
          <Fold text={tally.join(", ")} open={problemsOpen} onToggle={setProblemsOpen} />
        )}
        {unchecked.length > 0 && (
          <Fold
            text={`${plural(unchecked.length, "thing")} not checked`}
            open={uncheckedOpen}
            onToggle={setUncheckedOpen}
          />
        )}
        {notes.length > 0 && (
          <Fold quiet text={plural(notes.length, "note")} open={notesOpen} onToggle={setNotesOpen} />
        )}
        {besideEvidence && shown.length > 0 && (
          <button type="button" class="obs-link obs-room" onClick={() => setInFull(!inFull)}>
            {inFull ? "Make room below" : "Show in full"}
          </button>
        )}
      </div>
      {(shown.length > 0 || uncheckedOpen) && (
        <ul>
          {(uncheckedOpen ? unchecked : []).map((reason) => (
            <li key={reason} class="obs-unchecked">
              Not checked: <Prose text={reason} />
            </li>
          ))}
          {shown.map(([cause, ...effects]) => (
            <FindingCard
              key={`${cause.code} ${cause.record} ${cause.title}`}
              finding={cause}
              effects={effects}
              openAtFirst={cause === problems[0]?.[0]}
              go={(link) => {
                setInFull(false);
                go(link);
              }}
            />
          ))}
        </ul>
      )}
    </section>
  );
}

interface FoldProps {
  text: string;
  open: boolean;
  quiet?: boolean;
  onToggle(open: boolean): void;
}

function Fold({ text, open, quiet, onToggle }: FoldProps) {
  return (
    <button type="button" aria-expanded={open} onClick={() => onToggle(!open)}>
      <Icon name={open ? "down" : "right"} />
      {quiet ? <span class="obs-muted">{text}</span> : <strong>{text}</strong>}
    </button>
  );
}

/** A run that ended badly, has a bad figure or was not fully checked gets no tick, even where no lens has anything to say. */
function AllClear({ status, lens, sound }: Pick<Props, "status" | "lens"> & { sound: boolean }) {
  const healthy = sound && (status === "ok" || status === "running");
  const ending = {
    ok: ".",
    running: " so far.",
    failed: ", but the session failed.",
    stopped: " up to when the kernel stopped.",
    interrupted: ", but the session was interrupted.",
  };
  return (
    <p>
      <Icon name={healthy ? "good" : "note"} tone={healthy ? "good" : "muted"} />
      No errors or warnings{lens && ` from the ${lens} lens`}
      {ending[status]}
    </p>
  );
}
