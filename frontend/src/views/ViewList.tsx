import "./views.css";
import { GraphDiff } from "../graph";
import type { OverlayView, View } from "../protocol";
import { Boundary } from "../shared/Boundary";
import { Notice } from "../shared/Notice";
import { Prose } from "../shared/Prose";
import { Chart } from "./chart/Chart";
import { Timeline } from "./chart/Timeline";
import { useSurroundings } from "./context";
import { Flow } from "./Flow";
import { Log } from "./log/Log";
import { Order } from "./order/Order";
import { Table } from "./table/Table";
import { Code, Facts } from "./text";

/** Views one under another. Overlays are left to the graph. */
export function ViewList({ views }: { views: View[] }) {
  const drawn = views.filter((view) => view.type !== "overlay");
  if (drawn.length === 0) return <Notice>There is nothing to show here.</Notice>;
  // A view keeps its sorting and scrolling when an update puts another before it or changes a count in its title.
  const names = drawn.map((view) => `${view.type} ${view.title.replace(/[\d,.]+/g, "")}`);
  const keyOf = (index: number) =>
    `${names[index]} ${names.slice(0, index).filter((name) => name === names[index]).length}`;
  return (
    <div class="obs-views">
      {drawn.map((view, index) => (
        <section key={keyOf(index)} class="obs-view" data-view={view.type} aria-label={view.title}>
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
          <Boundary>
            <ViewBody view={view} />
          </Boundary>
        </section>
      ))}
    </div>
  );
}

function ViewBody({ view }: { view: Exclude<View, OverlayView> }) {
  const { source } = useSurroundings();
  switch (view.type) {
    case "facts":
      return <Facts view={view} />;
    case "table":
      return <Table view={view} />;
    case "log":
      return <Log view={view} />;
    case "code":
      return <Code view={view} />;
    case "chart":
      return <Chart view={view} />;
    case "timeline":
      return <Timeline view={view} />;
    case "order":
      return <Order view={view} />;
    case "flow":
      return <Flow view={view} />;
    case "diff":
      return (
        <div class="obs-frame obs-diff-room">
          <GraphDiff source={source} view={view} />
        </div>
      );
  }
}
