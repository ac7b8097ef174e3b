import "./graph.css";
import type { ComponentChildren } from "preact";
import { useLayoutEffect, useMemo, useRef } from "preact/hooks";
import type { Link, OverlayView, Source } from "../protocol";
import { classes } from "../shared/classes";
import { Checkbox, IconButton } from "../shared/controls";
import { download } from "../shared/files";
import { consume } from "../shared/keys";
import { useLook } from "../sources/look";
import { Canvas } from "./canvas/Canvas";
import { toSvg } from "./canvas/exporting";
import type { Tether } from "./canvas/useCamera";
import { type Difference, type Mark, SIGNS } from "./change/diff";
import type { Node } from "./model/graph";
import { MARKS } from "./paint/colouring";
import { Legend } from "./paint/Legend";
import { Changes } from "./panel/Changes";
import { History } from "./panel/History";
import { Inspector } from "./panel/Inspector";
import { NodePanel } from "./panel/NodePanel";
import { Search } from "./panel/Search";
import { holds, type Shown, usePictures } from "./usePictures";

interface Props extends Shown {
  source: Source;
  overlays: OverlayView[];
  /** Those of the record's other methods too, so that a category has one colour in all of them. */
  ofAllMethods?: OverlayView[];
  /** The controls that choose which graphs are shown. */
  chooser?: ComponentChildren;
  onPick(node: Node | null): void;
  onGo(session: number, link: Link): void;
}

const NONE: OverlayView[] = [];

/** One graph or two, with the toolbar above and the inspector beside. */
export function Workspace({ source, overlays, ofAllMethods = NONE, chooser, onPick, onGo, ...shown }: Props) {
  const { graphs, places, sessions, selected } = shown;
  const root = useRef<HTMLDivElement>(null);
  const { look } = source;
  const [rawWanted, setRaw] = useLook(look, "raw");
  const [query, setQuery] = useLook(look, "search");
  const [overlayTitle, setOverlay] = useLook(look, "overlay");
  const [category, setCategory] = useLook(look, "only");
  const overlay = overlays.find(({ title }) => title === overlayTitle);
  const only = ((overlay || !overlayTitle) && category) || null;
  const { pictures, focused, folds, difference, raw } = usePictures(shown, {
    raw: !!rawWanted,
    query,
    overlay,
    ofAllMethods,
    only,
    look,
  });

  // Where a selection was made decides whether the canvas jumps to it, and which page the inspector turns to.
  const picked = useRef<{ node: Node | null; by: number | "list" | "other" }>({ node: null, by: "other" });
  const pick = (by: typeof picked.current.by) => (node: Node | null) => {
    picked.current = { node, by };
    onPick(node);
  };
  const pickedBy = picked.current.node === selected ? picked.current.by : "other";
  const [page, setPage] = useLook(look, "panel");
  useLayoutEffect(() => {
    if (selected && pickedBy === "list") setPage("Changes");
    else if (selected && page === "Changes") setPage("");
  }, [selected]);

  const tether = useMemo((): Tether => new Set(), []);
  const extent = {
    width: Math.max(...folds.scenes.map(({ width }) => width)),
    height: Math.max(...folds.scenes.map(({ height }) => height)),
  };
  const matches = useMemo(() => {
    const [last, first] = pictures.map((picture) => picture.matches).reverse();
    return [...last, ...(first ?? []).filter((node) => first !== last && !difference?.twins.has(node))];
  }, [pictures[0].matches]);
  const side = selected ? graphs.findLastIndex((graph) => holds(graph, selected)) : 0;
  const session = sessions.find(({ key }) => key === places[side].session);
  const foldable = pictures.some(({ scene }) => scene.tree.groups.length);

  const onKeyDown = (event: KeyboardEvent) => {
    if (event.key !== "/" || event.target instanceof HTMLInputElement) return;
    consume(event);
    root.current?.querySelector<HTMLElement>("input[type=search]")?.focus();
  };
  const save = () => {
    const own = places[places.length - 1];
    const name = sessions.find(({ key }) => key === own.session)?.name;
    const subject = difference
      ? tallyOf(difference)
          .map(([, text]) => text)
          .join(", ") || "no change"
      : (overlay?.title ?? "Op type");
    const caption = {
      title: [name, own.label, own.method, subject].filter(Boolean).join(" · "),
      note: (!difference && overlay?.note) || "",
      sides: difference ? places.map(({ label }) => label) : [],
    };
    if (root.current) download(`${own.label}.svg`, "image/svg+xml", toSvg(pictures, caption, root.current));
  };
  const toggleFullScreen = () =>
    document.fullscreenElement === root.current
      ? document.exitFullscreen()
      : root.current?.requestFullscreen();

  return (
    <div
      ref={root}
      class={classes("obs-graph", difference && "obs-graph-pair")}
      role="group"
      aria-label="Graph explorer"
      onKeyDown={onKeyDown}
    >
      <div class="obs-graph-bar">
        {chooser && <div class="obs-toolbar">{chooser}</div>}
        <div class="obs-toolbar obs-graph-tools">
          <Search {...{ query, matches, selected }} onQuery={setQuery} onPick={pick("other")} />
          <span class="obs-spacer" />
          <span title="Draw weights, quantize, dequantize and getitem nodes as boxes of their own">
            <Checkbox
              label="Raw"
              checked={raw}
              onChange={(checked) => {
                setRaw(checked ? "1" : "");
                if (!checked && !rawWanted) onPick(null);
              }}
            />
          </span>
          {[true, false].map((open) => (
            <FoldButton key={open} open={open} disabled={!foldable} onClick={() => folds.openAll(open)} />
          ))}

          <IconButton icon="download" label="Save as SVG" onClick={save} />
          {document.fullscreenEnabled && (
            <IconButton icon="expand" label="Graph in full screen" onClick={toggleFullScreen} />
          )}
        </div>
      </div>
      <div class="obs-graph-middle">
        <div class="obs-graph-sides">
          {pictures.map((picture, at) => (
            <div key={at} class="obs-graph-side">
              {difference && <h5 title={places[at].label}>{places[at].label}</h5>}
              <Canvas
                {...{ picture, tether, extent, look }}
                name={`camera${at}`}
                label={difference ? ["Left graph", "Right graph"][at] : "Graph"}
                buttons={at === 0}
                focus={focused[at]}
                centre={pickedBy !== at && !(typeof pickedBy === "number" && !selected)}
                toggled={folds.toggled}
                onPick={pick(at)}
                onToggle={(group) => folds.toggle(group, !picture.scene.boxes.get(group)?.open)}
              />
            </div>
          ))}
        </div>
        <Inspector
          wanted={page || "Node"}
          onPage={setPage}
          onClose={selected && (() => pick(side)(null))}
          extra={difference && <Tally difference={difference} />}
          pages={{
            Changes: difference && <Changes {...{ difference, selected }} onPick={pick("list")} />,
            Node: selected && (
              <NodePanel
                key={selected.id}
                node={selected}
                findings={pictures[side].findings.get(selected) ?? []}
                overlays={side === graphs.length - 1 ? overlays : []}
                change={difference && { difference, earlier: side === 0 }}
                onPick={pick("other")}
              />
            ),
            History: selected && session && (
              <History
                {...{ source, session }}
                place={places[side]}
                node={selected}
                onGo={(link) => onGo(session.key, link)}
              />
            ),
          }}
        />
      </div>
      {!difference && (
        <div class="obs-graph-foot">
          {overlays.length > 0 && (
            <select
              class="obs-input"
              aria-label="Colour by"
              value={overlay?.title ?? ""}
              onChange={(event) => {
                setOverlay(event.currentTarget.value);
                setCategory("");
              }}
            >
              <option value="">Op type</option>
              {overlays.map(({ title }) => (
                <option key={title} value={title}>
                  {title}
                </option>
              ))}
            </select>
          )}
          <Legend
            legend={pictures[0].colouring.legend}
            note={[overlay?.note, overlay?.unit === "dB" && "Higher is better."].filter(Boolean).join(" ")}
            only={only}
            onOnly={(name) => {
              setOverlay(overlay?.title ?? "");
              setCategory(name ?? "");
            }}
          />
        </div>
      )}
    </div>
  );
}

function FoldButton({ open, ...rest }: { open: boolean; disabled: boolean; onClick(): void }) {
  const label = open ? "Open every group" : "Shut every group";
  return (
    <button type="button" class="obs-button" title={label} aria-label={label} {...rest}>
      <svg
        width="14"
        height="14"
        viewBox="0 0 16 16"
        fill="none"
        stroke="currentColor"
        stroke-width="1.5"
        aria-hidden="true"
      >
        <path d={open ? "M2 8h12M5 4.5l3-3 3 3M5 11.5l3 3 3-3" : "M2 8h12M5 2l3 3 3-3M5 14l3-3 3 3"} />
      </svg>
    </button>
  );
}

function tallyOf({ changes }: Difference): [Mark, string][] {
  return MARKS.flatMap((mark): [Mark, string][] => {
    const { length } = changes.filter((change) => change.mark === mark);
    return length > 0 ? [[mark, `${SIGNS[mark]}${length} ${mark}`]] : [];
  });
}

function Tally({ difference }: { difference: Difference }) {
  return (
    <span class="obs-graph-tally" role="status" aria-label="Totals">
      {tallyOf(difference).map(([mark, text]) => (
        <span key={mark} class={`obs-graph-${mark}`}>
          {text}
        </span>
      ))}
    </span>
  );
}
