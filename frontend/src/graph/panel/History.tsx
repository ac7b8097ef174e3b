import type { GraphPlace, Link, SessionOutline, Source } from "../../protocol";
import { plural } from "../../shared/format";
import { Pending } from "../../shared/Notice";
import { Prose } from "../../shared/Prose";
import { storyOf } from "../change/story";
import type { Node } from "../model/graph";
import { useOutcome } from "../model/load";
import { SourceLine } from "./NodePanel";

interface Props {
  source: Source;
  session: SessionOutline;
  place: GraphPlace;
  node: Node;
  onGo(link: Link): void;
}

export function History({ source, session, place, node, onGo }: Props) {
  const about = [session.key, place.record, place.key, node.id].join();
  const { data: story, error } = useOutcome(about, (wanted) => storyOf(source, session, place, node, wanted));
  if (!story) return <Pending source={source} error={error} />;
  return (
    <div class="obs-graph-about">
      <SourceLine node={story.birth ?? node} />
      <ol class="obs-graph-history" aria-label="History">
        {story.chapters.map(({ title, lines, link }, at) => (
          <li key={at} aria-current={link.record === place.record ? "step" : undefined}>
            <button type="button" class="obs-link" onClick={() => onGo(link)}>
              {title}
            </button>
            {lines.map((line) => (
              <p key={line}>
                <Prose text={line} />
              </p>
            ))}
          </li>
        ))}
      </ol>
      {story.quiet > 0 && <p class="obs-muted">{plural(story.quiet, "other pass")} left it alone.</p>}
    </div>
  );
}
