import { useMemo, useRef, useState } from "preact/hooks";
import type { ChartView } from "../../protocol";
import { seriesColour } from "../../shared/classes";
import { formatCell, formatNumber, isAlarming } from "../../shared/format";
import { consume } from "../../shared/keys";
import { useSize } from "../../shared/useSize";
import { isSelected, useSurroundings } from "../context";
import { pointerIn, Tooltip, toneColour, X_AXIS_HEIGHT, XAxis, YAxis } from "./parts";
import { layOut, linePath, nearest, type Plot, type Point } from "./plot";

/** A line with more points than this shows only those that stand out. */
const DOTTED_UP_TO = 80;
const DOT = "m-2.6 0a2.6 2.6 0 1 0 5.2 0a2.6 2.6 0 1 0-5.2 0";
/** A few points that stand alone are there to be told apart and chosen. */
const LARGE_DOT = "m-4.2 0a4.2 4.2 0 1 0 8.4 0a4.2 4.2 0 1 0-8.4 0";
const SHAPES = { error: "m-4-4l8 8m0-8l-8 8", warning: "m0-5l5 9h-10z" };

export function Chart({ view }: { view: ChartView }) {
  const { selection, go } = useSurroundings();
  const frame = useRef<HTMLDivElement>(null);
  const { width } = useSize(frame);
  const [hidden, setHidden] = useState(new Set<number>());
  const [pointed, setPointed] = useState<Point | null>(null);
  const plot = useMemo(() => layOut(view, hidden, Math.max(width, 240)), [view, hidden, width]);
  // Pointing redraws the tooltip alone.
  const drawing = useMemo(() => <Drawing view={view} plot={plot} />, [plot]);
  const selected = useMemo(
    () => plot.points.find((point) => isSelected(point.link, selection)),
    [plot, selection],
  );
  const height = plot.down[1] + X_AXIS_HEIGHT;

  const under = (event: MouseEvent) => nearest(plot, pointerIn(event).x, pointerIn(event).y);
  const follow = (point: Point | null) => point?.link && go(point.link);
  const onKeyDown = (event: KeyboardEvent) => {
    const step = { ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1 }[event.key];
    if (step) setPointed(plot.points[(pointed ? plot.points.indexOf(pointed) : -1) + step] ?? pointed);
    else if (event.key === "Enter") follow(pointed);
    else return;
    consume(event);
  };
  const toggle = (series: number) => {
    const next = new Set(hidden);
    if (!next.delete(series)) next.add(series);
    setHidden(next);
  };

  return (
    <>
      {view.series.length > 1 && (
        <div class="obs-legend">
          {view.series.map(({ name }, series) => (
            <button
              key={series}
              type="button"
              aria-pressed={!hidden.has(series)}
              onClick={() => toggle(series)}
            >
              <span style={{ background: seriesColour(series) }} />
              {name}
            </button>
          ))}
        </div>
      )}
      <div ref={frame} class="obs-plot">
        {plot.points.length === 0 ? (
          <p class="obs-muted">There are no values to draw.</p>
        ) : (
          <svg
            width={width}
            height={height}
            role="img"
            aria-label={`${view.y_label} by ${view.x_label}`}
            tabindex={0}
            style={{ cursor: pointed?.link ? "pointer" : "" }}
            onPointerMove={(event) => setPointed(under(event))}
            onPointerLeave={() => setPointed(null)}
            onClick={(event) => follow(under(event))}
            onKeyDown={onKeyDown}
            onBlur={() => setPointed(null)}
          >
            {drawing}
            {selected && <Ring point={selected} />}
            {pointed && <Ring point={pointed} />}
          </svg>
        )}
        {pointed && (
          <Tooltip tip={{ ...pointed, ...describe(view, pointed) }} width={width} height={height} />
        )}
      </div>
    </>
  );
}

function describe(view: ChartView, { name, value, series }: Point) {
  const measure = view.series.length > 1 ? view.series[series]?.name : view.y_label;
  return {
    title: typeof name === "string" ? name : `${view.x_label} ${formatCell(name)}`,
    lines: [`${measure || "value"}: ${value === null ? "not measured" : formatNumber(value)}`],
  };
}

function Ring({ point: { x, y, bar } }: { point: Point }) {
  if (!bar) return <circle class="obs-ring" cx={x} cy={y} r="7" />;
  return (
    <rect class="obs-ring" x={bar[0] - 1} y={bar[1] - 1} width={bar[2] + 2} height={bar[3] + 2} rx="2" />
  );
}

function Drawing({ view, plot }: { view: ChartView; plot: Plot }) {
  const { across, down, sideways } = plot;
  return (
    <g class={sideways ? "obs-sideways" : ""}>
      <XAxis
        scale={plot.x}
        ticks={plot.xTicks}
        label={sideways ? view.y_label : view.x_label}
        {...{ across, down }}
      />
      <YAxis scale={plot.y} ticks={plot.yTicks} label={sideways ? "" : view.y_label} {...{ across, down }} />
      {plot.strips.map(({ label, y }) => (
        <g key={label} class="obs-strip">
          <rect x={across[0]} y={y - 7} width={across[1] - across[0]} height="14" />
          <text x={across[0] - 7} y={y} dy="0.35em" text-anchor="end">
            {label}
          </text>
        </g>
      ))}
      {/* Where points coincide the first series shows, as it is the one that the others are set against. */}
      {[...view.series.keys()].reverse().map((series) => (
        <Marks
          key={series}
          points={plot.points.filter((point) => point.series === series)}
          colour={seriesColour(series)}
          line={view.style === "line"}
          labelled={sideways}
        />
      ))}
    </g>
  );
}

const toneOf = ({ tone, value }: Point) => (isAlarming(value) ? "error" : tone);

function markOf(point: Point, dot: string): string {
  const { x, y, bar } = point;
  if (bar) return `M${bar[0]} ${bar[1]}h${bar[2]}v${bar[3]}h${-bar[2]}z`;
  const tone = toneOf(point);
  const shape = tone === "error" || tone === "warning" ? SHAPES[tone] : dot;
  return `M${x.toFixed(1)} ${y.toFixed(1)}${shape}`;
}

/** One series. Marks of one colour share a path, so that thousands cost no more elements than a few. */
function Marks(props: { points: Point[]; colour: string; line: boolean; labelled: boolean }) {
  const { points, colour, line, labelled } = props;
  const finite = (point: Point | undefined) => Number.isFinite(point?.value);
  const dot = line || points.length > DOTTED_UP_TO ? DOT : LARGE_DOT;
  const paths = new Map([[colour, ""]]);
  for (const [index, point] of points.entries()) {
    const joined = finite(point) && (finite(points[index - 1]) || finite(points[index + 1]));
    if (point.value === null || (line && joined && !point.tone && points.length > DOTTED_UP_TO)) continue;
    const fill = toneColour(toneOf(point)) ?? colour;
    paths.set(fill, (paths.get(fill) ?? "") + markOf(point, dot));
  }
  return (
    <g>
      {line && <path class="obs-series-line" d={linePath(points)} style={{ stroke: colour }} />}
      {[...paths].map(([fill, path]) => (
        <path
          key={fill}
          class="obs-marks"
          d={path}
          style={{ fill, stroke: points[0]?.bar ? "none" : fill }}
        />
      ))}
      {labelled &&
        points.map(({ value, bar, y }, index) => (
          <text key={index} class="obs-value" x={(bar ? bar[0] + bar[2] : 0) + 5} y={y} dy="0.33em">
            {value === null ? "" : formatNumber(value)}
          </text>
        ))}
    </g>
  );
}
