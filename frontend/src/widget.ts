import { mount } from "./mount";
import { kernelSource, type Model } from "./sources/kernel";

/** The summary is for a saved notebook with no kernel. A rule hides it whenever it reaches the page. */
function hideSummary(token: string): () => void {
  const style = document.createElement("style");
  style.textContent = `.observatory-static[data-observatory="${CSS.escape(token)}"] { display: none !important; }`;
  document.head.append(style);
  return () => style.remove();
}

function render({ model, el }: { model: Model; el: HTMLElement }): () => void {
  // JupyterLab leaves keys alone inside an element with this mark.
  el.dataset.lmSuppressShortcuts = "true";
  el.classList.add("obs-widget");
  const showSummary = hideSummary(model.get("token"));
  const unmount = mount(el, kernelSource(model));
  return () => {
    unmount();
    showSummary();
  };
}

export default { render };
