import type { ComponentChildren } from "preact";
import { Tabs } from "../../explorer/Tabs";
import { IconButton } from "../../shared/controls";

type Page = "Changes" | "Node" | "History";

interface Props {
  /** The pages that there are, of which `wanted` is shown, or else the first. */
  pages: Partial<Record<Page, ComponentChildren>>;
  wanted: string;
  /** Stands beside the tabs. */
  extra: ComponentChildren;
  onPage(page: Page): void;
  onClose: (() => void) | null;
}

/** The panel beside the graph. */
export function Inspector({ pages, wanted, extra, onPage, onClose }: Props) {
  const names = (Object.keys(pages) as Page[]).filter((name) => pages[name]);
  if (names.length === 0) return null;
  const current = names.find((name) => name === wanted) ?? names[0];
  return (
    <aside class="obs-graph-inspector" aria-label="Inspector" data-page={current}>
      <header>
        <Tabs label="Inspector" tabs={names.map((name) => [name, name])} current={current} onPick={onPage} />
        {extra}
        {onClose && <IconButton icon="close" label="Clear the selection" onClick={onClose} />}
      </header>
      {pages[current]}
    </aside>
  );
}
