// The boxes and paths of marks, worked out once each, and which mark lies under a point.

import { isFilled, state } from "./state.js";
import { view } from "./view.js";

export const PIN = 8; // The radius on screen of a failed trace's pin

const known = new WeakMap();
const probe = new OffscreenCanvas(1, 1).getContext("2d");

function facts(mark) {
  if (!known.has(mark)) {
    const box = [Infinity, Infinity, -Infinity, -Infinity];
    for (const ring of mark.click && !isFilled(mark) ? [...mark.rings, pinOf(mark)] : mark.rings) {
      for (let i = 0; i < ring.length; i++) {
        box[i % 2] = Math.min(box[i % 2], ring[i]);
        box[2 + (i % 2)] = Math.max(box[2 + (i % 2)], ring[i]);
      }
    }
    known.set(mark, { box, paths: new Map() });
  }
  return known.get(mark);
}

export const boxOf = (mark) => facts(mark).box;
export const pinOf = (mark) => (mark.click ?? [0, 0]).map((value) => value + 0.5);

/** A ring with its stairs cut off, and without the points that are under `step` from the last. */
function eased(ring, step) {
  const points = [];
  for (let i = 0; i < ring.length; i += 2) {
    const [x, y, toX, toY] = [ring[i], ring[i + 1], ring[(i + 2) % ring.length], ring[(i + 3) % ring.length]];
    const length = Math.hypot(toX - x, toY - y);
    const cut = Math.min(1.5 / length, 0.5);
    for (const share of cut < 0.5 ? [cut, 1 - cut] : [0.5]) {
      const [u, v] = [x + share * (toX - x), y + share * (toY - y)];
      if (!points.length || Math.hypot(u - points.at(-2), v - points.at(-1)) >= step) points.push(u, v);
    }
  }
  return points.length < 6 ? ring : points;
}

/** A mark's path in image coordinates: exact where single pixels show, and simpler from afar. */
export function pathOf(mark, scale = view.scale) {
  const step = scale >= 4 ? 0 : 2 ** Math.max(Math.round(Math.log2(2.5 / scale)), 0);
  const { paths } = facts(mark);
  if (!paths.has(step)) {
    const path = new Path2D();
    for (const ring of mark.rings) {
      const points = step ? eased(ring, step) : ring;
      path.moveTo(points[0], points[1]);
      for (let i = 2; i < points.length; i += 2) path.lineTo(points[i], points[i + 1]);
      path.closePath();
    }
    paths.set(step, path);
  }
  return paths.get(step);
}

export function isWithin(mark, [left, top, right, bottom]) {
  const box = boxOf(mark);
  return box[0] <= right && box[2] >= left && box[1] <= bottom && box[3] >= top;
}

/** The pin at a point of the image or else the smallest object there, if outlines are shown. */
export function markAt(x, y) {
  if (!state.outlines || state.automatic) return undefined;
  const area = (mark) => (boxOf(mark)[2] - boxOf(mark)[0]) * (boxOf(mark)[3] - boxOf(mark)[1]);
  let best;
  for (const mark of state.marks.values()) {
    if (!isFilled(mark)) {
      if (Math.hypot(x - pinOf(mark)[0], y - pinOf(mark)[1]) * view.scale <= PIN + 2) return mark;
    } else if (isWithin(mark, [x, y, x, y]) && probe.isPointInPath(pathOf(mark, Infinity), x, y, "evenodd")) {
      if (!best || area(mark) < area(best)) best = mark;
    }
  }
  return best;
}
