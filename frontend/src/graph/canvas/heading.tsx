/** What a saved picture says about itself: its title, its legend and the name of each side. */

import { FONT } from "../layout/faces";
import { HEAT, type Legend, STRONGEST } from "../paint/colouring";

export interface Caption {
  title: string;
  note: string;
  /** Empty for a single graph. */
  sides: string[];
}

const MARGIN = 16;
const LINE = 22;
const SWATCH = 11;
const LETTER = 7.4;

/** Generous, since the program that opens the file may have another font. */
export const textWidth = (text: string) => text.length * LETTER + 2 * MARGIN;

function keysOf(legend: Legend): { colour: string; text: string }[] {
  if ("categories" in legend) return legend.categories.map(({ name, colour }) => ({ colour, text: name }));
  const heat = (percent: number) => `color-mix(in srgb, ${HEAT} ${percent}%, var(--obs-bg))`;
  return [
    { colour: heat(4), text: legend.from },
    { colour: heat(STRONGEST), text: `${legend.to} (${legend.about})` },
  ];
}

/** `starts` has the left edge of each side. */
export function headingOf({ title, note, sides }: Caption, legend: Legend, starts: number[]) {
  const keys = keysOf(legend);
  const lefts = keys.map((_, at) =>
    keys.slice(0, at).reduce((sum, { text }) => sum + textWidth(text), MARGIN),
  );
  const legendWidth = keys.reduce((sum, { text }) => sum + textWidth(text), MARGIN);
  const lines = 2 + Number(!!note) + Number(sides.length > 0);
  const baseline = (line: number) => MARGIN / 2 + line * LINE;
  const text = (words: string, x: number, line: number, weight = 400) => (
    <text key={x} x={x} y={baseline(line)} font-weight={weight} style={{ fill: "var(--obs-fg)" }}>
      {words}
    </text>
  );
  const drawing = (
    <g font-family={FONT} font-size="12">
      {text(title, MARGIN, 1, 700)}
      {keys.map(({ colour, text: words }, at) => (
        <g key={words}>
          <rect
            x={lefts[at]}
            y={baseline(2) - SWATCH + 1}
            width={SWATCH}
            height={SWATCH}
            style={{ fill: colour, stroke: "var(--obs-border)" }}
          />
          {text(words, lefts[at] + SWATCH + 5, 2)}
        </g>
      ))}
      {note && text(note, MARGIN, 3)}
      {sides.map((side, at) => text(side, starts[at] + MARGIN, lines, 700))}
    </g>
  );
  return {
    drawing,
    width: Math.max(textWidth(title), textWidth(note), legendWidth),
    height: baseline(lines) + 4,
  };
}
