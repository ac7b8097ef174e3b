export const mentionsDecibels = (value: unknown) => /\bdB\b/.test(JSON.stringify(value));

/** `DECIBELS_MEAN` in `observatory/schema/words.py` says the same under a cell. */
export const DECIBELS_MEAN =
  "Accuracy is in dB (SQNR), and higher is better: " +
  "the error is a tenth of the result at 20 dB, and a hundredth at 40 dB.";

export function Decibels() {
  return <p class="obs-view-note obs-decibels">{DECIBELS_MEAN}</p>;
}
