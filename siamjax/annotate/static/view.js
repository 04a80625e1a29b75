// Zoom and pan. Image coordinates run from the top left pixel's corner; screen ones are CSS pixels.

import { $, emit, here } from "./state.js";

const MARGIN = 16;
const LARGEST = 64;

export const view = { scale: 1, left: 0, top: 0, width: 1, height: 1, fitted: true };

export const toImage = (x, y) => [(x - view.left) / view.scale, (y - view.top) / view.scale];
export const toScreen = (x, y) => [x * view.scale + view.left, y * view.scale + view.top];
export const visibleBox = (at = view) => [-at.left, -at.top, at.width - at.left, at.height - at.top].map((v) => v / at.scale);

/** The view that shows all of a frame. */
export function fitting({ width, height }) {
  const room = Math.min((view.width - 2 * MARGIN) / width, (view.height - 2 * MARGIN) / height);
  const scale = Math.min(Math.max(room, 1e-4), LARGEST);
  return { ...view, scale, left: (view.width - scale * width) / 2, top: (view.height - scale * height) / 2 };
}

export function fit() {
  Object.assign(view, fitting(here()), { fitted: true });
  emit("view");
}

function move(scale, left, top) {
  const within = (at, size, room) => Math.max(60 - size * scale, Math.min(at, room - 60));
  left = within(left, here().width, view.width);
  top = within(top, here().height, view.height);
  Object.assign(view, { scale, left, top, fitted: false });
  emit("view");
}

export const pan = (dx, dy) => move(view.scale, view.left + dx, view.top + dy);

export function zoom(factor, x = view.width / 2, y = view.height / 2) {
  const scale = Math.max(Math.min(fitting(here()).scale / 2, 1), Math.min(view.scale * factor, LARGEST));
  const [column, row] = toImage(x, y);
  move(scale, x - column * scale, y - row * scale);
}

/** Bring a box into view, large enough to judge. The view stays if it is so already. */
export function reveal([left, top, right, bottom]) {
  const size = Math.max(right - left, bottom - top, 24);
  const room = Math.min(view.width, view.height);
  const scale = Math.min(Math.max(view.scale, 60 / size), (0.7 * room) / size);
  const [a, b, c, d] = visibleBox();
  if (scale === view.scale && left >= a && top >= b && right <= c && bottom <= d) return;
  const centred = (low, high, side, space) => {
    const spare = space - side * scale; // The box goes to the middle only as far as the image fills the view.
    return spare > 0 ? spare / 2 : Math.max(spare - 2 * MARGIN, Math.min((space - (low + high) * scale) / 2, 2 * MARGIN));
  };
  move(scale, centred(left, right, here().width, view.width), centred(top, bottom, here().height, view.height));
}

/** A canvas's context, blank, as sharp as the screen, and measured in CSS pixels. */
export function blank(canvas, { width, height } = view) {
  const [columns, rows] = [width, height].map((side) => Math.round(side * devicePixelRatio));
  if (canvas.width !== columns || canvas.height !== rows) Object.assign(canvas, { width: columns, height: rows });
  const pen = canvas.getContext("2d");
  pen.reset();
  pen.scale(devicePixelRatio, devicePixelRatio);
  return pen;
}

export function startView() {
  const measure = () => {
    Object.assign(view, { width: $("stage").clientWidth, height: $("stage").clientHeight });
    if (view.fitted) fit();
    else emit("view");
  };
  new ResizeObserver(measure).observe($("stage"));
  measure();
}
