import type { Tone } from "../protocol";
import { classes, toneClass } from "./classes";

const RING = "M8 1.75a6.25 6.25 0 1 0 0 12.5a6.25 6.25 0 1 0 0-12.5";

/** Strokes on a 16 by 16 grid. */
const PATHS = {
  back: "M13 8H3M7 4L3 8l4 4",
  check: "M3 8.5l3.5 3.5L13 4.5",
  close: "M4 4l8 8M12 4l-8 8",
  copy: "M5.5 5.5h8v8h-8zM10.5 3V2.5h-8v8H3",
  diff: "M8 2v7M4.5 5.5h7M4.5 13h7",
  dot: "M8 6.5a1.5 1.5 0 1 0 0 3a1.5 1.5 0 1 0 0-3",
  down: "M4 6l4 4 4-4",
  download: "M8 2v8M4.5 7L8 10.5 11.5 7M3 13.5h10",
  error: `${RING}M5.75 5.75l4.5 4.5M10.25 5.75l-4.5 4.5`,
  expand: "M9.5 2.5h4v4M6.5 13.5h-4v-4M13.5 2.5l-4 4M2.5 13.5l4-4",
  fit: "M2.5 6V2.5H6M10 2.5h3.5V6M13.5 10v3.5H10M6 13.5H2.5V10",
  folder: "M2 3.5h4l1.5 2H14v7H2z",
  good: `${RING}M5.25 8.25l2 2 3.5-4`,
  graph: "M6 2h4v3.5H6zM2 10.5h4V14H2zM10 10.5h4V14h-4zM8 5.5V8M4 10.5V8h8v2.5",
  history: `${RING}M8 4.5V8l2.5 1.5`,
  left: "M10 4L6 8l4 4",
  link: "M6.5 9.5l3-3M7 4.5l1-1a3.18 3.18 0 0 1 4.5 4.5l-1 1M9 11.5l-1 1A3.18 3.18 0 0 1 3.5 8l1-1",
  minus: "M3 8h10",
  note: `${RING}M8 7.5V11M8 5v.1`,
  paused: `${RING}M6.5 5.75v4.5M9.5 5.75v4.5`,
  play: "M5 3.5v9L12.5 8z",
  plus: "M3 8h10M8 3v10",
  question: `${RING}M6.25 6.5a1.75 1.75 0 1 1 2.6 1.5C8.3 8.3 8 8.6 8 9.1M8 11.25v.1`,
  reset: "M3 2.5V6h3.5M3.3 6A5.2 5.2 0 1 1 3 9.5",
  right: "M6 4l4 4-4 4",
  search: "M7 2.5a4.5 4.5 0 1 0 0 9a4.5 4.5 0 1 0 0-9M10.5 10.5l3 3",
  session: `${RING}M8 6a2 2 0 1 0 0 4a2 2 0 1 0 0-4`,
  sidebar: "M2 3h12v10H2zM6 3v10",
  spinner: "M8 2a6 6 0 1 0 6 6",
  up: "M4 10l4-4 4 4",
  warning: "M8 2l6.5 11.5h-13zM8 6.5v3M8 11.5v.1",
};

export type IconName = keyof typeof PATHS;

/** With a `label` it is read aloud; without, it is decoration. */
export function Icon({ name, tone, label }: { name: IconName; tone?: Tone; label?: string }) {
  return (
    <svg
      class={classes("obs-icon", toneClass(tone), name === "spinner" && "obs-spin")}
      width="14"
      height="14"
      viewBox="0 0 16 16"
      fill="none"
      stroke="currentColor"
      stroke-width="1.5"
      stroke-linecap="round"
      stroke-linejoin="round"
      role="img"
      aria-label={label}
      aria-hidden={!label}
    >
      <path d={PATHS[name]} />
    </svg>
  );
}

/** The shape that goes with a tone, for those who cannot tell its colour. */
export function ToneIcon({ tone }: { tone?: Tone }) {
  return tone && tone !== "muted" ? <Icon name={tone} tone={tone} label={tone} /> : null;
}
