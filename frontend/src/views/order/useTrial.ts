import { useRef, useState } from "preact/hooks";
import type { Arc, OrderView } from "../../protocol";
import { describeError } from "../../shared/useRequest";
import { useSurroundings } from "../context";
import { sameArc } from "./constraints";

export interface Trial {
  /** The switches as the user has set them, which the order lags behind while the solver is asked. */
  arcs: Arc[];
  solved: OrderView | null;
  waiting: boolean;
  error?: string;
}

/** Lets the user switch constraints and asks the real solver for the order that follows. */
export function useTrial(recorded: OrderView) {
  const { source, selection } = useSurroundings();
  const [trial, setTrial] = useState<Trial | null>(null);
  const latest = useRef(0);
  const arcs = trial?.arcs ?? recorded.arcs;

  const reset = () => {
    latest.current++;
    setTrial(null);
  };
  const toggle = async (switched: Arc) => {
    const next = arcs.map((arc) => (sameArc(arc, switched) ? { ...arc, on: !arc.on } : arc));
    if (next.every((arc, index) => arc.on === recorded.arcs[index]?.on)) return reset();
    const turn = ++latest.current;
    setTrial({ arcs: next, solved: trial?.solved ?? null, waiting: true });
    const question = {
      ...recorded.question,
      arcs: next.filter((arc) => arc.on).map((arc) => [arc.first, arc.then]),
    };
    const outcome = await source.request("respond", { session: selection.session, question }).then(
      (view) => ({ solved: view.type === "order" ? view : null }),
      (error) => ({ solved: null, error: describeError(error) }),
    );
    if (turn === latest.current) setTrial({ arcs: next, waiting: false, ...outcome });
  };

  return { trial, arcs, reset, toggle: source.live && recorded.question ? toggle : null };
}
