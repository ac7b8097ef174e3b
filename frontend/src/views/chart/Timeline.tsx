import { useMemo, useRef, useState } from "preact/hooks";
import type { Span, TimelineView } from "../../protocol";
import { classes, seriesColour } from "../../shared/classes";
import { IconButton } from "../../shared/controls";
import { formatNumber } from "../../shared/format";
import { consume } from "../../shared/keys";
import { useSize } from "../../shared/useSize";
import { isSelected, useSurroundings } from "../context";
import { type Drawn, inSight, stackLanes } from "./lanes";
import { pointerIn, Tooltip, toneColour, X_AXIS_HEIGHT, XAxis, YAxis } from "./parts";
import { extent, linear, type Range, shorten, ticks } from "./scale";

/** A press that moves fewer pixels than this is a click. */
const DRAG_FROM = 5;

export function Timeline({ view }: { view: TimelineView }) {
  const { selection, go } = useSurroundings();
  const frame = useRef<HTMLDivElement>(null);
  const { width } = useSize(frame);
  const [zoom, setZoom] = useState<Range | null>(null);
  const [drag, setDrag] = useState<Range | null>(null);
  const [pointed, setPointed] = useState<{ drawn: Drawn; x: number; y: number } | null>(null);

  const lanes = useMemo(() => stackLanes(view.spans), [view]);
  const whole = useMemo(
    () => extent(view.spans.flatMap(({ start, length }) => [start, start + length])),
    [view],
  );
  const range = zoom ?? whole;
  const across: Range = [lanes.some((lane) => lane.bands) ? 62 : 8, Math.max(width, 240) - 14];
  const down: Range = [4, (lanes.at(-1)?.down[1] ?? 0) + 3];
  const x = linear(range, across);
  const drawn = useMemo(() => inSight(lanes, x, across), [lanes, range, width]);
  // Pointing redraws the tooltip alone.
  const boxes = useMemo(
    () =>
      drawn.map((one, index) => (
        <SpanBox key={index} drawn={one} selected={isSelected(one.span.link, selection)} />
      )),
    [drawn, selection],
  );
  const height = down[1] + X_AXIS_HEIGHT;
  const steps = view.spans.every(({ start, length }) => Number.isInteger(start) && Number.isInteger(length));

  const under = (at: { x: number; y: number }) =>
    drawn.findLast(
      (box) =>
        at.x >= box.left - 1 &&
        at.x <= box.left + box.width + 1 &&
        at.y >= box.top &&
        at.y <= box.top + box.height,
    );
  const onPointerMove = (event: PointerEvent) => {
    const at = pointerIn(event);
    const box = under(at);
    if (drag) setDrag([drag[0], Math.max(across[0], Math.min(across[1], at.x))]);
    setPointed(box && !drag ? { drawn: box, ...at } : null);
  };
  const onPointerUp = (event: PointerEvent) => {
    setDrag(null);
    if (!drag) return;
    const link = under(pointerIn(event))?.span.link;
    if (Math.abs(drag[1] - drag[0]) >= DRAG_FROM)
      setZoom([x.invert(Math.min(...drag)), x.invert(Math.max(...drag))]);
    else if (link) go(link);
  };
  const onKeyDown = (event: KeyboardEvent) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    const next = step && drawn[(pointed ? drawn.indexOf(pointed.drawn) : -1) + step];
    if (next) setPointed({ drawn: next, x: next.left, y: next.top + next.height / 2 });
    else if (event.key === "Enter" && pointed?.drawn.span.link) go(pointed.drawn.span.link);
    else if (event.key === "Escape" && zoom) setZoom(null);
    else return;
    consume(event);
  };

  return (
    <div ref={frame} class="obs-plot">
      {view.spans.length === 0 ? (
        <p class="obs-muted">There is nothing to draw.</p>
      ) : (
        <svg
          width={width}
          height={height}
          role="img"
          aria-label={view.title}
          tabindex={0}
          style={{ cursor: pointed?.drawn.span.link ? "pointer" : "crosshair" }}
          onPointerDown={(event) => {
            if (event.button !== 0) return;
            event.currentTarget.setPointerCapture(event.pointerId);
            setDrag([pointerIn(event).x, pointerIn(event).x]);
          }}
          onPointerMove={onPointerMove}
          onPointerUp={onPointerUp}
          onPointerCancel={() => setDrag(null)}
          onPointerLeave={() => setPointed(null)}
          onKeyDown={onKeyDown}
          onBlur={() => setPointed(null)}
        >
          <XAxis
            scale={x}
            ticks={ticks(range, width / 90, steps)}
            label={view.x_label}
            {...{ across, down }}
          />
          {lanes.map(({ name, down, bands }) => (
            <g key={name}>
              {bands && (
                <YAxis
                  scale={bands.scale}
                  ticks={ticks(bands.range, 5)}
                  label={view.y_label}
                  {...{ across, down }}
                />
              )}
              <text class="obs-lane" x={across[0]} y={down[0] - 5}>
                {name}
              </text>
            </g>
          ))}
          <g>{boxes}</g>
          {pointed && (
            <rect
              class="obs-ring"
              x={pointed.drawn.left}
              y={pointed.drawn.top}
              width={pointed.drawn.width}
              height={pointed.drawn.height}
            />
          )}
          {drag && (
            <rect
              class="obs-brush"
              x={Math.min(...drag)}
              width={Math.abs(drag[1] - drag[0])}
              height={down[1]}
            />
          )}
          {!zoom && (
            <text class="obs-hint" x={across[1]} y={height - 6} text-anchor="end">
              Drag to zoom
            </text>
          )}
        </svg>
      )}
      {zoom && <IconButton icon="reset" label="Show all" text="Show all" onClick={() => setZoom(null)} />}
      {pointed && (
        <Tooltip tip={{ ...pointed, ...describe(view, pointed.drawn.span) }} width={width} height={height} />
      )}
    </div>
  );
}

function describe(view: TimelineView, { label, start, length, band, tone }: Span) {
  const stretch = (name: string, from: number, size: number) =>
    `${name ? `${name}: ` : ""}${formatNumber(size)}, from ${formatNumber(from)} to ${formatNumber(from + size)}`;
  const lines = [stretch(view.x_label, start, length)];
  if (band) lines.push(stretch(view.y_label, band[0], band[1] - band[0]));
  return { title: label, lines, tone };
}

function SpanBox({
  drawn: { span, left, top, width, height, colour },
  selected,
}: {
  drawn: Drawn;
  selected: boolean;
}) {
  const label = height >= 13 && shorten(span.label, width - 6);
  return (
    <g
      class={classes(
        "obs-span",
        span.tone && span.tone !== "muted" && "obs-toned",
        selected && "obs-selected",
      )}
      style={{ "--obs-colour": toneColour(span.tone) ?? seriesColour(colour) }}
    >
      <rect x={left} y={top} width={width} height={height} rx="2" />
      {label && (
        <text x={left + 4} y={top + height / 2} dy="0.35em">
          {label}
        </text>
      )}
    </g>
  );
}
