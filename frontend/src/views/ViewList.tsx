import "./views.css";
import { type ComponentChildren, Fragment } from "preact";
import { useState } from "preact/hooks";
import { GraphDiff } from "../graph";
import type { Link, OverlayView, View } from "../protocol";
import { Boundary } from "../shared/Boundary";
import { Decibels, mentionsDecibels } from "../shared/Decibels";
import { Prose } from "../shared/Prose";
import { Chart } from "./chart/Chart";
import { Timeline } from "./chart/Timeline";
import { useSurroundings, ViewContext } from "./context";
import { Flow } from "./Flow";
import { Log } from "./log/Log";
import { Order } from "./order/Order";
import { Tokens } from "./Tokens";
import { Table } from "./table/Table";
import { Code, Facts } from "./text";
import { Treemap } from "./treemap/Treemap";
import { ViewName } from "./useLinkedLook";

type Drawn = Exclude<View, OverlayView>;

/** Keys that hold when an update puts another view first or changes a count in a title. */
function keysOf(views: Drawn[]): string[] {
  const names = views.map((view) => `${view.type} ${view.title.replace(/[\d,.]+/g, "")}`);
  return names.map(
    (name, index) => `${name} ${names.slice(0, index).filter((other) => other === name).length}`,
  );
}

interface Props {
  /** A lens's page stays behind the record that it led to, so a link must tell their views apart. */
  name: "page" | "record";
  views: View[];
  /** It goes under the view whose link was followed last, or on top where none was. */
  inset?: ComponentChildren;
}

/** Views one under another. Overlays are left to the graph. */
export function ViewList({ name, views, inset }: Props) {
  const surroundings = useSurroundings();
  const [followed, setFollowed] = useState("");
  const drawn = views.filter((view) => view.type !== "overlay");
  const keys = keysOf(drawn);
  const firstInDecibels = drawn.find(showsDecibels);

  const sections = drawn.map((view, index) => {
    const go = (link: Link) => {
      setFollowed(keys[index]);
      surroundings.go(link);
    };
    return (
      <ViewContext.Provider key={keys[index]} value={{ ...surroundings, go }}>
        <ViewName.Provider value={`${name}${index}`}>
          <Section view={view} explainsDecibels={view === firstInDecibels} />
        </ViewName.Provider>
      </ViewContext.Provider>
    );
  });
  return (
    <div class="obs-views">
      {sections.toSpliced(keys.indexOf(followed) + 1, 0, <Fragment key="inset">{inset}</Fragment>)}
      {drawn.length === 0 && <p class="obs-muted">There is nothing to show here.</p>}
    </div>
  );
}

function showsDecibels(view: Drawn): boolean {
  if (view.type === "table") return mentionsDecibels([view.columns, view.rows[0]]);
  if (view.type === "chart") return mentionsDecibels(view.y_label);
  return view.type === "facts" && mentionsDecibels(view.items);
}

function Section({ view, explainsDecibels }: { view: Drawn; explainsDecibels: boolean }) {
  return (
    <section class="obs-view" data-view={view.type} aria-label={view.title}>
      {view.title && (
        <h4>
          <Prose text={view.title} />
        </h4>
      )}
      {view.note && (
        <p class="obs-view-note">
          <Prose text={view.note} />
        </p>
      )}
      {explainsDecibels && <Decibels />}
      <Boundary>
        <ViewBody view={view} />
      </Boundary>
    </section>
  );
}

function ViewBody({ view }: { view: Drawn }) {
  const { source } = useSurroundings();
  switch (view.type) {
    case "facts":
      return <Facts view={view} />;
    case "table":
      return <Table view={view} />;
    case "log":
      return <Log view={view} />;
    case "code":
      return <Code text={view.text} />;
    case "chart":
      return <Chart view={view} />;
    case "timeline":
      return <Timeline view={view} />;
    case "treemap":
      return <Treemap view={view} />;
    case "order":
      return <Order view={view} />;
    case "flow":
      return <Flow view={view} />;
    case "tokens":
      return <Tokens view={view} />;
    case "diff":
      return (
        <div class="obs-frame obs-diff-room">
          <GraphDiff source={source} view={view} />
        </div>
      );
  }
}
