import "./tokens.css";
import { Fragment } from "preact";
import { useState } from "preact/hooks";
import type { Candidate, Token, TokensView } from "../protocol";
import { classes, toneClass } from "../shared/classes";
import { useSurroundings } from "./context";

/** White space that would not be seen in a token that stands alone. */
function visible(text: string): string {
  return text
    .replace(/\n/g, "↵")
    .replace(/\t/g, "→")
    .replace(/^ +| +$/g, (run) => "␣".repeat(run.length));
}

function percent(probability: Candidate["probability"]): string {
  if (typeof probability !== "number") return probability;
  return probability < 0.001 ? "<0.1%" : `${(100 * probability).toFixed(1)}%`;
}

export function Tokens({ view }: { view: TokensView }) {
  const [clicked, setClicked] = useState<number | null>(null);
  const at = clicked ?? view.selected;
  const chosen = at === null ? undefined : view.tokens[at];
  const words = new Map(view.legend);

  return (
    <div class="obs-frame obs-tokens">
      <p class="obs-token-strip">
        <span class="obs-muted">{view.prompt}</span>
        {view.tokens.map((token, index) =>
          token.sides.length ? (
            <Fragment key={index}>
              <button
                type="button"
                class={classes("obs-token", toneClass(token.tone))}
                title={words.get(token.tone)}
                aria-pressed={index === at}
                onClick={() => setClicked(index)}
              >
                {token.text.replace(/\n/g, "↵") || "∅"}
              </button>
              {token.text.endsWith("\n") && <br />}
            </Fragment>
          ) : (
            <span key={index}>{token.text}</span>
          ),
        )}
      </p>
      {view.legend.length > 0 && (
        <p class="obs-token-legend">
          {view.legend.map(([tone, meaning]) => (
            <span key={meaning} class={classes("obs-token", toneClass(tone))}>
              {meaning}
            </span>
          ))}
        </p>
      )}
      {chosen && <Candidates token={chosen} sides={view.sides} />}
    </div>
  );
}

function Candidates({ token, sides }: { token: Token; sides: string[] }) {
  const { go } = useSurroundings();
  const { link } = token;
  return (
    <div class="obs-candidates" aria-live="polite">
      <p>
        {token.detail}
        {link && (
          <button type="button" class="obs-token-link" onClick={() => go(link)}>
            Open its call
          </button>
        )}
      </p>
      {token.sides.map((candidates, side) => (
        <table key={side}>
          <caption>{sides[side]}</caption>
          <tbody>
            {candidates.map(({ text, probability }, index) => (
              <tr key={index}>
                <td>
                  <code>{visible(text)}</code>
                </td>
                <td>
                  {percent(probability)}
                  <span class="obs-bar" style={{ "--obs-share": `${100 * (Number(probability) || 0)}%` }} />
                </td>
              </tr>
            ))}
          </tbody>
        </table>
      ))}
    </div>
  );
}
