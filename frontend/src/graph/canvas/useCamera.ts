import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import type { Look } from "../../sources/look";
import type { Size } from "../layout/arrange";
import { boxOf, type Scene } from "../layout/scene";
import type { Item } from "../layout/tree";
import { type Camera, confined, firstZoom, heartOf, including, lookAt, panned, READING_ZOOM } from "./camera";

export type Move = (camera: Camera, scene: Scene) => Camera;

/** Canvases that share one pan and zoom together. */
export type Tether = Set<(move: Move) => void>;

export interface Aim {
  scene: Scene;
  /** The size to choose the first zoom by, so that two graphs side by side open at the same one. */
  extent: Size;
  /** Is brought into sight whenever it changes. */
  focus: Item | undefined;
  /** False where the user has just clicked it, and would lose it if it jumped to the middle. */
  centre: boolean;
  /** The key of the group that was opened or shut last. It stays where it is on the screen. */
  toggled: string | null;
  tether: Tether;
  /** A copied link has the camera in this setting of the look. */
  look: Look;
  name: string;
}

/** Tells one picture from another well enough that a link's camera is not used on the wrong one. */
function tagOf(scene: Scene, focus: Item | undefined): string {
  return [Math.round(scene.width), Math.round(scene.height), focus?.key ?? ""].join(" ");
}

/** By the point in the middle, which holds in a window of another size. */
function inWords({ x, y, zoom }: Camera, view: Size, tag: string): string {
  const middle = [(view.width / 2 - x) / zoom, (view.height / 2 - y) / zoom];
  return [...middle.map((at) => at.toFixed(1)), zoom.toPrecision(4), tag].join();
}

function cameraIn(words: string | undefined, view: Size, tag: string): Camera | null {
  const parts = (words ?? "").split(",");
  const [x, y, zoom] = parts.map(Number);
  if (parts.slice(3).join() !== tag || !Number.isFinite(x + y + zoom) || zoom <= 0) return null;
  return { zoom, x: view.width / 2 - x * zoom, y: view.height / 2 - y * zoom };
}

export function useCamera({ scene, extent, focus, centre, toggled, tether, look, name }: Aim, view: Size) {
  const [camera, setCamera] = useState<Camera | null>(null);
  const seen = useRef<{ scene: Scene; focus: Item | undefined; view: Size; untouched: boolean } | null>(null);
  const current = useRef(camera);
  const set = (next: Camera) => {
    current.current = next;
    setCamera(next);
  };

  useLayoutEffect(() => {
    if (!view.width || !view.height) return;
    const [last, box] = [seen.current, boxOf(scene, focus)];
    const resized = last?.view !== view;
    let next = current.current;
    let untouched = false;
    const linked = cameraIn(look.settings[name], view, tagOf(scene, focus));
    if (linked) next = linked;
    else if (!last || !next || last.scene.tree !== scene.tree || (resized && last.untouched && centre)) {
      const first = box ?? scene.boxes.values().next().value;
      const point = first && (box ? heartOf(box) : { x: heartOf(first).x, y: 0 });
      next = lookAt(point ?? { x: 0, y: 0 }, firstZoom(extent, view), scene, view);
      untouched = true;
    } else {
      next = panned(next, (view.width - last.view.width) / 2, 0);
      if (last.scene !== scene) next = afterFolding(next, last.scene, scene, toggled, view);
      const refocused = last.focus !== focus;
      if (box && refocused && centre) {
        const zoom = next.zoom < 0.6 ? READING_ZOOM : next.zoom;
        next = lookAt(heartOf(box), zoom, scene, view);
      } else if (box && (refocused || resized))
        next = including(next, { ...box, height: Math.min(box.height, 60) }, view);
    }
    seen.current = { scene, focus, view, untouched };
    set(confined(next, scene, view));
  }, [scene, focus, view, look.arrivals]);

  useEffect(
    () =>
      look.offer(name, () => {
        const [now, last] = [current.current, seen.current];
        return now && last && !last.untouched ? inWords(now, last.view, tagOf(last.scene, last.focus)) : "";
      }),
    [look, name],
  );

  useEffect(() => {
    const follow = (move: Move) => {
      if (!current.current || !seen.current) return;
      seen.current.untouched = false;
      look.set(name, "");
      set(confined(move(current.current, scene), scene, view));
    };
    tether.add(follow);
    return () => tether.delete(follow);
  }, [tether, scene, view]);

  /** Returns whether this canvas moved. */
  const move = (how: Move) => {
    const was = current.current;
    for (const follow of tether) follow(how);
    return JSON.stringify(was) !== JSON.stringify(current.current);
  };
  return { camera, move };
}

function afterFolding(camera: Camera, was: Scene, now: Scene, toggled: string | null, view: Size): Camera {
  const box = [...now.boxes.values()].find(({ item }) => item.key === toggled);
  const old = box && was.boxes.get(box.item);
  if (!box || !old)
    return toggled ? camera : lookAt({ x: now.width / 2, y: 0 }, firstZoom(now, view), now, view);
  const shift = [old.x + old.width / 2 - box.x - box.width / 2, old.y - box.y];
  const steady = panned(camera, shift[0] * camera.zoom, shift[1] * camera.zoom);
  return including(steady, { ...box, height: Math.min(box.height, view.height / 2) }, view);
}
