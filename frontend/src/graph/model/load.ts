import { useEffect, useState } from "preact/hooks";
import type { GraphPlace, Source } from "../../protocol";
import { type Answer, describeError } from "../../shared/useRequest";
import { Recent, remembered } from "./collections";
import { decode, type Graph } from "./graph";

const NODES_KEPT = 150_000;

const keptFor = remembered((_: Source) => new Recent<Graph>(NODES_KEPT));

export async function loadGraph(source: Source, session: number, key: string): Promise<Graph> {
  const kept = keptFor(source);
  const known = kept.get(key);
  if (known) return known;
  const graph = decode(await source.request("graph", { session, key }));
  return kept.get(key) ?? kept.set(key, graph, graph.nodes.length);
}

/** The outcome of `work`, which starts anew whenever `about` changes. `wanted` turns false at that time. */
export function useOutcome<T>(about: string, work: (wanted: () => boolean) => Promise<T>): Answer<T> {
  const [state, setState] = useState<{ about: string; answer: Answer<T> } | null>(null);
  useEffect(() => {
    let wanted = true;
    work(() => wanted)
      .then(
        (data) => ({ data }),
        (error) => ({ error: describeError(error) }),
      )
      .then((answer) => wanted && setState({ about, answer }));
    return () => {
      wanted = false;
    };
  }, [about]);
  return state?.about === about ? state.answer : {};
}

export function useGraphs(source: Source, places: GraphPlace[]): Answer<Graph[]> {
  return useOutcome(places.map(({ key }) => key).join(), () =>
    Promise.all(places.map(({ session, key }) => loadGraph(source, session, key))),
  );
}
