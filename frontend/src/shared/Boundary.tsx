import type { ComponentChildren } from "preact";
import { useErrorBoundary } from "preact/hooks";
import { Icon } from "./Icon";
import { Notice } from "./Notice";
import { describeError } from "./useRequest";

/** Keeps one view that cannot be drawn, perhaps from someone's own lens, from taking the rest with it. */
export function Boundary({ children }: { children: ComponentChildren }) {
  const [error, retry] = useErrorBoundary((cause) => console.error(cause));
  if (!error) return <>{children}</>;
  return (
    <Notice>
      <Icon name="warning" tone="warning" />
      This could not be drawn: {describeError(error)}
      <button type="button" class="obs-link" onClick={retry}>
        Try again
      </button>
    </Notice>
  );
}
