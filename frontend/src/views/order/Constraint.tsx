import type { Arc, OrderItem } from "../../protocol";
import { classes } from "../../shared/classes";
import { isBroken } from "./constraints";

export interface Board {
  items: OrderItem[];
  /** Null where no solver can be asked. */
  toggle: ((arc: Arc) => void) | null;
  pick(name: string): void;
}

/** One constraint and its switch. `about` is the pass under discussion, which need not be named again. */
export function Constraint({ arc, about, board }: { arc: Arc; about?: string; board: Board }) {
  const name = (pass: string) =>
    pass !== about && (
      <button type="button" class="obs-link" onClick={() => board.pick(pass)}>
        {pass}
      </button>
    );
  return (
    <li class="obs-constraint">
      <input
        type="checkbox"
        role="switch"
        aria-label={`${arc.first} before ${arc.then}`}
        aria-checked={arc.on}
        checked={arc.on}
        disabled={!board.toggle}
        title={
          board.toggle
            ? undefined
            : "Switching needs a live kernel and a schedule that was solved from constraints."
        }
        onChange={() => board.toggle?.(arc)}
      />
      <span>
        {arc.then === about && "after "}
        {name(arc.first)}
        {arc.then !== about && " before "}
        {name(arc.then)}{" "}
        {arc.state !== "default" && (
          <span class={classes("obs-tag", `obs-arc-${arc.state}`)}>{arc.state}</span>
        )}{" "}
        {isBroken(arc, board.items) && <span class="obs-tag obs-arc-dropped">violated</span>}
      </span>
    </li>
  );
}
