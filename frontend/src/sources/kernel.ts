import type { Selection, Source } from "../protocol";
import { inflate } from "./inflate";
import { Look } from "./look";

export const LOST =
  "The kernel that recorded this has gone. In a new one, `%observatory open` shows all that it recorded.";

interface Traits {
  revision: number;
  lens: string | null;
  selection: Selection | null;
  token: string;
  outline: DataView | null;
}

type Reply = { id: string; error: string | null };
type Listener = (reply: Reply, buffers: DataView[]) => void;

type StatusListener = (kernel: unknown, status?: string) => void;
type Signal = Record<"connect" | "disconnect", (it: StatusListener) => void>;

/** The part of anywidget's model that the explorer uses. */
export interface Model {
  get<K extends keyof Traits>(name: K): Traits[K];
  set<K extends keyof Traits>(name: K, value: Traits[K]): void;
  save_changes(): void;
  send(message: object): void;
  on(event: string, listener: Listener): void;
  off(event: string, listener: Listener): void;
  /** Only JupyterLab and Notebook give the kernel away. */
  widget_manager?: {
    kernel?: { statusChanged?: Signal; disposed?: Signal } | null;
  };
}

function listen(model: Model, event: string, listener: Listener): () => void {
  model.on(event, listener);
  return () => model.off(event, listener);
}

/** Every view of a widget, in every browser tab, hears every reply, so ids must differ between them. */
function requestId(): string {
  return crypto.getRandomValues(new Uint32Array(2)).join("-");
}

/** Settles when the kernel dies, is restarted or is shut down. No message of its own tells a widget that. */
function kernelLost(model: Model, signal: AbortSignal): Promise<void> {
  const kernel = model.widget_manager?.kernel;
  return new Promise((resolve) => {
    const onStatus: StatusListener = (_, status) => /restarting|dead/.test(status ?? "") && resolve();
    const onDisposed = () => resolve();
    // A cell that is scrolled into sight only later finds that the kernel has already gone.
    if (kernel === null) resolve();
    kernel?.statusChanged?.connect(onStatus);
    kernel?.disposed?.connect(onDisposed);
    signal.addEventListener("abort", () => {
      kernel?.statusChanged?.disconnect(onStatus);
      kernel?.disposed?.disconnect(onDisposed);
    });
  });
}

/** Answers by asking Python. A request never times out, as the kernel may be lowering for minutes. */
export function kernelSource(model: Model, signal: AbortSignal): Source {
  let alive = true;
  const lost = kernelLost(model, signal).then(() => {
    alive = false;
  });
  return {
    live: true,
    look: new Look(),
    onLost(listener) {
      let wanted = true;
      lost.then(() => wanted && listener());
      return () => {
        wanted = false;
      };
    },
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
        lost.then(() => reject(new Error(LOST)));
        if (alive) model.send({ id, what, params });
      });
    },
    onChange: (listener) => listen(model, "change:revision", () => listener()),
    selection: {
      get: () => model.get("selection"),
      set(selection) {
        model.set("selection", selection);
        if (alive) model.save_changes();
      },
      subscribe: (listener) =>
        listen(model, "change:selection", () => {
          const selection = model.get("selection");
          if (selection) listener(selection);
        }),
    },
  };
}
