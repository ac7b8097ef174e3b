import { mount } from "./mount";
import { kernelSource, type Model } from "./sources/kernel";

/** The summary is for a saved notebook with no kernel. A rule hides it whenever it reaches the page. */
function hideSummary(token: string): () => void {
  const style = document.createElement("style");
  style.textContent = `.observatory-static[data-observatory="${CSS.escape(token)}"] { display: none !important; }`;
  document.head.append(style);
  return () => style.remove();
}

/** Keeps keys and right-clicks inside the explorer, where `d` `d` must not delete the cell. */
function shieldFromNotebook(element: HTMLElement): void {
  element.dataset.lmSuppressShortcuts = "true";
  element.dataset.jpSuppressContextMenu = "true";
  // A click on plain text would otherwise focus the cell, and so would any key that reached the notebook.
  element.tabIndex = -1;
  element.addEventListener("keydown", (event) => event.stopPropagation());
}

function render({ model, el }: { model: Model; el: HTMLElement }): () => void {
  shieldFromNotebook(el);
  el.classList.add("obs-widget");
  const showSummary = hideSummary(model.get("token"));
  const ending = new AbortController();
  const unmount = mount(el, kernelSource(model, ending.signal));
  return () => {
    ending.abort();
    unmount();
    showSummary();
  };
}

export default { render };
