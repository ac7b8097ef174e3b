import type { Tone } from "../protocol";

export function classes(...names: (string | false | null | undefined)[]): string {
  return names.filter(Boolean).join(" ");
}

/** The class that sets `--obs-tone`. */
export function toneClass(tone: Tone | undefined): string {
  return tone ? `obs-tone-${tone}` : "";
}

const SERIES_COLOURS = 8;

export function seriesColour(index: number): string {
  return `var(--obs-series-${index % SERIES_COLOURS})`;
}
