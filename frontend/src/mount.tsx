import "./shared/theme.css";
import { render } from "preact";
import { Explorer } from "./explorer/Explorer";
import type { Source } from "./protocol";

/** Shows the explorer in `element`. Returns a function that takes it down. */
export function mount(element: HTMLElement, source: Source): () => void {
  render(<Explorer source={source} />, element);
  return () => render(null, element);
}
