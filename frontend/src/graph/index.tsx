import { useLayoutEffect, useRef, useState } from "preact/hooks";
import type {
  DiffView,
  GraphPlace,
  Link,
  OverlayView,
  RecordEntry,
  Selection,
  SessionOutline,
  Source,
} from "../protocol";
import { Pending } from "../shared/Notice";
import { useRequest } from "../shared/useRequest";
import { useLook } from "../sources/look";
import { type Against, Chooser } from "./Chooser";
import { changesGraph, entriesOf, methodsOf, placeOf } from "./change/records";
import type { Graph, Node } from "./model/graph";
import { useGraphs } from "./model/load";
import { holds } from "./usePictures";
import { Workspace } from "./Workspace";

/** What a graph is set against, and the record on which that was chosen. */
interface Choice {
  against: Against;
  on: number;
}

function inWords({ against, on }: Choice): string {
  return `${on}:${typeof against === "string" ? against : `${against.session}/${against.record}`}`;
}

function choiceIn(words: string): Choice | null {
  const [, on, plain, session, record] = words.match(/^(\d+):(?:(nothing|input)|(\d+)\/(\d+))$/) ?? [];
  return on ? { on: +on, against: (plain as Against) ?? { session: +session, record: +record } } : null;
}

/** Another record stays the yardstick while the user moves on, though not for itself. Other choices hold for one. */
function holdsFor({ against, on }: Choice, session: number, record: number): boolean {
  return typeof against === "string"
    ? on === record
    : against.session !== session || against.record !== record;
}

export interface GraphPanelProps {
  source: Source;
  sessions: SessionOutline[];
  session: SessionOutline;
  record: RecordEntry;
  /** Empty until the record's views have come. */
  overlays: OverlayView[];
  selection: Selection;
  onSelect(selection: Selection): void;
}

/**
 * Fills its parent, a flex column of definite height. It stays mounted while the selection moves from one
 * record with a graph to another.
 */
export function GraphPanel({
  source,
  sessions,
  session,
  record,
  overlays,
  selection,
  onSelect,
}: GraphPanelProps) {
  const methods = methodsOf(record);
  const method = methods.find((name) => name === selection.method) ?? methods[0];
  const [chosen, setChosen] = useLook(source.look, "against");
  const choice = choiceIn(chosen);
  const setChoice = (next: Choice | null) => setChosen(next ? inWords(next) : "");
  const natural = record.kind === "pass" && changesGraph(record) ? "input" : "nothing";
  const against = choice && holdsFor(choice, session.key, record.id) ? choice.against : natural;

  const places = placesFor(sessions, session, record, method, against);
  const { data, error } = useGraphs(source, places);
  // What was on show stays until the next graphs have come, and so do the search and the open groups.
  const shown = useRef<{ graphs: Graph[]; places: GraphPlace[] } | null>(null);
  if (data) shown.current = { graphs: data, places };
  // An id may name different nodes on the two sides, so the node that was clicked is kept as well.
  const [clicked, setClicked] = useState<Node | null>(null);
  // A link may name a node that the record removed, which only its diff can show.
  const removed = !!selection.node && against === "nothing" && data?.[0].byId.has(selection.node) === false;
  useLayoutEffect(() => {
    if (removed && choice?.on !== record.id && changesGraph(record))
      setChoice({ against: "input", on: record.id });
  }, [removed, record.id]);
  if (!shown.current || error) return <Pending source={source} error={error} />;

  const { graphs } = shown.current;
  const id = data && selection.node;
  const named = id ? graphs.map((graph) => graph.byId.get(id)) : [];
  const selected = named.find((node) => node === clicked) ?? named.findLast(Boolean) ?? null;
  const onPick = (node: Node | null) => {
    setClicked(node);
    onSelect({ ...selection, method, node: node?.id ?? null });
  };
  return (
    <Workspace
      {...{ source, sessions, selected, onPick }}
      {...shown.current}
      overlays={overlays.filter((overlay) => overlay.method === method)}
      ofAllMethods={overlays}
      onGo={(key, link) => onSelect({ ...selection, ...link, session: key })}
      chooser={
        <Chooser
          {...{ sessions, session, record, method, against }}
          onAgainst={(picked) => setChoice({ against: picked, on: record.id })}
          onMethod={(name) => onSelect({ ...selection, method: name, node: null })}
          onStep={(to) => {
            setChoice(null);
            onSelect({ ...selection, record: to.id, node: null });
          }}
        />
      }
    />
  );
}

/** The record's own graph comes last. A record that failed has only the graph that it was given. */
function placesFor(
  sessions: SessionOutline[],
  session: SessionOutline,
  record: RecordEntry,
  method: string,
  against: Against,
): GraphPlace[] {
  const resultOf = (key: number, it: RecordEntry) =>
    placeOf(key, it, "graphs", method) ?? placeOf(key, it, "before", method);
  const own = resultOf(session.key, record) as GraphPlace;
  if (typeof against === "string") {
    const given = against === "input" && placeOf(session.key, record, "before", method);
    return given
      ? [
          { ...given, label: "Before" },
          { ...own, label: `After ${own.label}` },
        ]
      : [own];
  }
  const other = sessions.find(({ key }) => key === against.session);
  const entry = other && entriesOf(other).get(against.record);
  const place = entry && resultOf(other.key, entry.record);
  if (!place) return [own];
  const named = (it: GraphPlace, { name }: SessionOutline) =>
    other === session ? it : { ...it, label: `${name}: ${it.label}` };
  return [named(place, other), named(own, session)];
}

interface DiffState {
  moved: GraphPlace[];
  picked: { side: number; id: string | null } | null;
}

/** What the user has done in the diff of that title. An address that was cut short or edited counts as nothing. */
function diffStateIn(text: string, title: string): DiffState {
  try {
    const state = JSON.parse(text);
    if (state.title === title && Array.isArray(state.moved)) return state;
  } catch {}
  return { moved: [], picked: null };
}

/** Fills its parent, as `GraphPanel` does. The parent shows the view's title and note. */
export function GraphDiff({ source, view }: { source: Source; view: DiffView }) {
  // Following a node's history moves its side to that record. Both are kept in the look, for a link to have them.
  const [kept, keep] = useLook(source.look, "diff");
  const { moved, picked } = diffStateIn(kept, view.title);
  const update = (next: Partial<DiffState>) =>
    keep(JSON.stringify({ title: view.title, moved, picked, ...next }));
  const places = [moved[0] ?? view.left, moved[1] ?? view.right];
  const { data: graphs, error } = useGraphs(source, places);
  const { data: outline } = useRequest(source, "outline", {});
  if (!graphs || !outline) return <Pending source={source} error={error} />;

  const { sessions } = outline;
  const onGo = (key: number, link: Link) => {
    const session = sessions.find((each) => each.key === key);
    const record = session && entriesOf(session).get(link.record)?.record;
    if (!record || !picked) return;
    const [place] = placesFor(sessions, session, record, link.method ?? "", "nothing");
    update({
      moved: places.with(picked.side, { ...place, label: `${session.name}: ${record.name}` }),
      picked: { ...picked, id: link.node },
    });
  };
  return (
    <Workspace
      {...{ source, sessions, graphs, places, onGo }}
      selected={(picked && graphs[picked.side]?.byId.get(picked.id ?? "")) ?? null}
      overlays={[]}
      onPick={(node) => update({ picked: node && { side: holds(graphs[1], node) ? 1 : 0, id: node.id } })}
    />
  );
}
