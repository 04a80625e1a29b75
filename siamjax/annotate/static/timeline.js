// The strip of frames: which have outlines, are complete, or hold flags.

import { WARN } from "./outlines.js";
import { $, counts, here, on, oncePerPaint, state } from "./state.js";
import { goToRank } from "./sync.js";
import { blank } from "./view.js";

const redraw = oncePerPaint(() => {
  const { clientWidth: width, clientHeight: height } = $("track");
  const pen = blank($("timeline"), { width, height });
  const pitch = width / state.frames.length;
  const gap = pitch > 6 ? 2 : 0;
  const bar = (frame, colour, top, thickness) => {
    pen.fillStyle = colour;
    pen.fillRect(state.frames[frame].rank * pitch + gap / 2, top, Math.max(pitch - gap, 1.5), thickness);
  };
  pen.fillStyle = "#2a3039";
  if (gap) state.frames.forEach((_, frame) => bar(frame, "#2a3039", 9, 16));
  else pen.fillRect(0, 9, width, 16);
  for (const frame of Object.keys(state.status.counts)) {
    const { objects, flags, complete } = counts(frame);
    if (objects || complete) bar(frame, complete ? "#3ddbb4" : "#2c6f63", 9, 16);
    if (flags) bar(frame, WARN, 2, 3);
  }
  Object.assign(pen, { strokeStyle: "#fff", lineWidth: 2 });
  const across = Math.max(pitch - 2, 3);
  pen.strokeRect(Math.min(state.frames[state.wanted].rank * pitch + 1, width - across - 1), 8, across, 18);
});

/** A frame's place along each of its file's axes, where it has several. */
function place({ image, index }) {
  const parts = [];
  for (const [axis, size] of image.sizes.filter(([, size]) => size > 1).reverse()) {
    parts.unshift(`${axis} ${index % size}`);
    index = Math.floor(index / size);
  }
  return parts.length > 1 || (parts.length && state.project.images.length > 1) ? `${parts.join(", ")} · ` : "";
}

function show() {
  $("frame").value = state.frames[state.wanted].rank;
  $("frame-number").textContent = state.frames.length > 1 ? `Frame ${state.frame} / ${state.frames.length - 1}` : "One frame";
  $("frame-name").textContent = $("frame-name").title = place(here()) + here().image.name;
  redraw();
}

function scrub(event) {
  if (event.type === "pointerdown") $("track").setPointerCapture(event.pointerId);
  const { left, width } = $("track").getBoundingClientRect();
  if (event.buttons) goToRank(Math.floor(((event.clientX - left) / width) * state.frames.length));
}

export function startTimeline() {
  $("track").style.visibility = state.frames.length > 1 ? "" : "hidden";
  $("frame").max = state.frames.length - 1;
  $("frame").addEventListener("input", () => goToRank(Number($("frame").value)));
  $("track").title = "Dark green: has outlines. Bright green: complete. Yellow: has flags.";
  $("track").addEventListener("pointerdown", scrub);
  $("track").addEventListener("pointermove", (event) => $("track").hasPointerCapture(event.pointerId) && scrub(event));
  on("state", show);
  on("view", redraw);
}
