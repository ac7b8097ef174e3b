import { useLayoutEffect, useMemo, useRef } from "preact/hooks";
import { GraphPanel } from "../graph";
import { methodsOf } from "../graph/change/records";
import type { RecordEntry, Selection, SessionOutline, Source } from "../protocol";
import { Boundary } from "../shared/Boundary";
import { IconButton } from "../shared/controls";
import { formatSeconds } from "../shared/format";
import { Pending } from "../shared/Notice";
import { useRequest } from "../shared/useRequest";
import { useLook } from "../sources/look";
import { ViewList } from "../views/ViewList";
import type { Branch } from "./branches";
import { StatusIcon } from "./StatusIcon";
import { Tabs } from "./Tabs";
import { usePlace } from "./usePlace";

const TABS = ["graph", "details"] as const;
type Tab = (typeof TABS)[number];

interface Props {
  source: Source;
  sessions: SessionOutline[];
  session: SessionOutline;
  id: number;
  /** The branches down to the record. Empty where it lies in a gap of the tree. */
  path: Branch[];
  selection: Selection;
  select(selection: Selection): void;
  onClose: (() => void) | null;
}

function hasGraph(record: RecordEntry): boolean {
  return Object.keys({ ...record.graphs, ...record.before }).length > 0;
}

/** The selected record: its graph, where it has one, and its views. */
export function RecordPane({ source, sessions, session, id, path, selection, select, onClose }: Props) {
  const record = path.at(-1)?.record;
  const { data: views, error } = useRequest(source, "record", { session: session.key, record: id });
  const overlays = useMemo(() => views?.filter((view) => view.type === "overlay") ?? [], [views]);

  // The tab that the user picked holds from one record to the next, until something points at a node.
  const [picked, setPicked] = useLook(source.look, "tab");
  const shown = useRef(selection);
  useLayoutEffect(() => {
    if (selection.node && selection !== shown.current && picked) setPicked("graph");
    shown.current = selection;
  }, [selection]);
  const natural = selection.node || record?.status !== "failed" ? "graph" : "details";
  const graphed = record && hasGraph(record);
  const tab = graphed ? (TABS.find((it) => it === picked) ?? natural) : "details";
  const details = useRef<HTMLDivElement>(null);
  const hasSeveralMethods = !!record && methodsOf(record).length > 1;
  const method = hasSeveralMethods ? selection.method : null;
  usePlace(details, source.look, views && tab === "details" ? String(id) : null, method);

  return (
    <section class="obs-record" aria-label="Selected record">
      <header>
        {onClose && !source.lens && (
          <IconButton icon="back" label={`Back to ${selection.lens}`} onClick={onClose} />
        )}
        <RecordTitle id={id} path={path} />
        {graphed && (
          <Tabs<Tab>
            label="Record"
            tabs={[
              ["graph", "Graph"],
              ["details", "Details"],
            ]}
            current={tab}
            onPick={setPicked}
          />
        )}
        {onClose && source.lens && <IconButton icon="close" label="Close the record" onClick={onClose} />}
      </header>
      {record && tab === "graph" ? (
        <div class="obs-graph-room">
          <Boundary>
            <GraphPanel {...{ source, sessions, session, record, overlays, selection }} onSelect={select} />
          </Boundary>
        </div>
      ) : (
        <div key={id} ref={details} class="obs-page">
          {views ? <ViewList name="record" views={views} /> : <Pending source={source} error={error} />}
        </div>
      )}
    </section>
  );
}

function RecordTitle({ id, path }: { id: number; path: Branch[] }) {
  const record = path.at(-1)?.record;
  const place = path.slice(0, -1).filter((branch) => branch.type !== "run");
  const about = [
    record?.status === "ok" ? "" : record?.status,
    record?.summary,
    formatSeconds(record?.seconds ?? null),
    place.map((branch) => branch.label).join(" / "),
  ]
    .filter(Boolean)
    .join(" · ");
  return (
    <div class="obs-record-title">
      <h3 title={record?.name}>
        {record && record.status !== "ok" && <StatusIcon status={record.status} />}{" "}
        {record?.name ?? `Record ${id}`}
      </h3>
      <p title={about}>{about}</p>
    </div>
  );
}
