import type { ComponentChildren } from "preact";
import type { Finding, OverlayView } from "../../protocol";
import { formatCell } from "../../shared/format";
import { Icon } from "../../shared/Icon";
import { Prose } from "../../shared/Prose";
import { alterations, type Difference } from "../change/diff";
import { argumentsOf, delegateOf, type Node, referredTo } from "../model/graph";
import { shortSource, tensorText, titleOf } from "../model/words";
import { amount, folded } from "../paint/numbers";

interface Props {
  node: Node;
  findings: Finding[];
  overlays: OverlayView[];
  /** In a diff, with whether the node is of the earlier graph. */
  change: { difference: Difference; earlier: boolean } | null;
  onPick(node: Node): void;
}

type Row = [name: string, value: ComponentChildren];

const MOST_USERS = 12;

export function NodePanel({ node, findings, overlays, change, onPick }: Props) {
  const holder = delegateOf(node);
  const painted = overlays.flatMap(({ title, values, unit, fold }): Row[] => {
    const value = values[node.id];
    if (value === undefined) return [];
    const number = folded([value], fold);
    return [[title, number === null ? formatCell(value) : amount(number, unit)]];
  });
  const link = (other: Node) => <NodeLink node={other} onPick={onPick} />;
  const show = (value: unknown): ComponentChildren => {
    const input = referredTo(node, value);
    if (input) return link(input);
    if (Array.isArray(value) && value.some((item) => referredTo(node, item))) return value.map(show);
    return <span class="obs-graph-value">{typeof value === "string" ? value : spelled(value)}</span>;
  };
  const given = Object.entries(argumentsOf(node));
  const inputs = given.length
    ? given.map(([name, value]): Row => [name, show(value)])
    : node.inputs.map((input, at): Row => [`${at}`, link(input)]);

  return (
    <div class="obs-graph-about">
      {findings.map(({ severity, title }, at) => (
        <div key={at} class={`obs-graph-finding obs-tone-${severity === "note" ? "muted" : severity}`}>
          <Icon name={severity} tone={severity === "note" ? "muted" : severity} label={severity} />{" "}
          <Prose text={title} />
        </div>
      ))}
      {change && <Rows title="Change" rows={changeRows(node, change.difference, change.earlier)} />}
      <Rows
        rows={[
          ["Name", node.name],
          ["Operator", node.op],
          ["Result", tensorText(node, String)],
          ["Quantized", node.quant],
          ["Module", node.module && `${node.module}${node.moduleType ? ` (${node.moduleType})` : ""}`],
          ["Inside", holder && <NodeLink node={holder} about={node.body} onPick={onPick} />],
          ...painted,
          ["Id in an ETDump", node.handle || ""],
        ]}
      />
      <SourceLine node={node} />
      <Rows title="Arguments" rows={inputs} />
      {node.users.length > 0 && (
        <section>
          <h5>Read by</h5>
          {node.users.slice(0, MOST_USERS).map(link)}
          {node.users.length > MOST_USERS && (
            <p class="obs-muted">and {node.users.length - MOST_USERS} more</p>
          )}
        </section>
      )}
    </div>
  );
}

/** As Python would write it. */
function spelled(value: unknown): string {
  if (Array.isArray(value)) return `[${value.map(spelled).join(", ")}]`;
  if (typeof value === "boolean") return value ? "True" : "False";
  return value === null ? "None" : JSON.stringify(value);
}

function changeRows(node: Node, { twins, marks }: Difference, earlier: boolean): Row[] {
  const [twin, mark] = [twins.get(node), marks.get(node)];
  if (!twin || !mark) return [["This node", mark ?? "unchanged"]];
  const [old, now] = earlier ? [node, twin] : [twin, node];
  return alterations(old, now, twins).map(({ field, before, after }) => [
    field,
    <>
      <del>{before}</del> → <ins>{after}</ins>
    </>,
  ]);
}

export function SourceLine({ node }: { node: Node }) {
  if (!node.source) return null;
  return (
    <section class="obs-graph-source" aria-label="Source">
      <h5 title={node.source}>{shortSource(node.source)}</h5>
      {node.code && <pre>{node.code}</pre>}
    </section>
  );
}

function NodeLink({ node, about, onPick }: { node: Node; about?: string; onPick(node: Node): void }) {
  return (
    <button type="button" class="obs-graph-jump" title={node.name} onClick={() => onPick(node)}>
      <span class="obs-link">{titleOf(node)}</span>{" "}
      <span class="obs-muted">{about ?? [tensorText(node), node.quant].filter(Boolean).join(" · ")}</span>
    </button>
  );
}

function Rows({ title, rows }: { title?: string; rows: Row[] }) {
  const filled = rows.filter(([, value]) => value);
  if (filled.length === 0) return null;
  return (
    <section aria-label={title}>
      {title && <h5>{title}</h5>}
      <dl>
        {filled.map(([name, value], at) => (
          <div key={at}>
            <dt>{name}</dt>
            <dd>{value}</dd>
          </div>
        ))}
      </dl>
    </section>
  );
}
