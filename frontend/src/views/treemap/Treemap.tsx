import "./treemap.css";
import { useMemo, useRef, useState } from "preact/hooks";
import type { TreemapView } from "../../protocol";
import { classes } from "../../shared/classes";
import { IconButton } from "../../shared/controls";
import { formatBytes, formatNumber } from "../../shared/format";
import { useSize } from "../../shared/useSize";
import { pointerIn, type Tip, Tooltip } from "../chart/parts";
import { isSelected, useSurroundings } from "../context";
import { type Group, largestTile, nest, place } from "./tiling";

const HEIGHT = 280;
const COLOURS = 7;
const UNNAMED = "other";

/** A click on a group's name fills the map with that group, and a click on a tile follows its link. */
export function Treemap({ view }: { view: TreemapView }) {
  const { selection, go } = useSurroundings();
  const room = useRef<HTMLDivElement>(null);
  const { width } = useSize(room);
  const root = useMemo(() => nest(view.tiles), [view]);
  const [opened, setOpened] = useState<Group[]>([]);
  const [tip, setTip] = useState<Tip | null>(null);
  const current = useMemo(
    () => (opened.length > 0 && find(root, opened[opened.length - 1].path)) || root,
    [root, opened],
  );
  const placed = useMemo(() => place(current, { x: 0, y: 0, width, height: HEIGHT }), [current, width]);

  const categories = useMemo(() => [...new Set(view.tiles.map((tile) => tile.category))].sort(), [view]);
  const named = categories.filter(Boolean);
  const colourOf = (category: string) =>
    `var(--obs-series-${category ? named.indexOf(category) % COLOURS : COLOURS})`;
  const amount = (value: number) =>
    view.unit === "bytes" ? formatBytes(value) : `${formatNumber(Number(value.toPrecision(3)))} ${view.unit}`;
  const describe = (group: Group) =>
    `${amount(group.value)}, ${((100 * group.value) / root.value).toFixed(1)}%`;

  return (
    <>
      <div class="obs-toolbar obs-legend obs-treemap-legend">
        {[...named, ...(categories.includes("") ? [""] : [])].map((category) => (
          <div key={category}>
            <span style={{ background: colourOf(category) }} />
            {category || UNNAMED}
          </div>
        ))}
        <div class="obs-spacer" />
        {current !== root && (
          <IconButton
            icon="back"
            label={`Leave ${current.path.join(".")}`}
            text={current.path.join(".")}
            onClick={() => setOpened(opened.slice(0, -1))}
          />
        )}
      </div>
      <div
        ref={room}
        class="obs-treemap"
        style={{ height: `${HEIGHT}px` }}
        onPointerLeave={() => setTip(null)}
      >
        {placed.map(({ group, titled, x, y, width, height }) => {
          const path = group.path.join(".");
          const category = titled ? "" : (largestTile(group)?.category ?? "");
          const link = group.tile?.link;
          return (
            <button
              key={JSON.stringify(group.path)}
              type="button"
              class={classes(
                titled ? "obs-treemap-group" : "obs-tile",
                width < 28 && "obs-tiny",
                height < 15 && "obs-tiny",
              )}
              style={{
                left: `${x}px`,
                top: `${y}px`,
                width: `${width}px`,
                height: `${height}px`,
                "--obs-colour": colourOf(category),
              }}
              aria-label={`${path}: ${describe(group)}`}
              aria-current={isSelected(link, selection)}
              onClick={() => (group.children.length > 0 ? setOpened([...opened, group]) : link && go(link))}
              onPointerMove={(event) => {
                const at = pointerIn(event);
                const lines = [describe(group), ...(category ? [category] : [])];
                setTip({ x: x + at.x, y: y + at.y, title: path, lines, tone: null });
              }}
            >
              <span>{group.name}</span>
              {(titled ? width >= 130 : height >= 32) && <span class="obs-muted">{amount(group.value)}</span>}
            </button>
          );
        })}
        {tip && <Tooltip tip={tip} width={width} height={HEIGHT} />}
      </div>
    </>
  );
}

/** The group at a path, which an update of the view may have taken away. */
function find(group: Group, path: string[]): Group | undefined {
  if (group.path.length === path.length) return group;
  const child = group.children.find((it) => it.path.every((name, index) => name === path[index]));
  return child && find(child, path);
}
