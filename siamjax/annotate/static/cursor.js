// The layer that moves with the pointer: hover, the selection, and outlines not yet saved.

import { markAt, pathOf, PIN, pinOf } from "./geometry.js";
import { colourOf, inImage } from "./outlines.js";
import { $, here, isFilled, on, oncePerPaint, selection, state } from "./state.js";
import { blank, toImage, toScreen, view } from "./view.js";

export const CLOSING = 9; // A click this near to an outline's first point, on screen, closes it.
export const cursor = { at: null, grabbing: false, space: false }; // `at` is on screen.

function ring(pen, point, radius) {
  pen.beginPath();
  pen.arc(...toScreen(...point), radius, 0, 2 * Math.PI);
  strokeWhite(pen);
}

function strokeWhite(pen, path = [], unit = 1) {
  for (const [strokeStyle, width] of [["#000a", 4], ["#fff", 2]]) {
    Object.assign(pen, { strokeStyle, lineWidth: width * unit, lineJoin: "round" });
    pen.stroke(...path);
  }
}

function line(pen, points) {
  pen.beginPath();
  for (const point of points) pen.lineTo(...toScreen(...point));
  pen.fillStyle = "#ffffff1c";
  pen.fill();
  strokeWhite(pen);
}

function describe(point) {
  const { width, height } = here();
  const inside = point && point[0] >= 0 && point[1] >= 0 && point[0] < width && point[1] < height;
  return inside ? `x ${Math.floor(point[0])}, y ${Math.floor(point[1])}` : "";
}

export const drawCursor = oncePerPaint(() => {
  const pen = blank($("pointer"));
  const point = cursor.at && toImage(...cursor.at);
  const free = point && !cursor.grabbing && !state.draft.length && state.replacing === null;
  const hovered = free && markAt(...point);
  const selected = state.outlines && !state.automatic && selection();
  inImage(pen, () => {
    if (hovered) {
      pen.fillStyle = `${colourOf(hovered)}30`;
      pen.fill(pathOf(hovered), "evenodd");
    }
    if (selected && state.replacing === null) {
      if (selected.status !== "ok") pen.setLineDash([5 / view.scale, 3 / view.scale]);
      strokeWhite(pen, [pathOf(selected)], 1 / view.scale);
    }
  });
  if (selected && !isFilled(selected)) ring(pen, pinOf(selected), PIN + 2);
  for (const { frame, points } of state.unsaved) {
    if (frame === state.frame && points.length > 1) line(pen, points);
    else if (frame === state.frame) ring(pen, points[0], 4);
  }
  if (state.draft.length) {
    line(pen, point ? [...state.draft, point] : state.draft);
    ring(pen, state.draft[0], CLOSING / 2);
  }
  const shape = cursor.grabbing ? "grabbing" : cursor.space || state.automatic ? "grab" : hovered ? "pointer" : "crosshair";
  $("pointer").style.cursor = shape;
  $("position").textContent = describe(point);
});

export const startCursor = () => on("state view", drawCursor);
