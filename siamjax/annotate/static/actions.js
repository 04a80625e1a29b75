// What the user can do to the outlines.

import { boxOf } from "./geometry.js";
import { counts, here, say, selection, state, update } from "./state.js";
import { act, goTo } from "./sync.js";
import { reveal } from "./view.js";

let toolBefore = null; // To return to after redrawing

async function add(action, fields, points) {
  const { frame, replacing: id } = state;
  stopDrawing();
  update({ selected: null }); // A key meant for the new outline must not hit the last one.
  const options = { guarded: id !== null, unsaved: { frame, points } };
  const reply = await act(action, { frame, id, ...fields }, options);
  if (reply && frame === state.frame) update({ selected: reply.patch.put[0].id, outlines: true });
}

export function clickCell([x, y]) {
  if (x < 0 || y < 0 || x > here().width || y > here().height) return update({ selected: null });
  // Click tables put a pixel's centre, not its corner, at whole numbers.
  const [column, row] = [x, y].map((value) => Math.round((value - 0.5) * 100) / 100);
  return add("click", { x: column, y: row }, [[x, y]]);
}

export function closeDraft() {
  const points = state.draft.map((point) => point.map((value) => Math.round(value * 100) / 100));
  if (points.length < 3) return update({ draft: [] });
  return add("draw", { points }, [...points, points[0]]);
}

export function stopDrawing() {
  update({ draft: [], replacing: null, tool: state.replacing === null ? state.tool : toolBefore });
}

export function redraw() {
  if (state.replacing === null) toolBefore = state.tool;
  update({ replacing: state.selected, tool: "draw", draft: [] });
}

export function editSelected(action, fields = {}) {
  stopDrawing();
  return act(action, { frame: state.frame, id: state.selected, ...fields }, { guarded: true });
}

/** Undo or redo, and go to a frame where it shows. */
export async function step(action) {
  stopDrawing();
  const reply = await act(action, {}, { guarded: true });
  if (!reply) return;
  say(`${action === "undo" ? "Undone" : "Redone"}: ${reply.what}`);
  if (reply.frames.length === 1) goTo(reply.frames[0]);
}

/** Select the next flagged mark, in this frame or another, going round at the end. */
export async function jumpToFlag(direction) {
  const flagged = () => {
    const marks = [...state.marks.values()].filter((mark) => mark.status !== "ok");
    return marks.sort((a, b) => direction * (a.id - b.id));
  };
  const from = selection() && selection().status !== "ok" ? state.selected : -direction * Infinity;
  let mark = flagged().find(({ id }) => direction * (id - from) > 0);
  const total = state.frames.length;
  for (let ahead = 1; !mark && ahead <= total; ahead++) {
    const frame = state.order[(here().rank + direction * ahead + total) % total];
    if (counts(frame).flags) {
      await goTo(frame);
      [mark] = flagged();
      break;
    }
  }
  if (!mark) return;
  stopDrawing();
  update({ selected: mark.id, outlines: true, automatic: false });
  reveal(boxOf(mark));
}
