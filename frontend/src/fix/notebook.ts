/** The notebook around a widget, in JupyterLab and Notebook 7. Only their public interfaces are used. */

export interface NotebookCell {
  model: { id: string; sharedModel: { getSource(): string; setSource(text: string): void } };
}

export interface Notebook {
  widgets: readonly NotebookCell[];
  activeCellIndex: number;
  deselectAll(): void;
  select(cell: NotebookCell): void;
  scrollToCell(cell: NotebookCell): Promise<void>;
}

interface LuminoWidget {
  parent: LuminoWidget | null;
}

export interface WidgetManager {
  get_model(
    id: string,
  ): Promise<{ views?: Record<string, Promise<{ el: Element; luminoWidget?: LuminoWidget }>> }>;
}

/** A cell that must run again for a fix to take effect. `observatory/views/fix_buttons.py` makes these. */
export interface Rerun {
  id: string | null;
  name: string;
  /** As it was when it last ran. */
  before: string;
  /** The same text, unless the fix changes this cell. */
  after: string;
}

/** Gives a function that finds the notebook at once, as a click must be answered before it reaches JupyterLab. */
export async function notebookFinder(manager: WidgetManager, modelId: string, element: Element) {
  const model = await manager.get_model(modelId);
  const views = await Promise.all(Object.values(model.views ?? {}));
  const own = views.find(({ el }) => el.contains(element));
  return (): Notebook | null => {
    for (let widget = own?.luminoWidget ?? null; widget; widget = widget.parent)
      if ("activeCellIndex" in widget && "scrollToCell" in widget) return widget as unknown as Notebook;
    return null;
  };
}

export const holds = (cell: NotebookCell, text: string) =>
  cell.model.sharedModel.getSource().trim() === text.trim();

/** By its id or, where the kernel was told none, as the only cell with that text. */
export function cellOf(notebook: Notebook, { id, before, after }: Rerun): NotebookCell | undefined {
  if (id !== null) return notebook.widgets.find((cell) => cell.model.id === id);
  const alike = notebook.widgets.filter((cell) => holds(cell, before) || holds(cell, after));
  return alike.length === 1 ? alike[0] : undefined;
}

/** JupyterLab's command to run a cell runs all that are selected, from the top, and stops at an error. */
export function selectOnly(notebook: Notebook, cells: NotebookCell[]): void {
  notebook.activeCellIndex = notebook.widgets.indexOf(cells[cells.length - 1]);
  notebook.deselectAll();
  for (const cell of cells.length > 1 ? cells : []) notebook.select(cell);
}
