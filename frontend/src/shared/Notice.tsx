import type { ComponentChildren } from "preact";
import { useEffect, useState } from "preact/hooks";
import type { Source } from "../protocol";
import { Icon } from "./Icon";
import { Prose } from "./Prose";

const SLOW_MS = 600;

/** A quiet line that stands where content would. */
export function Notice({ children }: { children: ComponentChildren }) {
  return (
    <p class="obs-notice" role="status">
      {children}
    </p>
  );
}

/** Stands for an answer that has not come: nothing at first, then what it waits for, or else the error. */
export function Pending({ source, error }: { source: Source; error?: string }) {
  const [slow, setSlow] = useState(false);
  useEffect(() => {
    const timer = setTimeout(() => setSlow(true), SLOW_MS);
    return () => clearTimeout(timer);
  }, []);

  if (error !== undefined) {
    return (
      <Notice>
        <Icon name="warning" tone="warning" />
        <span>
          <Prose text={error} />
        </span>
      </Notice>
    );
  }
  return slow ? (
    <Notice>
      <Icon name="spinner" />
      {source.live ? "Waiting for the kernel. It may be busy with a cell." : "Loading…"}
    </Notice>
  ) : null;
}
