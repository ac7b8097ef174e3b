import type { Status } from "../protocol";
import { Icon } from "../shared/Icon";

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
      return <Icon name="check" tone="good" label="ok" />;
  }
}
