import type { Status } from "../protocol";
import { Icon, ToneIcon } from "../shared/Icon";
import type { Branch } from "./branches";

export function StatusIcon({ status }: { status: Status }) {
  switch (status) {
    case "failed":
      return <Icon name="error" tone="error" label="failed" />;
    case "interrupted":
      return <Icon name="paused" tone="warning" label="interrupted" />;
    case "stopped":
      return <Icon name="paused" tone="muted" label="stopped" />;
    case "running":
      return <Icon name="history" tone="muted" label="running" />;
    case "ok":
      // A tick would vouch for it, and a refuted proof or a search that found nothing has finished too.
      return <Icon name="dot" tone="muted" label="finished" />;
  }
}

export function TroubleIcon({ trouble }: { trouble: Branch["trouble"] }) {
  if (trouble === "unchecked") return <Icon name="question" label="not checked" />;
  return <ToneIcon tone={trouble} />;
}
