import assert from "node:assert/strict";
import { test } from "node:test";
import { nest, squarify } from "./tiling";

test("rectangles have the areas of their values, stay in the room and do not overlap", () => {
  const values = [6, 6, 4, 3, 2, 2, 1];
  const placed = squarify(values, { x: 0, y: 0, width: 6, height: 4 });
  const near = 1e-9;
  for (const [index, one] of placed.entries()) {
    assert.ok(Math.abs(one.width * one.height - values[index]) < near);
    assert.ok(one.x + one.width < 6 + near && one.y + one.height < 4 + near);
    assert.ok(Math.max(one.width / one.height, one.height / one.width) < 3);
    for (const other of placed.slice(0, index)) {
      const across = Math.min(one.x + one.width, other.x + other.width) - Math.max(one.x, other.x);
      const down = Math.min(one.y + one.height, other.y + other.height) - Math.max(one.y, other.y);
      assert.ok(across < near || down < near);
    }
  }
});

test("groups sum their tiles, and one that holds a single thing merges with it", () => {
  const tile = (path: string, value: number) => ({ path: path.split("."), value, category: "", link: null });
  const root = nest([tile("a.x", 1), tile("a.y", 2), tile("b.c.d", 5), tile("empty", 0)]);
  assert.deepEqual(
    root.children.map((group) => [group.name, group.value]),
    [
      ["b.c.d", 5],
      ["a", 3],
    ],
  );
});
