import { type ComponentChildren, Fragment } from "preact";
import { useRef, useState } from "preact/hooks";
import type { Block, Finding, Link } from "../protocol";
import { classes, toneClass } from "../shared/classes";
import { CopyButton } from "../shared/controls";
import { plural } from "../shared/format";
import { Icon } from "../shared/Icon";
import { Prose } from "../shared/Prose";
import { Code } from "../views/text";

interface Props {
  finding: Finding;
  /** Its consequences. Null for a finding that is one itself. */
  effects: Finding[] | null;
  openAtFirst: boolean;
  go(link: Link): void;
}

export function FindingCard({ finding, effects, openAtFirst, go }: Props) {
  const [chosen, setChosen] = useState<boolean | null>(null);
  const open = chosen ?? openAtFirst;
  const { link } = finding;
  const tone = finding.severity === "note" ? "muted" : finding.severity;
  const card = useRef<HTMLLIElement>(null);
  const follow = () => {
    setChosen(link ? true : !open);
    if (!link) return;
    go(link);
    // The list shrinks to make room for the evidence, and this card must be the part that stays in sight.
    requestAnimationFrame(() => {
      const list = card.current?.closest(".obs-findings > ul");
      list?.scrollBy(0, (card.current?.getBoundingClientRect().top ?? 0) - list.getBoundingClientRect().top);
    });
  };
  return (
    <li ref={card} class={classes("obs-finding", toneClass(tone))} data-code={finding.code}>
      <Icon name={finding.severity} tone={tone} label={finding.severity} />
      <div>
        <button
          type="button"
          class="obs-finding-title"
          title={link ? "Go to the evidence" : undefined}
          onClick={follow}
        >
          {!effects && <span class="obs-muted">As a result: </span>}
          <Prose text={finding.title} />
        </button>
        {(open || effects) && <Where finding={finding} open={open} go={go} />}
        {finding.cause && (
          <p>
            That is a result of this {finding.cause.severity}: <Prose text={finding.cause.title} />
          </p>
        )}
        {open && <Explanation finding={finding} />}
      </div>
      <CopyButton
        icon="copy"
        label="Copy with the evidence, as Markdown"
        text=""
        content={() => finding.markdown}
      />
      <button type="button" aria-label="Explanation" aria-expanded={open} onClick={() => setChosen(!open)}>
        <Icon name={open ? "up" : "down"} />
      </button>
      {!!effects?.length && (
        <ul aria-label="Consequences">
          {effects.map((effect) => (
            <FindingCard key={effect.title} finding={effect} effects={null} openAtFirst={false} go={go} />
          ))}
        </ul>
      )}
    </li>
  );
}

function Explanation({ finding: { detail, fix, proof, tried } }: { finding: Finding }) {
  const label = (
    <strong class={classes("obs-fix", proof?.label === "proved" && "obs-proved")}>
      Fix ({proof?.label ?? "untried"}){" "}
    </strong>
  );
  return (
    <>
      <Blocks blocks={detail} />
      {fix.length > 0 && <Blocks blocks={fix} lead={label} />}
      {proof && <Proof proof={proof} />}
      {tried.length > 0 && (
        <details>
          <summary>Also tried: {plural(tried.length, "other change")}</summary>
          {tried.map(({ change, outcome }) => (
            <p key={change}>
              <Prose text={`${change}: ${outcome}`} />
            </p>
          ))}
        </details>
      )}
    </>
  );
}

function Proof({ proof }: { proof: NonNullable<Finding["proof"]> }) {
  const rows = proof.figures.length ? proof.figures : [{ ...proof, name: "Outcome" }];
  const remarks = [
    ["Price", proof.price],
    [proof.label === "proved" ? "Proof" : "Not proved", proof.scope],
  ].filter(([, text]) => text);
  return (
    <>
      <div class="obs-proof">
        {rows.map(({ name, before, after }) => (
          <Fragment key={name}>
            <span class="obs-muted">{name}</span>
            <span class="obs-before">
              <Prose text={before} />
            </span>
            <span class="obs-muted">→</span>
            <strong>
              <Prose text={after} />
            </strong>
          </Fragment>
        ))}
      </div>
      {remarks.map(([heading, text]) => (
        <p key={heading}>
          <span class="obs-muted">{heading}:</span> <Prose text={text} />
        </p>
      ))}
    </>
  );
}

function Blocks({ blocks, lead }: { blocks: Block[]; lead?: ComponentChildren }) {
  return (
    <>
      {lead && blocks[0].language !== null && <p>{lead}</p>}
      {blocks.map(({ text, language }, index) =>
        language === null ? (
          <p key={index}>
            {index === 0 && lead}
            <Prose text={text} />
          </p>
        ) : (
          <Code key={index} text={text} />
        ),
      )}
    </>
  );
}

function Where({ finding, open, go }: Pick<Props, "finding" | "go"> & { open: boolean }) {
  const { where, stage, code, link, place } = finding;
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
      {place?.node && !link?.node && (
        <button type="button" class="obs-link" onClick={() => go(place)}>
          Show in the graph
        </button>
      )}
      {open && <span>{[stage, code].filter(Boolean).join(" · ")}</span>}
    </div>
  );
}
