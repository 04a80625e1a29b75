// Mouse, pen and wheel on the image: clicking, drawing, selecting, panning and zooming.

import { clickCell, closeDraft } from "./actions.js";
import { CLOSING, cursor, drawCursor } from "./cursor.js";
import { markAt } from "./geometry.js";
import { $, state, update } from "./state.js";
import { pan, toImage, toScreen, zoom } from "./view.js";

const SLIP = 4; // A press that moves less than this is a click.
const DOUBLE = 400; // Milliseconds between the halves of a double click

let press = null;
let lastTap = { at: [0, 0], time: -Infinity };

const apart = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);

function place(event) {
  const { left, top } = $("stage").getBoundingClientRect();
  return [event.clientX - left, event.clientY - top];
}

function down(event) {
  if (press) return;
  const plain = event.button === 0 && !cursor.space && !state.automatic;
  const at = place(event);
  press = { id: event.pointerId, start: at, last: at, plain, draws: plain && state.tool === "draw", moved: false };
  press.freehand = state.draft.length < 2; // One corner before a drag was a stray click.
  $("pointer").setPointerCapture(event.pointerId);
}

function move(event) {
  cursor.at = place(event);
  drawCursor();
  if (press?.id !== event.pointerId || (!press.moved && apart(cursor.at, press.start) < SLIP)) return;
  if (!press.draws) {
    cursor.grabbing = true;
    pan(cursor.at[0] - press.last[0], cursor.at[1] - press.last[1]);
    press.last = cursor.at;
  } else if (!press.moved) {
    update({ draft: [...(press.freehand ? [] : state.draft), toImage(...press.start), toImage(...cursor.at)] });
  } else if (state.draft.length && apart(cursor.at, press.last) >= 1.5) {
    state.draft.push(toImage(...cursor.at));
    press.last = cursor.at;
  }
  press.moved = true;
}

const closes = (at) => state.draft.length > 2 && apart(at, toScreen(...state.draft[0])) <= CLOSING;

function tap(at, { timeStamp: time, shiftKey }) {
  const again = time - lastTap.time < DOUBLE && apart(at, lastTap.at) < SLIP;
  lastTap = { at, time };
  if (again) return state.draft.length > 2 && closeDraft();
  const point = toImage(...at);
  const mark = !shiftKey && !state.draft.length && state.replacing === null && markAt(...point);
  if (mark) update({ selected: mark.id });
  else if (state.tool === "click") clickCell(point);
  else if (closes(at)) closeDraft();
  else if (!state.draft.length || apart(at, toScreen(...state.draft.at(-1))) >= SLIP) {
    update({ draft: [...state.draft, point] });
  }
}

function up(event) {
  if (press?.id !== event.pointerId) return;
  const { plain, draws, moved, freehand, start } = press;
  press = null;
  cursor.grabbing = false;
  drawCursor();
  if (event.type === "pointercancel") return;
  if (plain && !moved) tap(start, event);
  else if (draws && (freehand || closes(place(event)))) closeDraft();
}

function wheel(event) {
  event.preventDefault();
  const pixels = event.deltaY * (event.deltaMode ? 30 : 1);
  const speed = event.ctrlKey ? 0.01 : 0.002; // A pinch on a trackpad comes as small steps with Ctrl.
  zoom(Math.exp(-Math.max(-0.4, Math.min(pixels * speed, 0.4))), ...place(event));
}

function holdSpace(space) {
  cursor.space = space;
  drawCursor();
}

export function startPointer() {
  const canvas = $("pointer");
  canvas.addEventListener("pointerdown", down);
  canvas.addEventListener("pointermove", move);
  canvas.addEventListener("pointerup", up);
  canvas.addEventListener("pointercancel", up);
  canvas.addEventListener("pointerleave", () => {
    cursor.at = null;
    drawCursor();
  });
  canvas.addEventListener("contextmenu", (event) => event.preventDefault());
  canvas.addEventListener("wheel", wheel, { passive: false });
  addEventListener("keydown", (event) => event.key === " " && holdSpace(true));
  addEventListener("keyup", (event) => event.key === " " && holdSpace(false));
  addEventListener("blur", () => holdSpace(false));
}
