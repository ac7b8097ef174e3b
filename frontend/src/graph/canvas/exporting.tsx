import { render } from "preact";
import { Drawing, type Picture } from "./Drawing";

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
export function toSvg(pictures: Picture[], host: HTMLElement): string {
  const starts = pictures.map((_, at) =>
    pictures.slice(0, at).reduce((sum, { scene }) => sum + scene.width, 0),
  );
  const width = Math.ceil(pictures.reduce((sum, { scene }) => sum + scene.width, 0));
  const height = Math.ceil(Math.max(...pictures.map(({ scene }) => scene.height)));
  const stage = host.appendChild(document.createElement("div"));
  stage.hidden = true;
  render(
    <svg {...{ width, height }} viewBox={`0 0 ${width} ${height}`}>
      <title>Graph</title>
      <rect {...{ width, height }} style={{ fill: "var(--obs-bg)" }} />
      {pictures.map((picture, at) => (
        <g key={at} transform={`translate(${starts[at]} 0)`}>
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
