/** Which part of a scene is in sight. A scene's point `p` is drawn at `p * zoom + (x, y)`. */

import type { Point, Rect, Size } from "../layout/arrange";

export interface Camera extends Point {
  zoom: number;
}

/** Below this, labels cannot be read. */
const LEGIBLE = 0.62;
const SMALLISH = 0.74;
export const READING_ZOOM = 0.85;
const [FARTHEST, NEAREST] = [0.02, 3];
const AIR = 24;

export function fittingZoom(scene: Size, view: Size): number {
  return Math.max(FARTHEST, Math.min(1.1, view.width / scene.width, view.height / scene.height));
}

/** The zoom at which all of it fits, unless that would be too small to read. */
export function firstZoom(scene: Size, view: Size): number {
  const fitting = fittingZoom(scene, view);
  return fitting >= LEGIBLE ? fitting : Math.max(SMALLISH, Math.min(READING_ZOOM, view.width / scene.width));
}

/** Puts `point` in the middle, but shows no more emptiness than it must. */
export function lookAt(point: Point, zoom: number, scene: Size, view: Size): Camera {
  const along = (at: number, length: number, room: number) =>
    length * zoom <= room + 1
      ? (room - length * zoom) / 2
      : Math.min(0, Math.max(room - length * zoom, room / 2 - at * zoom));
  return { zoom, x: along(point.x, scene.width, view.width), y: along(point.y, scene.height, view.height) };
}

/** The middle of a box, or of its top where it is tall. */
export function heartOf({ x, y, width, height }: Rect): Point {
  return { x: x + width / 2, y: y + Math.min(height / 2, 120) };
}

export function zoomed(camera: Camera, factor: number, about: Point): Camera {
  const zoom = Math.max(FARTHEST, Math.min(NEAREST, camera.zoom * factor));
  const ratio = zoom / camera.zoom;
  return { zoom, x: about.x - (about.x - camera.x) * ratio, y: about.y - (about.y - camera.y) * ratio };
}

export function panned(camera: Camera, x: number, y: number): Camera {
  return { ...camera, x: camera.x + x, y: camera.y + y };
}

/** The least move that brings `rect` into sight; its top and its middle where it is too large. */
export function including(camera: Camera, rect: Rect, view: Size): Camera {
  const [left, top] = [rect.x * camera.zoom + camera.x, rect.y * camera.zoom + camera.y];
  const [width, height] = [rect.width * camera.zoom, rect.height * camera.zoom];
  const nudge = (start: number, length: number, room: number) =>
    Math.max(AIR - start, Math.min(0, room - AIR - start - length));
  const across =
    width > view.width - 2 * AIR ? (view.width - width) / 2 - left : nudge(left, width, view.width);
  return panned(camera, across, nudge(top, height, view.height));
}

/** Keeps some of the scene in sight, so that it cannot be lost. */
export function confined(camera: Camera, scene: Size, view: Size): Camera {
  const along = (at: number, length: number, room: number) => {
    const kept = Math.min(length * camera.zoom, room / 3);
    return Math.min(room - kept, Math.max(kept - length * camera.zoom, at));
  };
  return {
    ...camera,
    x: along(camera.x, scene.width, view.width),
    y: along(camera.y, scene.height, view.height),
  };
}

export function inSight({ x, y, zoom }: Camera, view: Size): Rect {
  return { x: -x / zoom, y: -y / zoom, width: view.width / zoom, height: view.height / zoom };
}
