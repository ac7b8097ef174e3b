import "./explorer.css";
import { useEffect, useMemo, useRef, useState } from "preact/hooks";
import type { Link, Outline, Score, Selection, SessionOutline, Source } from "../protocol";
import { classes } from "../shared/classes";
import { Notice, Pending } from "../shared/Notice";
import { useRequest } from "../shared/useRequest";
import { useSize } from "../shared/useSize";
import { LOST } from "../sources/kernel";
import { ViewContext } from "../views/context";
import { buildBranches, pathTo } from "./branches";
import { Findings } from "./Findings";
import { Header } from "./Header";
import { Page, PageTabs } from "./Page";
import { RecordPane } from "./RecordPane";
import { Scorecard } from "./Scorecard";
import { Sidebar } from "./Sidebar";
import { COMPARISON, following, pageOf, useSelection } from "./selection";
import { Tree } from "./Tree";
import { verdictOf, verdictOfAll } from "./verdict";

/** Below this width, in pixels, the tree and a graph cannot share a row. */
const NARROW = 760;
/** Below this one, the tree would push the last columns of a lens's tables out of sight. */
const NARROW_FOR_TABLES = 960;

export function Explorer({ source }: { source: Source }) {
  const { data, error } = useRequest(source, "outline", {});
  const [lost, setLost] = useState(false);
  useEffect(() => source.onLost(() => setLost(true)), [source]);
  const outline = useMemo(() => (data && lost ? cutOff(data) : data), [data, lost]);
  const [chosen, select] = useSelection(source);
  const session =
    outline?.sessions.find(({ key }) => key === chosen?.session) ??
    outline?.sessions.at(outline.comparing ? 0 : -1);

  let content = <Pending source={source} error={error} />;
  if (outline && session) {
    const start = pageOf(session.key, source.lens ?? (outline.comparing ? COMPARISON : null));
    const selection = chosen?.session === session.key ? chosen : start;
    content = <SessionExplorer key={session.key} {...{ source, outline, session, selection, select }} />;
  } else if (outline) {
    content = <Notice>Nothing is recorded yet.</Notice>;
  }
  return (
    <div class={classes("observatory", source.lens ? "obs-one-lens" : "obs-whole")}>
      {content}
      {lost && <Pending source={source} error={LOST} />}
    </div>
  );
}

/** What was being recorded when the kernel went has ended, in a way that the explorer was never told. */
function cutOff(outline: Outline): Outline {
  const sessions = outline.sessions.map((session) =>
    session.status === "running" ? { ...session, status: "stopped" as const } : session,
  );
  return { ...outline, sessions };
}

interface Props {
  source: Source;
  outline: Outline;
  session: SessionOutline;
  selection: Selection;
  select(selection: Selection): void;
}

function SessionExplorer({ source, outline, session, selection, select }: Props) {
  const [treeChoice, setTreeChoice] = useState<boolean | null>(null);
  const body = useRef<HTMLDivElement>(null);
  const { width } = useSize(body);
  const branches = useMemo(
    () => buildBranches(session.tree, session.findings, session.unchecked_records),
    [session],
  );
  const path = useMemo(() => pathTo(branches, selection.record), [branches, selection.record]);
  const pane = useRef<HTMLDivElement>(null);
  const lens = source.lens ?? selection.lens;
  const page = pageOf(session.key, lens);
  const onRecord = selection.record !== null;

  const widthForTree = onRecord ? NARROW : lens ? NARROW_FOR_TABLES : 0;
  const treeShown = treeChoice ?? (width === 0 || width >= widthForTree);
  const verdict = lens === COMPARISON ? verdictOfAll(outline) : verdictOf(session, source.lens);
  const besideEvidence = !source.lens && (onRecord || (lens !== null && lens !== COMPARISON));

  const go = (link: Link) => {
    select(following(page, link));
    source.look.set("tab", link.tab ?? "");
    // A link leads to one graph, and a comparison that was left on would hide its overlay.
    source.look.set("against", link.overlay ? `${link.record}:nothing` : "");
    source.look.set("only", "");
    if (link.overlay) source.look.set("overlay", link.overlay);
    // In a notebook the record may be past the window's edge.
    requestAnimationFrame(() =>
      (pane.current ?? body.current)?.scrollIntoView({ block: "nearest", behavior: "smooth" }),
    );
  };
  // A lens's page leads with one method, so with several each card opens what it was measured on.
  const openScore = ({ topic, lens, record, method }: Score) => {
    // A lens may have figures and no page, as with those of a child process.
    if (!session.lenses.includes(lens)) return select({ ...pageOf(session.key, null), record });
    const isOneOfSeveral = session.scores.some((it) => it.topic === topic && it.method !== method);
    if (isOneOfSeveral) source.look.set("tab", "details");
    select({ ...pageOf(session.key, lens), ...(isOneOfSeveral && { record, method }) });
  };
  const recordPane = selection.record !== null && (
    <RecordPane
      {...{ source, session, selection, select, path }}
      id={selection.record}
      sessions={outline.sessions}
      onClose={lens ? () => select(page) : null}
    />
  );

  return (
    <ViewContext.Provider value={{ source, selection, go }}>
      <Header {...{ source, outline, session, selection, select }} />
      {!source.lens && (
        <PageTabs
          lenses={session.lenses}
          comparing={outline.comparing}
          current={onRecord ? undefined : lens}
          onPick={(picked) => select(pageOf(session.key, picked))}
          treeShown={treeShown}
          onToggleTree={() => setTreeChoice(!treeShown)}
        />
      )}
      <Findings {...verdict} lens={source.lens} go={go} besideEvidence={besideEvidence} />
      {source.lens ? (
        <Page source={source} session={session.key} lens={lens}>
          {onRecord && (
            <div ref={pane} class="obs-inset">
              {recordPane}
            </div>
          )}
        </Page>
      ) : (
        <div ref={body} class="obs-body">
          <Sidebar hidden={!treeShown} onKeys={() => setTreeChoice(true)}>
            <Tree
              branches={branches}
              selected={selection.record}
              onSelect={(record) => select({ ...pageOf(session.key, null), record })}
            />
          </Sidebar>
          <div class="obs-main">
            {/* A lens's page stays behind a record that it led to, so that going back finds it as it was. */}
            {(lens || !onRecord) && (
              <Page
                key={lens}
                source={source}
                session={session.key}
                lens={lens}
                hidden={onRecord}
                lead={!lens && <Scorecard session={session} onPick={openScore} />}
              />
            )}
            {recordPane}
          </div>
        </div>
      )}
    </ViewContext.Provider>
  );
}
