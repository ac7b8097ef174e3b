import type { Selection, Source } from "../protocol";
import { inflate } from "./inflate";

interface Traits {
  revision: number;
  lens: string | null;
  selection: Selection | null;
  token: string;
  outline: DataView | null;
}

type Reply = { id: string; error: string | null };
type Listener = (reply: Reply, buffers: DataView[]) => void;

/** The part of anywidget's model that the explorer uses. */
export interface Model {
  get<K extends keyof Traits>(name: K): Traits[K];
  set<K extends keyof Traits>(name: K, value: Traits[K]): void;
  save_changes(): void;
  send(message: object): void;
  on(event: string, listener: Listener): void;
  off(event: string, listener: Listener): void;
}

function listen(model: Model, event: string, listener: Listener): () => void {
  model.on(event, listener);
  return () => model.off(event, listener);
}

/** Every view of a widget, in every browser tab, hears every reply, so ids must differ between them. */
function requestId(): string {
  return crypto.getRandomValues(new Uint32Array(2)).join("-");
}

/** Answers by asking Python. A request never times out, as the kernel may be lowering for minutes. */
export function kernelSource(model: Model): Source {
  return {
    live: true,
    lens: model.get("lens"),
    request(what, params) {
      const outline = what === "outline" && model.get("outline");
      if (outline && outline.byteLength > 0) return inflate(outline);
      return new Promise((resolve, reject) => {
        const id = requestId();
        const stop = listen(model, "msg:custom", (reply, buffers) => {
          if (reply.id !== id) return;
          stop();
          if (reply.error) reject(new Error(reply.error));
          else resolve(inflate(buffers[0]));
        });
        model.send({ id, what, params });
      });
    },
    onChange: (listener) => listen(model, "change:revision", () => listener()),
    selection: {
      get: () => model.get("selection"),
      set(selection) {
        model.set("selection", selection);
        model.save_changes();
      },
      subscribe: (listener) =>
        listen(model, "change:selection", () => {
          const selection = model.get("selection");
          if (selection) listener(selection);
        }),
    },
  };
}
