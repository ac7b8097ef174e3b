/** Colours and cursor moves (CSI), titles and links (OSC), and the short escapes. None spans a line. */
// biome-ignore lint/suspicious/noControlCharactersInRegex: they are what it is there to find.
const ANSI = /\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)?|[ -/]*[0-~])?/g;

export function splitLines(text: string): string[] {
  const lines = text.replace(ANSI, "").split(/\r?\n/);
  if (lines.at(-1) === "") lines.pop();
  return lines;
}

/** The numbers of the lines whose level is one of `wanted`. Null wants them all. */
export function linesAtLevels(count: number, levels: string, wanted: string | null): number[] {
  const all = Array.from({ length: count }, (_, line) => line);
  return wanted === null ? all : all.filter((line) => wanted.includes(levels[line] ?? "I"));
}

/** The positions in `shown` of the lines that pass a test. */
export function positionsWhere(shown: number[], test: (line: number) => boolean): number[] {
  const positions: number[] = [];
  for (const [position, line] of shown.entries()) if (test(line)) positions.push(position);
  return positions;
}
