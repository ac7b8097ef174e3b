import type { Severity } from "../../protocol";
import { classes } from "../../shared/classes";
import { Icon } from "../../shared/Icon";
import {
  CHEVRON,
  PAD,
  PILL_HEIGHT,
  type Pill,
  SMALL_SIZE,
  STUB_GAP,
  TITLE_SIZE,
  textWidth,
} from "../layout/faces";
import type { Box } from "../layout/scene";
import { HEADER } from "../layout/scope";
import { isGroup } from "../layout/tree";
import type { Node } from "../model/graph";
import { tensorText } from "../model/words";
import type { Paint } from "../paint/colouring";

export interface BoxProps {
  box: Box;
  paint: Paint;
  /** The worst finding on it or, for a shut group, inside it. */
  trouble: Severity | undefined;
  /** Whether it is, or hides, the selected node; and likewise a match of the search. */
  selected: boolean;
  found: boolean;
  cursor: boolean;
  /** Classes for a badge that stands for these nodes. */
  pillClass(nodes: Node[]): string;
}

const tint = ({ colour, strength }: Paint) =>
  colour ? { fill: `color-mix(in srgb, ${colour} ${strength}%, var(--obs-bg))`, stroke: colour } : undefined;

/** An open group's frame, which lies under the lines. */
export function Frame({ box }: { box: Box }) {
  const { x, y, width, height, item } = box;
  return <rect class={`obs-graph-frame obs-graph-${item.kind}`} {...{ x, y, width, height }} rx="8" />;
}

/** Clicks are read from `data-key` and `data-node` by the canvas. */
export function BoxShape({ box, paint, trouble, selected, found, cursor, pillClass }: BoxProps) {
  const { item, face, open, width } = box;
  const group = isGroup(item);
  const height = open ? HEADER : box.height;
  const start = group ? PAD + CHEVRON : PAD;
  const end = item.node?.role === "input" || item.node?.role === "output";
  const rx = end ? Math.min(12.5, height / 2) : 6;
  const about = item.node && [item.node.name, item.node.op, tensorText(item.node, String)];
  const heading = face.titleWidth + (face.aside ? textWidth(face.aside) + 7 : 0);
  const left = end || (!group && face.badges.length === 0) ? (width - heading) / 2 : start;
  let badgeStart = PAD;
  return (
    <g
      class={classes(
        "obs-graph-box",
        `obs-graph-${end ? "end" : item.kind}`,
        open && "obs-graph-open",
        !open && (paint.strength ?? 0) > 30 && "obs-graph-strong",
        found && "obs-graph-found",
      )}
      transform={`translate(${box.x} ${box.y})`}
      role="button"
      aria-label={[face.title, face.aside].filter(Boolean).join(" ")}
      aria-expanded={group ? open : undefined}
      aria-current={selected}
      data-key={item.key}
      data-mark={paint.mark}
    >
      <title>{[...(about ?? []), item.module, paint.words].filter(Boolean).join("\n")}</title>
      {found && !open && (
        <rect class="obs-graph-glow" x="-5" y="-5" width={width + 10} height={height + 10} rx={rx + 4} />
      )}
      {group && !open && <rect class="obs-graph-behind" x="3" y="3" {...{ width, height, rx }} />}
      <rect class="obs-graph-shape" {...{ width, height, rx }} style={open ? undefined : tint(paint)} />
      {!open && paint.shares && (
        <Shares shares={paint.shares} width={width - start - PAD} x={start} y={height - 7} />
      )}
      {group && <path class="obs-graph-chevron" d={open ? "M10 10.5l4 4 4-4" : "M12 8.5l4 4-4 4"} />}
      <text class="obs-graph-title" x={left} y="17" font-size={TITLE_SIZE} font-weight={group ? 600 : 500}>
        {face.title}
      </text>
      {face.aside && <Small x={left + face.titleWidth + 7} y={17} text={face.aside} />}
      {!open && face.about && <Small x={start} y={paint.shares ? 31 : 33} text={face.about} />}
      {item.kind === "call" && (
        <g
          class="obs-graph-info"
          data-node={item.node?.index}
          transform={`translate(${start + heading + 6} 5.5)`}
        >
          <title>About this node</title>
          <rect width="14" height="14" />
          <Icon name="note" />
        </g>
      )}
      {face.badges.map((pill) => {
        badgeStart += pill.width + 4;
        const x = badgeStart - pill.width - 4;
        return (
          <PillShape
            key={pill.text}
            pill={pill}
            x={x}
            y={23}
            kind={`obs-graph-badge ${pillClass(pill.nodes.filter((node) => node !== item.node))}`}
          />
        );
      })}
      {!open &&
        face.stubs.map((pill, at) => {
          const y = height / 2 + (at - face.stubs.length / 2) * (PILL_HEIGHT + 2) + 1;
          const reach = Math.max(6, Math.min(height - 6, y + PILL_HEIGHT / 2));
          return (
            <g key={at} class="obs-graph-line">
              <path d={`M${-STUB_GAP} ${y + PILL_HEIGHT / 2}L0 ${reach}`} />
              <PillShape
                pill={pill}
                x={-STUB_GAP - pill.width}
                y={y}
                kind={`obs-graph-stub ${pillClass(pill.nodes)}`}
              />
            </g>
          );
        })}
      {(selected || cursor) && (
        <rect
          class={selected ? "obs-graph-ring" : "obs-graph-cursor"}
          x="-2.5"
          y="-2.5"
          width={width + 5}
          height={box.height + 5}
          rx={rx + 2}
        />
      )}
      {paint.tag && (
        <Tag
          text={paint.tag}
          end={open ? width - 8 : width / 2 - 8}
          open={open}
          colour={open ? undefined : paint.colour}
        />
      )}
      {trouble && (
        <g class="obs-graph-trouble" transform={`translate(${width - 7} -5)`}>
          <circle cx="7" cy="7" r="9" />
          <Icon name={trouble} tone={trouble === "note" ? "muted" : trouble} label={trouble} />
        </g>
      )}
    </g>
  );
}

function Small({ x, y, text }: { x: number; y: number; text: string }) {
  return (
    <text class="obs-graph-small" {...{ x, y }} font-size={SMALL_SIZE}>
      {text}
    </text>
  );
}

function PillShape({ pill, x, y, kind }: { pill: Pill; x: number; y: number; kind: string }) {
  const lines = pill.nodes.map(
    (node) => `${node.label || node.name}: ${node.quant || tensorText(node, String)}`,
  );
  return (
    <g class={kind} transform={`translate(${x} ${y})`} data-node={pill.nodes[0].index}>
      <title>{lines.slice(0, 12).join("\n")}</title>
      <rect width={pill.width} height={PILL_HEIGHT} rx="4" />
      <Small x={5} y={11.5} text={pill.text} />
    </g>
  );
}

/** On a box it keeps to the left, clear of the line that comes in and of that line's label. */
function Tag({ text, end, open, colour }: { text: string; end: number; open: boolean; colour?: string }) {
  const width = textWidth(text, SMALL_SIZE - 1, 600) + 10;
  return (
    <g
      class="obs-graph-tag"
      transform={`translate(${open ? end - width : Math.max(-16, Math.min(-6, end - width))} ${open ? 5 : -10})`}
    >
      <rect width={width} height="14" rx="7" style={{ stroke: colour }} />
      <text x="5" y="10.5" font-size={SMALL_SIZE - 1} font-weight="600">
        {text}
      </text>
    </g>
  );
}

function Shares({
  shares,
  width,
  x,
  y,
}: {
  shares: NonNullable<Paint["shares"]>;
  width: number;
  x: number;
  y: number;
}) {
  let end = x;
  return (
    <>
      {shares.map(({ colour, share }) => {
        end += share * width;
        return (
          <rect
            key={end}
            x={end - share * width}
            y={y}
            width={Math.max(1.5, share * width - 1)}
            height="3.5"
            style={{ fill: colour }}
          />
        );
      })}
    </>
  );
}
