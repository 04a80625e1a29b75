// The layer of outlines: the user's marks, or the automatic model's objects.

import { boxOf, isWithin, pathOf, PIN, pinOf } from "./geometry.js";
import { $, isFilled, on, oncePerPaint, state } from "./state.js";
import { blank, toScreen, view, visibleBox } from "./view.js";

// Cool colours tell ids apart, so that warm ones always mean a flag.
const BY_ID = ["#3ddbb4", "#58b9ff", "#8be36b", "#b3a0ff", "#4fe3f0"];
const AUTOMATIC = ["#ff7ad9", "#d98cff", "#ff9db4"];
export const WARN = "#ffd447";
const BAD = "#ff8a50";
const MANY = 200; // With more in view, a moving view shifts the last drawing until it comes to rest.
const REST = 90; // Milliseconds

let drawn = null; // The view of the last drawing, and how many objects it had
let resting = 0;

export function colourOf(mark) {
  if (!mark.status) return AUTOMATIC[mark.id % AUTOMATIC.length];
  if (mark.status === "ok") return BY_ID[mark.id % BY_ID.length];
  return isFilled(mark) ? WARN : BAD;
}

/** Draw in image coordinates. */
export function inImage(pen, draw) {
  pen.save();
  pen.transform(view.scale, 0, 0, view.scale, view.left, view.top);
  draw();
  pen.restore();
}

function label(pen, text, x, y, colour) {
  Object.assign(pen, { strokeStyle: "#000a", lineWidth: 2.5, lineJoin: "round", fillStyle: colour });
  pen.strokeText(text, x, y);
  pen.fillText(text, x, y);
}

function drawPin(pen, mark) {
  const [x, y] = toScreen(...pinOf(mark));
  pen.beginPath();
  pen.arc(x, y, PIN, 0, 2 * Math.PI);
  Object.assign(pen, { fillStyle: BAD, strokeStyle: "#000c", lineWidth: 1.5 });
  pen.fill();
  pen.stroke();
  pen.fillStyle = "#000";
  pen.fillText("!", x, y + 1);
  label(pen, `${mark.id} ${mark.status}`, x, y + PIN + 10, BAD);
}

function draw() {
  const pen = blank($("outlines"));
  const box = visibleBox();
  const all = state.automatic ? (state.found ?? []) : [...state.marks.values()];
  const marks = state.outlines ? all.filter((mark) => isWithin(mark, box)) : [];
  const few = marks.length <= MANY;
  inImage(pen, () => {
    for (const mark of marks) {
      const [path, colour, flagged] = [pathOf(mark), colourOf(mark), mark.status && mark.status !== "ok"];
      pen.setLineDash(flagged && few ? [5 / view.scale, 3 / view.scale] : []);
      if (few || flagged) {
        pen.fillStyle = colour + (few ? "2b" : "80");
        pen.fill(path, "evenodd");
        Object.assign(pen, { strokeStyle: "#0007", lineWidth: 3.2 / view.scale, lineJoin: "bevel" });
        pen.stroke(path);
      }
      Object.assign(pen, { strokeStyle: colour, lineWidth: (few ? 1.6 : 1 / devicePixelRatio) / view.scale });
      pen.stroke(path);
    }
  });
  Object.assign(pen, { font: `600 11px ${getComputedStyle(document.body).fontFamily}`, textAlign: "center", textBaseline: "middle" });
  const own = state.automatic ? [] : marks;
  for (const mark of few ? own.filter(isFilled) : []) {
    const [left, top, right, bottom] = boxOf(mark);
    if ((right - left) * view.scale > 36) {
      const text = mark.status === "ok" ? mark.id : `${mark.id} ?`;
      label(pen, text, ...toScreen((left + right) / 2, (top + bottom) / 2), mark.status === "ok" ? "#fff" : WARN);
    }
  }
  for (const mark of own) if (!isFilled(mark)) drawPin(pen, mark);
  drawn = { ...view, count: marks.length };
  $("outlines").style.transform = "";
}

const redraw = oncePerPaint(draw);

const follow = oncePerPaint(() => {
  clearTimeout(resting);
  if (!drawn || drawn.count <= MANY || drawn.width !== view.width || drawn.height !== view.height) return draw();
  const ratio = view.scale / drawn.scale;
  const [x, y] = [view.left - drawn.left * ratio, view.top - drawn.top * ratio];
  $("outlines").style.transform = `matrix(${ratio}, 0, 0, ${ratio}, ${x}, ${y})`;
  resting = setTimeout(redraw, REST);
});

export function startOutlines() {
  let shown = [];
  on("view", follow);
  on("state", () => {
    const now = [state.marks, state.found, state.outlines, state.automatic];
    if (now.some((part, index) => part !== shown[index])) redraw();
    shown = now;
  });
}
