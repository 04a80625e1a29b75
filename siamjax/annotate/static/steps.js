// The list of steps beside the image, with the progress of its jobs, and the export dialog.

import { $, counts, here, on, some, state, totals } from "./state.js";
import { act } from "./sync.js";

const ENOUGH = 5; // Outlines, before training is the next thing to suggest
const EFFORTS = { quick: "Quick", normal: "Normal", long: "Long" };

const button = (name) => document.querySelector(`[data-do="${name}"]`);

function timeLeft(seconds) {
  if (seconds === null) return "";
  return seconds < 55 ? `, ${Math.ceil(seconds / 5) * 5 || 5} s left` : `, ${Math.round(seconds / 60)} min left`;
}

function showJob(box) {
  const { job } = state.status;
  box.hidden = job?.kind !== box.dataset.job;
  if (box.hidden) return;
  const [bar, stop, text] = box.children;
  const known = job.state === "running" && job.share !== null;
  bar.hidden = stop.hidden = job.state !== "running";
  bar.value = job.share ?? 0;
  const progress = job.share < 1 ? `${Math.round(100 * job.share)}%${timeLeft(job.left)}` : "finishing";
  text.textContent = known ? `${job.message}: ${progress}` : job.message + (bar.hidden ? "" : "…");
  box.classList.toggle("failed", job.state === "failed");
  const phase = `${job.number} ${job.state}`;
  if (box.dataset.phase !== phase) box.scrollIntoView({ block: "nearest" }); // A low window hides the last steps.
  box.dataset.phase = phase;
}

// Whether most frames of this movie have outlines, which are then a result of their own.
function followed() {
  const { movie } = here();
  return movie.length > 1 && 2 * movie.filter((frame) => counts(frame).objects).length > movie.length;
}

function cellsNote(total) {
  if (state.automatic) return state.found ? `It finds ${some(state.found.length, "object")} in this frame.` : "Finding this frame's objects…";
  if (followed() && !state.status.cells) return `Only needed for other images, or cells that you did not click.${total.complete ? "" : " Mark a frame complete first."}`;
  if (total.complete) return `It learns cells from ${some(total.frames, "frame")}, and background from ${total.complete} marked complete.`;
  return "It needs no clicks. Mark a frame complete first, so that it can learn the background.";
}

function followNote() {
  const { movie } = here();
  const { movies, assumed } = state.project;
  if (movies.length === state.frames.length) return "There is no movie, so skip this step. A movie is a stack, or images of one size that are numbered without gaps.";
  if (movie.length === 1) return "This image is no part of a movie.";
  const which = movies.length > 1 ? ` This movie has ${movie.length} of the ${state.frames.length} frames.` : "";
  return `Each cell keeps its id and colour.${which}${assumed ? " If the numbered files are no movie, skip this step." : ""}`;
}

function showSteps() {
  const [total, own, { tracer, cells, job }] = [totals(), counts(state.frame), state.status];
  const isMovie = here().movie.length > 1;
  $("draw-note").textContent = total.objects
    ? `${some(total.objects, "outline")} in ${some(total.frames, "frame")}.${tracer || total.objects >= ENOUGH ? "" : " Five to ten make a good start."}`
    : tracer ? "Not needed, as there is a tracer already." : "Drag around five to ten cells, of every kind that you want to find.";
  $("tracer-note").textContent = tracer ? `Clicks use the tracer “${tracer}”.` : "It learns to outline a cell from one click.";
  $("click-note").textContent = `This frame: ${some(own.objects, "outline")}, ${some(own.flags, "flag")}.${state.frames.length > 1 ? `\nOther frames: ${some(total.flags - own.flags, "flag")}.` : ""}`;
  $("follow-note").textContent = followNote();
  $("cells-note").textContent = cellsNote(total);
  button("trainTracer").firstChild.data = tracer ? "Train again" : "Train tracer";
  button("trainCells").firstChild.data = cells ? "Train again" : "Train model";
  $("cells-view").hidden = !cells;
  button("complete").firstChild.data = own.complete ? "Frame complete" : "Mark complete";

  const done = {
    draw: Boolean(tracer) || total.objects >= ENOUGH,
    tracer: Boolean(tracer),
    click: total.complete > 0,
    follow: !isMovie || here().movie.filter((frame) => counts(frame).objects).length > 1,
    cells: Boolean(cells),
    export: job?.kind === "export" && job.state === "done",
  };
  const now = done.export ? null : cells || followed() ? "export" : Object.keys(done).find((name) => !done[name]);
  for (const name of Object.keys(done)) {
    $(`step-${name}`).classList.toggle("done", done[name] && (name !== "follow" || isMovie));
    $(`step-${name}`).classList.toggle("now", name === now);
  }
  for (const [name, step] of Object.entries({ trainTracer: "tracer", follow: "follow", trainCells: "cells", export: "export" })) {
    button(name).classList.toggle("primary", step === now);
  }
  document.querySelectorAll(".job").forEach(showJob);
}

function startExport() {
  const form = $("export").firstElementChild;
  const [mine, automatic] = form.what;
  const tracks = form.querySelector('[value="ctc"]');
  const adjust = () => {
    automatic.disabled = !state.status.cells;
    if (!$("export").open) (state.automatic && !followed() ? automatic : mine).checked = true;
    tracks.disabled = automatic.checked;
  };
  on("state", adjust);
  form.addEventListener("change", adjust);
  form.addEventListener("submit", ({ submitter }) => {
    const chosen = new FormData(form);
    if (submitter.value) act("export", { what: chosen.get("what"), formats: chosen.getAll("format"), pixel_size: Number(chosen.get("size")) || null });
  });
  form.size.placeholder = state.project.images[0].microns ? "as in the file" : "not known";
  $("workdir").textContent = state.project.workdir;
}

export function startSteps() {
  for (const box of document.querySelectorAll(".job")) box.append($("job").content.cloneNode(true));
  for (const select of document.querySelectorAll('[id$="-effort"]')) {
    select.append(...Object.entries(EFFORTS).map(([value, text]) => new Option(text, value, false, value === "normal")));
  }
  on("state", showSteps);
  startExport();
}
