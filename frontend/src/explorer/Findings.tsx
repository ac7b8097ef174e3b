import { useState } from "preact/hooks";
import type { Finding, Link, Severity, Status } from "../protocol";
import { classes, toneClass } from "../shared/classes";
import { plural } from "../shared/format";
import { Icon } from "../shared/Icon";
import { Prose } from "../shared/Prose";

const toneOf = (severity: Severity) => (severity === "note" ? "muted" : severity);

function linkOf({ link, record }: Finding): Link | null {
  return link ?? (record === null ? null : { record, node: null, method: null });
}

interface Props {
  findings: Finding[];
  status: Status;
  /** Set where these are the findings of one lens alone. */
  lens: string | null;
  go(link: Link): void;
}

/** Errors and warnings, the first of them in full. Notes wait behind a fold. */
export function Findings({ findings, status, lens, go }: Props) {
  const [folded, setFolded] = useState(false);
  const [notesOpen, setNotesOpen] = useState(false);
  const notes = findings.filter((finding) => finding.severity === "note");
  const problems = findings.filter((finding) => finding.severity !== "note");
  const shown = [...(folded ? [] : problems), ...(notesOpen ? notes : [])];
  const counts = (["error", "warning"] as const)
    .map(
      (severity) => [severity, problems.filter((finding) => finding.severity === severity).length] as const,
    )
    .filter(([, count]) => count > 0);

  return (
    <section class="obs-findings" aria-label="Findings">
      <div class="obs-findings-bar">
        {problems.length === 0 ? (
          <AllClear status={status} lens={lens} />
        ) : (
          <button type="button" aria-expanded={!folded} onClick={() => setFolded(!folded)}>
            <Icon name={folded ? "right" : "down"} />
            <strong>{counts.map(([severity, count]) => plural(count, severity)).join(", ")}</strong>
          </button>
        )}
        {notes.length > 0 && (
          <button
            type="button"
            class="obs-muted"
            aria-expanded={notesOpen}
            onClick={() => setNotesOpen(!notesOpen)}
          >
            <Icon name={notesOpen ? "down" : "right"} />
            {plural(notes.length, "note")}
          </button>
        )}
      </div>
      {shown.length > 0 && (
        <ul>
          {shown.map((finding) => (
            <FindingCard
              key={`${finding.code} ${finding.record} ${finding.title}`}
              finding={finding}
              first={finding === problems[0]}
              go={go}
            />
          ))}
        </ul>
      )}
    </section>
  );
}

/** A run that ended badly gets no tick, even where no lens has anything to say. */
function AllClear({ status, lens }: Pick<Props, "status" | "lens">) {
  const healthy = status === "ok" || status === "running";
  const ending = {
    ok: ".",
    running: " so far.",
    failed: ", but the session failed.",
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

function FindingCard({ finding, first, go }: { finding: Finding; first: boolean; go: Props["go"] }) {
  const [chosen, setChosen] = useState<boolean | null>(null);
  const open = chosen ?? first;
  const link = linkOf(finding);
  const tone = toneOf(finding.severity);
  const follow = () => {
    setChosen(link ? true : !open);
    if (link) go(link);
  };
  return (
    <li class={classes("obs-finding", toneClass(tone))} data-code={finding.code}>
      <Icon name={finding.severity} tone={tone} label={finding.severity} />
      <div>
        <button
          type="button"
          class="obs-finding-title"
          title={link ? "Go to where this happened" : undefined}
          onClick={follow}
        >
          <Prose text={finding.title} />
        </button>
        <Where finding={finding} open={open} />
        {open && finding.detail && (
          <p>
            <Prose text={finding.detail} />
          </p>
        )}
        {open && finding.fix && (
          <p>
            <strong class="obs-fix">Fix</strong> <Prose text={finding.fix} />
          </p>
        )}
      </div>
      <button type="button" aria-label="Explanation" aria-expanded={open} onClick={() => setChosen(!open)}>
        <Icon name={open ? "up" : "down"} />
      </button>
    </li>
  );
}

function Where({ finding: { where, stage, code }, open }: { finding: Finding; open: boolean }) {
  const line = where.line === null ? "" : `:${where.line}`;
  const places = [
    ["module", where.module],
    ["op", where.op],
    ["pass", where.pass],
    ["at", where.file && `${where.file.split(/[\\/]/).at(-1)}${line}`, `${where.file}${line}`],
  ];
  return (
    <div class="obs-where">
      {places.map(
        ([name, value, full]) =>
          value && (
            <span key={name} title={full ?? undefined}>
              {name} <code>{value}</code>
            </span>
          ),
      )}
      {open && <span>{[stage, code].filter(Boolean).join(" · ")}</span>}
    </div>
  );
}
