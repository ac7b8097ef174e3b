const PAGE = 15;

/** Where an arrow, page, Home or End key moves to in a list, or null for any other key. */
export function stepInList(key: string, index: number, count: number): number | null {
  const steps: Record<string, number> = {
    ArrowDown: 1,
    ArrowUp: -1,
    PageDown: PAGE,
    PageUp: -PAGE,
    End: count,
    Home: -count,
  };
  return key in steps && count > 0 ? Math.max(0, Math.min(count - 1, index + steps[key])) : null;
}

/** Keeps a key that was dealt with from the page and from the notebook around the widget. */
export function consume(event: Event): void {
  event.preventDefault();
  event.stopPropagation();
}
