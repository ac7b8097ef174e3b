import assert from "node:assert/strict";
import { test } from "node:test";
import { linesAtLevels, splitLines } from "./lines";

test("ANSI codes go and every line stays", () => {
  const text = "\x1b[1;31mred\x1b[0m\r\n\x1b]0;unfinished title\n\x1b]8;;target\x07link\x1b(B\x1b\n";
  assert.deepEqual(splitLines(text), ["red", "", "link"]);
});

test("a line with no level counts as information", () => {
  assert.deepEqual(linesAtLevels(4, "EDW", "EW"), [0, 2]);
  assert.deepEqual(linesAtLevels(4, "EDW", "EWI"), [0, 2, 3]);
});
