// What the page says: the line below the image, whether all is saved, and passing messages.

import { $, here, isFilled, on, selection, state } from "./state.js";
import { view } from "./view.js";

const FLAGS = {
  uncertain: "The tracer is unsure of this outline.",
  missed: "No cell was found here.",
  duplicate: "It runs into a cell that has an outline already.",
  leaking: "The trace ran far beyond the size of the cells that it knows.",
  open: "The trace did not return to its start.",
  crossing: "The trace crosses itself.",
  lost: "It was lost here. Redraw it to follow it further.",
  left: "It left the image here.",
  divided: "It divided here. Its daughters have ids of their own.",
};

function area(mark) {
  let twice = 0; // Holes run the other way round.
  for (const ring of mark.rings) {
    for (let i = 0; i < ring.length; i += 2) twice += ring[i] * ring[(i + 3) % ring.length] - ring[(i + 2) % ring.length] * ring[i + 1];
  }
  const [pixels, microns] = [Math.abs(twice) / 2, here().image.microns];
  const text = (value) => value.toLocaleString("en", { maximumFractionDigits: value < 100 ? 1 : 0 });
  return microns ? `${text(pixels * microns[0] * microns[1])} µm²` : `${text(pixels)} px`;
}

function note(mark) {
  if (!isFilled(mark)) return FLAGS[mark.status] ?? mark.status;
  const facts = [FLAGS[mark.status] ?? { drawn: "Drawn", traced: "Clicked", followed: "Followed" }[mark.source]];
  if (mark.source !== "drawn") facts.push(`confidence ${mark.confidence.toFixed(2)}`);
  if (mark.parent) facts.push(`daughter of ${mark.parent}`);
  return [...facts, area(mark)].join(" · ").replace(". ·", " ·");
}

function hint() {
  if (state.automatic) return "These are the automatic model's objects. Press M to return to your outlines.";
  if (state.draft.length) return "Release a drag, or click the first corner, to close the outline. Esc cancels.";
  if (state.replacing !== null) {
    const other = state.status.tracer ? ", or press C and click it" : "";
    return `${state.tool === "draw" ? `Draw cell ${state.replacing} again${other}` : `Click cell ${state.replacing} again`}. Esc cancels.`;
  }
  if (state.tool === "draw") return "Drag around a cell, or click its corners. The wheel zooms; Space and drag pans.";
  return "Click a cell to outline it, or an outline to select it. The wheel zooms; dragging pans.";
}

function show() {
  const mark = !state.automatic && !state.draft.length && state.replacing === null && selection();
  $("hint").hidden = Boolean(mark);
  $("hint").textContent = hint();
  $("selection").hidden = !mark;
  if (mark) {
    const accept = document.querySelector('[data-do="accept"]');
    accept.hidden = mark.status === "ok";
    accept.firstChild.data = isFilled(mark) ? "Accept" : "Dismiss";
    document.querySelector('[data-do="deleteOnward"]').hidden = here().movie.at(-1) === state.frame;
    document.querySelector('[data-do="followOneBack"]').hidden = here().movie[0] === state.frame || mark.status !== "ok";
    document.querySelector('[data-do="followOne"]').hidden = here().movie.at(-1) === state.frame || mark.status !== "ok";
    document.querySelector('[data-do="delete"]').hidden = !isFilled(mark);
    $("selection").classList.toggle("flagged", mark.status !== "ok");
    $("selection-name").textContent = `Cell ${mark.id}`;
    $("selection-note").textContent = $("selection-note").title = note(mark);
  }
  $("saved").textContent = $("saved").dataset.state = state.offline ? "Offline" : state.pending ? "Saving" : "Saved";
  $("offline").hidden = !state.offline;
}

let fading = 0;

function toast({ text, error = false }) {
  Object.assign($("toast"), { textContent: text, hidden: false }).classList.toggle("error", error);
  clearTimeout(fading);
  fading = setTimeout(() => ($("toast").hidden = true), (error ? 4000 : 1500) + 40 * text.length);
}

export function startNotices() {
  on("state", show);
  on("message", toast);
  on("view", () => ($("zoom").textContent = `${Math.round(100 * view.scale)}%`));
  addEventListener("beforeunload", (event) => (state.pending || state.draft.length > 2) && event.preventDefault());
}
