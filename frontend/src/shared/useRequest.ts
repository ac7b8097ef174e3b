import { useEffect, useState } from "preact/hooks";
import type { Requests, Source } from "../protocol";

export interface Answer<T> {
  /** Undefined until the first answer comes. It stays in place while a newer one is on its way. */
  data?: T;
  error?: string;
}

export function describeError(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/**
 * Asks the source, and asks again whenever more has been recorded. Null `params` ask nothing.
 * A graph is asked for only once, as its key is its content.
 */
export function useRequest<K extends keyof Requests>(
  source: Source,
  what: K,
  params: Requests[K]["params"] | null,
): Answer<Requests[K]["answer"]> {
  const asked = JSON.stringify([what, params]);
  const [state, setState] = useState<{ asked: string; answer: Answer<Requests[K]["answer"]> } | null>(null);

  useEffect(() => {
    if (!params) return;
    let wanted = true;
    let waiting = false;
    let stale = false;
    // One request at a time, so that a busy kernel does not come back to a queue of them.
    const ask = async () => {
      stale = waiting;
      if (waiting) return;
      waiting = true;
      const answer = await source.request(what, params).then(
        (data) => ({ data }),
        (error) => ({ error: describeError(error) }),
      );
      waiting = false;
      if (!wanted) return;
      setState({ asked, answer });
      if (stale) ask();
    };
    ask();
    const stop = what === "graph" ? undefined : source.onChange(ask);
    return () => {
      wanted = false;
      stop?.();
    };
  }, [source, asked]);

  return state?.asked === asked ? state.answer : {};
}
