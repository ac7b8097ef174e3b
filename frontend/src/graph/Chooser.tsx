import type { RecordEntry, SessionOutline } from "../protocol";
import { IconButton } from "../shared/controls";
import { changesGraph, changingPasses, entriesOf, methodsOf, outwards } from "./change/records";

/** What the record's graph is set against: nothing, what the record was given, or another record's graph. */
export type Against = "nothing" | "input" | { session: number; record: number };

interface Props {
  sessions: SessionOutline[];
  session: SessionOutline;
  record: RecordEntry;
  method: string;
  against: Against;
  onAgainst(against: Against): void;
  onMethod(method: string): void;
  onStep(record: RecordEntry): void;
}

/** Which graph is shown, and against which other. */
export function Chooser({ sessions, session, record, method, against, onAgainst, onMethod, onStep }: Props) {
  const methods = methodsOf(record);
  const passes = changingPasses(session);
  const [previous, next] = [
    passes.findLast(({ id }) => id < record.id),
    passes.find(({ id }) => id > record.id),
  ];
  const stepper = (icon: "left" | "right", word: string, to: RecordEntry | undefined) => (
    <IconButton
      icon={icon}
      label={`${word} pass that changed the graph${to ? `: ${to.name}` : ""}`}
      disabled={!to}
      onClick={() => to && onStep(to)}
    />
  );
  return (
    <>
      {passes.length > 0 && stepper("left", "Previous", previous)}
      {passes.length > 0 && stepper("right", "Next", next)}
      <select
        class="obs-input"
        aria-label="Compare with"
        value={JSON.stringify(against)}
        onChange={(event) => onAgainst(JSON.parse(event.currentTarget.value))}
      >
        <option value={JSON.stringify("nothing")}>{against === "nothing" ? "Compare…" : "This graph"}</option>
        {record.before[method] && record.graphs[method] && (
          <option value={JSON.stringify("input")}>Before, after</option>
        )}
        {sessions.map((other) => (
          <optgroup key={other.key} label={other.name}>
            {[...entriesOf(other).values()]
              .filter(
                ({ record: it }) =>
                  it !== record && methodsOf(it).length && (it.kind !== "pass" || changesGraph(it)),
              )
              .map((entry) => (
                <option
                  key={entry.record.id}
                  value={JSON.stringify({ session: other.key, record: entry.record.id })}
                >
                  {"\u2003".repeat(outwards(entry).length - 1) + entry.record.name}
                </option>
              ))}
          </optgroup>
        ))}
      </select>
      {methods.length > 1 && (
        <select
          class="obs-input"
          aria-label="Method"
          value={method}
          onChange={(event) => onMethod(event.currentTarget.value)}
        >
          {methods.map((name) => (
            <option key={name} value={name}>
              {name}
            </option>
          ))}
        </select>
      )}
    </>
  );
}
