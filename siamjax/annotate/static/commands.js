// Every command with its keys. The buttons, the keyboard and the list of shortcuts all come from here.

import { closeDraft, editSelected, jumpToFlag, redraw, step, stopDrawing } from "./actions.js";
import { $, counts, here, isFilled, isRunning, selection, state, totals, update } from "./state.js";
import { act, findObjects, goTo, goToRank } from "./sync.js";
import { fit, zoom } from "./view.js";

const chosen = () => !state.automatic && selection();
const rank = () => state.frames[state.wanted].rank;
const needsTracer = () => !state.status.tracer && "Train a tracer first.";
const needsSelection = () => !chosen() && "Select an outline first.";
const needsRest = () => isRunning() && "Other work is running.";
const needsOutlines = () => !totals().objects && "Draw a few outlines first.";
const needsFlags = () => !totals().flags && "Nothing is flagged.";
const needsDraft = () => !state.draft.length && "No outline is being drawn.";

function following(backward, one = false) {
  return {
    run: () => act("follow", { frame: state.frame, id: one ? state.selected : null, backward }),
    unless: () =>
      needsTracer() ||
      needsRest() ||
      (one && (needsSelection() || (!isFilled(chosen()) && "Redraw this cell first."))) ||
      (here().movie.at(backward ? 0 : -1) === state.frame && `No frame comes ${backward ? "before" : "after"} this one.`) ||
      (!counts(state.frame).objects && "This frame has no outline to follow."),
  };
}

/** Go to the same time in another movie. */
function changeMovie(by) {
  const { movies } = state.project;
  const { movie } = state.frames[state.wanted];
  const other = movies[movies.indexOf(movie) + by];
  if (other) goTo(other[movie.indexOf(state.wanted)] ?? other.at(-1));
}

function tool(name) {
  return {
    run: () => update({ tool: name, draft: [], automatic: false }),
    pressed: () => state.tool === name && !state.automatic,
  };
}

function training(model) {
  return {
    run: () => act("train", { model, effort: $(`${model}-effort`).value }),
    unless: () => needsOutlines() || needsRest(),
  };
}

function showAutomatic() {
  stopDrawing();
  update({ automatic: !state.automatic, outlines: true });
  findObjects();
}

function toggleContrast() {
  $("contrast").hidden = !$("contrast").hidden;
  update({});
}

const dropPoint = () => update({ draft: state.draft.slice(0, -1) });
const escape = () => (state.draft.length || state.replacing !== null ? stopDrawing() : update({ selected: null }));

// `unless` gives the reason why a command cannot run now. Of commands with one key, the first that can, runs.
export const GROUPS = {
  Outline: {
    clickTool: { keys: ["C"], help: "Click tool: one click outlines a cell", ...tool("click"), unless: needsTracer },
    drawTool: { keys: ["D"], help: "Draw tool: drag around a cell, or click corners", ...tool("draw") },
    inside: { gesture: "Shift+click", help: "Click inside an outline that holds two cells" },
    close: { keys: ["Enter"], help: "Close the outline being drawn", run: closeDraft, unless: needsDraft },
    dropPoint: { keys: ["Backspace"], help: "Take back its last corner", run: dropPoint, unless: needsDraft, repeats: true },
    escape: { keys: ["Esc"], help: "Cancel drawing, or deselect", run: escape },
    undo: { keys: ["Ctrl+Z"], help: "Undo", run: () => (state.draft.length ? stopDrawing() : step("undo")), unless: () => !state.status.undo && !state.draft.length && "There is nothing to undo." },
    redo: { keys: ["Ctrl+Shift+Z", "Ctrl+Y"], help: "Redo", run: () => step("redo"), unless: () => !state.status.redo && "There is nothing to redo." },
  },
  Check: {
    nextFlag: { keys: ["N"], help: "Next flag", run: () => jumpToFlag(1), unless: needsFlags },
    previousFlag: { keys: ["Shift+N"], help: "Previous flag", run: () => jumpToFlag(-1), unless: needsFlags },
    accept: { keys: ["A"], help: "Accept the outline, or dismiss the flag", run: () => editSelected("accept"), unless: () => needsSelection() || (chosen().status === "ok" && "This outline is not flagged.") },
    redraw: { keys: ["R"], help: "Redraw, keeping the id", run: redraw, unless: needsSelection },
    delete: { keys: ["Del", "Backspace"], help: "Delete in this frame", run: () => editSelected("delete"), unless: needsSelection },
    deleteOnward: { keys: ["Shift+Del"], help: "Delete here and in all later frames", run: () => editSelected("delete", { onward: true }), unless: needsSelection },
    complete: { keys: ["K"], help: "Mark that every cell of this frame is outlined", run: () => act("complete", { frame: state.frame, complete: !counts(state.frame).complete }), pressed: () => counts(state.frame).complete },
  },
  Movie: {
    previous: { keys: ["←"], help: "Previous frame", run: () => goToRank(rank() - 1), unless: () => rank() === 0 && "This is the first frame.", repeats: true },
    next: { keys: ["→"], help: "Next frame", run: () => goToRank(rank() + 1), unless: () => rank() === state.frames.length - 1 && "This is the last frame.", repeats: true },
    previousMovie: { keys: ["↑"], help: "Previous movie, plane or position", run: () => changeMovie(-1), repeats: true },
    nextMovie: { keys: ["↓"], help: "Next movie, plane or position", run: () => changeMovie(1), repeats: true },
    first: { keys: ["Home"], help: "First frame", run: () => goToRank(0) },
    last: { keys: ["End"], help: "Last frame", run: () => goToRank(Infinity) },
    follow: { keys: ["F"], help: "Follow all cells of this frame forward", ...following(false) },
    followBack: { keys: ["B"], help: "Follow them backward", ...following(true) },
    followOne: { keys: ["Shift+F"], help: "Follow the selected cell forward", ...following(false, true) },
    followOneBack: { keys: ["Shift+B"], help: "Follow it backward", ...following(true, true) },
  },
  View: {
    zoomIn: { keys: ["+", "="], gesture: "Wheel", help: "Zoom in", run: () => zoom(1.4), repeats: true },
    zoomOut: { keys: ["-"], gesture: "Wheel", help: "Zoom out", run: () => zoom(1 / 1.4), repeats: true },
    fit: { keys: ["0"], help: "Fit the image to the window", run: fit },
    pan: { gesture: "Space+drag, or right drag", help: "Pan" },
    contrast: { keys: ["L"], help: "Contrast and channels", run: toggleContrast, pressed: () => !$("contrast").hidden },
    outlines: { keys: ["O"], help: "Show or hide outlines", run: () => update({ outlines: !state.outlines }), pressed: () => state.outlines },
    automatic: { keys: ["M"], help: "Show the automatic model's objects, or mine", run: showAutomatic, pressed: () => state.automatic, unless: () => !state.status.cells && "Train the automatic model first." },
    export: { keys: ["E"], help: "Export", run: () => $("export").showModal(), unless: () => needsRest() || (!state.status.cells && needsOutlines()) },
    help: { keys: ["?"], help: "This list", run: () => $("help").showModal() },
  },
};

export const COMMANDS = Object.assign({}, ...Object.values(GROUPS), {
  trainTracer: { help: "Train a tracer on every outline that is not flagged", ...training("tracer") },
  trainCells: { help: "Train a model that needs no clicks", ...training("cells") },
  stop: { help: "Stop this work", run: () => act("stop") },
});
