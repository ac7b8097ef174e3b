import type { ComponentChildren } from "preact";
import { useRef } from "preact/hooks";
import type { Requests, Source } from "../protocol";
import { IconButton } from "../shared/controls";
import { Pending } from "../shared/Notice";
import { useRequest } from "../shared/useRequest";
import { ViewList } from "../views/ViewList";
import { COMPARISON } from "./selection";
import { Tabs } from "./Tabs";
import { usePlace } from "./usePlace";

interface PageProps {
  source: Source;
  session: number;
  lens: string | null;
  hidden?: boolean;
  /** Shown above the views, without waiting for them. */
  lead?: ComponentChildren;
  /** Shown among the views, under the one that led to it. */
  children?: ComponentChildren;
}

/** The views that belong to no one record: the session's overview, a lens's views, or the comparison. */
export function Page({ source, session, lens, hidden, lead, children }: PageProps) {
  const what = lens === null ? "session" : lens === COMPARISON ? "comparison" : "lens";
  const params: Requests[typeof what]["params"] =
    what === "comparison" ? {} : lens === null ? { session } : { session, lens };
  const { data, error } = useRequest(source, what, params);
  const page = useRef<HTMLDivElement>(null);
  usePlace(page, source.look, data && !hidden ? what : null);
  return (
    <div ref={page} class="obs-page" hidden={hidden}>
      {lead}
      {data ? (
        <ViewList name="page" views={data} inset={children} />
      ) : (
        <Pending source={source} error={error} />
      )}
    </div>
  );
}

interface TabsProps {
  lenses: string[];
  comparing: boolean;
  /** A lens, null for the overview, or undefined while a record is on show. */
  current: string | null | undefined;
  onPick(lens: string | null): void;
  treeShown: boolean;
  onToggleTree(): void;
}

export function PageTabs({ lenses, comparing, current, onPick, treeShown, onToggleTree }: TabsProps) {
  const pages = [...(comparing ? [COMPARISON] : []), null, ...lenses];
  return (
    <nav class="obs-pages">
      <IconButton
        icon="sidebar"
        label={treeShown ? "Hide the tree" : "Show the tree"}
        pressed={treeShown}
        onClick={onToggleTree}
      />
      <Tabs
        label="Lenses"
        tabs={pages.map((page) => [page, page ?? "overview"])}
        current={current}
        onPick={onPick}
      />
    </nav>
  );
}
