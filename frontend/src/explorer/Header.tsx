import { useRef } from "preact/hooks";
import type { Outline, Selection, SessionOutline, Source } from "../protocol";
import { CopyButton, IconButton } from "../shared/controls";
import { Icon } from "../shared/Icon";
import { toHash } from "../sources/address";
import { StatusIcon } from "./StatusIcon";
import { COMPARISON, pageOf } from "./selection";

interface Props {
  source: Source;
  outline: Outline;
  session: SessionOutline;
  selection: Selection;
  select(selection: Selection): void;
}

export function Header({ source, outline, session, selection, select }: Props) {
  const header = useRef<HTMLElement>(null);
  const toggleFullScreen = () =>
    document.fullscreenElement
      ? document.exitFullscreen()
      : header.current?.parentElement?.requestFullscreen();
  const switchTo = (other: SessionOutline) => {
    const { lens } = selection;
    select(pageOf(other.key, lens && (lens === COMPARISON || other.lenses.includes(lens)) ? lens : null));
  };

  return (
    <header ref={header} class="obs-header">
      <Icon name="session" />
      {outline.sessions.length === 1 ? (
        <h2 title={session.name}>{session.name}</h2>
      ) : (
        <select
          class="obs-input"
          aria-label="Session"
          value={session.key}
          onChange={(event) => switchTo(outline.sessions[event.currentTarget.selectedIndex])}
        >
          {outline.sessions.map(({ key, name }, index) => (
            <option key={key} value={key}>
              {name} ({index + 1} of {outline.sessions.length})
            </option>
          ))}
        </select>
      )}
      {source.lens && <span class="obs-badge">{source.lens}</span>}
      {outline.stays && session.status !== "stopped" && (
        <span
          class="obs-badge"
          title="Later cells have recorded more. This shows what it showed before they ran."
        >
          as of this cell ·
          <button type="button" class="obs-link" onClick={() => source.request("newest", {})}>
            Show the newest
          </button>
        </span>
      )}
      {session.status !== "ok" && !(outline.stays && session.status === "running") && (
        <span class="obs-badge">
          <StatusIcon status={session.status} />
          {session.status === "running" ? "recording" : session.status}
        </span>
      )}
      <span class="obs-archive" title={session.archive}>
        {session.archive.split(/[\\/]/).at(-1)}
      </span>
      {!source.live && (
        <CopyButton
          icon="link"
          label="Copy link"
          content={() => location.href.split("#")[0] + toHash(selection, source.look.whole())}
        />
      )}
      {source.live && document.fullscreenEnabled && (
        <IconButton icon="expand" label="Explorer in full screen" onClick={toggleFullScreen} />
      )}
    </header>
  );
}
