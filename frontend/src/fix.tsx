import "./shared/theme.css";
import { render } from "preact";
import { FixButtons } from "./fix/FixButtons";
import { type Notebook, notebookFinder, type Rerun, type WidgetManager } from "./fix/notebook";

interface Model {
  get(name: "reruns"): Rerun[];
  get(name: "own_id"): string;
  /** Only that of JupyterLab and Notebook has a kernel. */
  widget_manager?: WidgetManager & { kernel?: unknown };
}

export default {
  render({ model, el }: { model: Model; el: HTMLElement }): () => void {
    const manager = model.widget_manager;
    const canEdit = !!manager && "kernel" in manager;
    let find = (): Notebook | null => null;
    // This must not be awaited: the view that it looks for is ready only once `render` has returned.
    if (canEdit)
      notebookFinder(manager, model.get("own_id"), el).then((found) => {
        find = found;
      });
    render(<FixButtons reruns={model.get("reruns")} findNotebook={() => find()} canEdit={canEdit} />, el);
    return () => render(null, el);
  },
};
