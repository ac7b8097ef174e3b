import type { Score, SessionOutline } from "../protocol";
import { Decibels, mentionsDecibels } from "../shared/Decibels";
import { Icon } from "../shared/Icon";
import { Prose } from "../shared/Prose";

/** These speak of the recording and not of the model: its lens may be off, or the session may hold only a log. */
const MISSING = {
  accuracy: "not measured",
  delegation: "no partitioning was recorded",
  size: "no program was recorded",
  memory: "no plan was recorded",
  latency: "no finished run was recorded",
};

interface Props {
  session: SessionOutline;
  onPick(score: Score): void;
}

/** The figures of the newest model, each a link to its lens's page, and what went unchecked. */
export function Scorecard({ session: { scores, unchecked }, onPick }: Props) {
  const topics = [...new Set([...Object.keys(MISSING), ...scores.map(({ topic }) => topic)])];
  return (
    <section class="obs-scorecard" aria-label="Scorecard">
      <div>
        {topics.map((topic) => {
          const own = scores.filter((score) => score.topic === topic);
          return own.length === 0 ? (
            <div key={topic} class="obs-score obs-muted">
              <span>{topic}</span> <strong>–</strong> <small>{MISSING[topic as keyof typeof MISSING]}</small>
            </div>
          ) : (
            own.map((score) => (
              <button key={score.name} type="button" class="obs-score" onClick={() => onPick(score)}>
                <span class="obs-link">{score.name}</span>{" "}
                <strong>
                  {score.alarming && <Icon name="warning" tone="warning" label="warning" />} {score.value}
                </strong>{" "}
                <small class="obs-muted">{[score.caveat, score.detail].filter(Boolean).join("; ")}</small>
              </button>
            ))
          );
        })}
      </div>
      {mentionsDecibels(scores) && <Decibels />}
      {unchecked.map((reason) => (
        <p key={reason}>
          <Icon name="question" /> Not checked: <Prose text={reason} />
        </p>
      ))}
    </section>
  );
}
