import { render } from "preact";
import { Drawing, type Picture } from "./Drawing";
import { type Caption, headingOf, textWidth } from "./heading";

const PROPERTIES = ["stroke-width", "stroke-dasharray", "stroke-linejoin", "paint-order", "opacity"];

/** Drawing programs know neither `color-mix()` nor what browsers turn it into. */
function plainColours(): (colour: string) => string {
  const pen = document.createElement("canvas").getContext("2d", { willReadFrequently: true });
  const known = new Map([["none", "none"]]);
  return (colour) => {
    if (pen && !known.has(colour)) {
      pen.clearRect(0, 0, 1, 1);
      pen.fillStyle = colour;
      pen.fillRect(0, 0, 1, 1);
      const [red, green, blue, alpha] = pen.getImageData(0, 0, 1, 1).data;
      known.set(colour, alpha ? `rgb(${red},${green},${blue})` : "none");
    }
    return known.get(colour) ?? colour;
  };
}

/** Whole pictures side by side, as a file that needs no style sheet. They take their theme from `host`. */
export function toSvg(pictures: Picture[], caption: Caption, host: HTMLElement): string {
  const widths = pictures.map(({ scene }, at) => Math.max(scene.width, textWidth(caption.sides[at] ?? "")));
  const starts = widths.map((_, at) => widths.slice(0, at).reduce((sum, each) => sum + each, 0));
  const heading = headingOf(caption, pictures[0].colouring.legend, starts);
  const width = Math.ceil(Math.max(heading.width, starts[starts.length - 1] + widths[widths.length - 1]));
  const height = Math.ceil(heading.height + Math.max(...pictures.map(({ scene }) => scene.height)));
  const stage = host.appendChild(document.createElement("div"));
  stage.hidden = true;
  render(
    <svg {...{ width, height }} viewBox={`0 0 ${width} ${height}`}>
      <title>{caption.title}</title>
      <rect {...{ width, height }} style={{ fill: "var(--obs-bg)" }} />
      {heading.drawing}
      {pictures.map((picture, at) => (
        <g key={at} transform={`translate(${starts[at]} ${heading.height})`}>
          <Drawing picture={{ ...picture, matches: [], selected: null }} />
        </g>
      ))}
    </svg>,
    stage,
  );
  const copy = stage.cloneNode(true) as Element;
  const [originals, copies] = [stage, copy].map((root) => root.querySelectorAll("rect, path, text, circle"));
  const plain = plainColours();
  originals.forEach((original, at) => {
    const style = getComputedStyle(original);
    copies[at].removeAttribute("style");
    for (const name of ["fill", "stroke"]) copies[at].setAttribute(name, plain(style.getPropertyValue(name)));
    for (const name of PROPERTIES) copies[at].setAttribute(name, style.getPropertyValue(name));
  });
  render(null, stage);
  stage.remove();
  return new XMLSerializer().serializeToString(copy.children[0]);
}
