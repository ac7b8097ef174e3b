import assert from "node:assert/strict";
import { test } from "node:test";
import { fromHash, toHash } from "./address";

test("a selection survives the address, whatever its node is called", () => {
  const selection = { session: 1, record: 0, lens: null, method: "forward", node: "a/b&c=d #é" };
  assert.deepEqual(fromHash(toHash(selection)), selection);
});

test("an address that names nothing selects nothing", () => {
  for (const hash of ["", "#", "#%", "#record=seven"]) assert.equal(fromHash(hash), null);
});
