// Starts the page.

import { get } from "./api.js";
import { startContrast } from "./contrast.js";
import { startControls } from "./controls.js";
import { startCursor } from "./cursor.js";
import { startNotices } from "./notices.js";
import { startOutlines } from "./outlines.js";
import { startPicture } from "./picture.js";
import { startPointer } from "./pointer.js";
import { $, emit, on, state, update } from "./state.js";
import { startSteps } from "./steps.js";
import { findObjects, goTo, watch } from "./sync.js";
import { startTimeline } from "./timeline.js";
import { startView } from "./view.js";

const [project, status] = await Promise.all([get("project"), get("status")]);
const frames = project.images.flatMap((image) => {
  const [count, height, width] = image.shape;
  return Array.from({ length: count }, (_, index) => ({ image, index, height, width }));
});
for (const movie of project.movies) for (const index of movie) frames[index].movie = movie;
const order = project.movies.flat();
order.forEach((index, rank) => (frames[index].rank = rank));
const last = Number(location.hash.slice(1));
const frame = frames[last] ? last : 0;
Object.assign(state, { project, status, frames, order, frame, tool: status.tracer ? "click" : "draw" });
$("title").textContent = $("title").title = project.title;
document.title = `${project.title} · siamjax`;

on("job", (job) => {
  emit("message", { text: job.message, error: job.state === "failed" });
  if (job.state !== "done" || state.draft.length || state.replacing !== null) return;
  if (job.kind === "tracer") update({ tool: "click" });
  if (job.kind === "cells") {
    update({ automatic: true, outlines: true });
    findObjects();
  }
});

startSteps(); // Before the controls, as it adds buttons
startControls();
startNotices();
startTimeline();
startPicture();
startOutlines();
startCursor();
startView();
startContrast();
await goTo(frame);
startPointer(); // Only now, so that no click misses an outline that was still on its way
$("stage").ariaBusy = false;
watch();
