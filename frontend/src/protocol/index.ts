/** What Python sends to the explorer. `observatory/views/source.py` is the other end. */

export type * from "./graph";
export type * from "./link";
export type * from "./outline";
export type * from "./source";
export type * from "./views";
