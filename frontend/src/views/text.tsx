import { Fragment } from "preact";
import type { FactsView } from "../protocol";
import { CopyButton } from "../shared/controls";
import { formatCell } from "../shared/format";
import { Prose } from "../shared/Prose";

export function Facts({ view }: { view: FactsView }) {
  return (
    <dl class="obs-facts">
      {view.items.map(([name, value], index) => (
        <Fragment key={index}>
          <dt>{name}</dt>
          <dd>{value === null ? <span class="obs-muted">–</span> : <Prose text={formatCell(value)} />}</dd>
        </Fragment>
      ))}
    </dl>
  );
}

export function Code({ text }: { text: string }) {
  return (
    <div class="obs-frame obs-code">
      <pre>{text}</pre>
      <CopyButton icon="copy" label="Copy" content={() => text} />
    </div>
  );
}
