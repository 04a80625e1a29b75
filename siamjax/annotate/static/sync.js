// Keeps the page equal to the server: edits go out in order, and other tabs' edits come in.

import { get, post } from "./api.js";
import { preload } from "./picture.js";
import { complain, emit, isRunning, state, update } from "./state.js";
import { fit } from "./view.js";

let queue = Promise.resolve();

/** Run tasks one after another, so that no reply overtakes an earlier one. */
function inTurn(task) {
  const result = queue.then(task);
  queue = result.catch(() => {});
  return result;
}

const byId = (marks) => new Map(marks.map((mark) => [mark.id, mark]));

async function fetchMarks(frame) {
  const { marks, revision } = await get(`frames/${frame}`);
  return { marks: byId(marks), revision };
}

async function take(status, changes = {}) {
  const before = state.status;
  if ((changes.revision ?? state.revision) < status.revision) changes = await fetchMarks(state.frame);
  update({ status, ...changes });
  const { job } = status;
  const known = before.job?.number === job?.number && before.job?.state !== "running";
  if (job && job.state !== "running" && !known) emit("job", job);
  if (before.cells !== status.cells) findObjects();
}

/** Send an edit or start a job. Gives the reply, or nothing if it was refused. */
export async function act(action, fields = {}, { guarded = false, unsaved = null } = {}) {
  if (unsaved) state.unsaved.add(unsaved);
  update({ pending: state.pending + 1 });
  try {
    return await inTurn(async () => {
      const reply = await post(action, guarded ? { ...fields, seen: state.revision } : fields);
      const { patch, frames, status } = reply;
      let changes = {};
      if (patch && frames[0] === state.frame && status.revision === state.revision + 1) {
        const marks = new Map([...state.marks, ...byId(patch.put)]);
        for (const id of patch.drop) marks.delete(id);
        changes = { marks, revision: status.revision };
      }
      await take(status, changes);
      return reply;
    });
  } catch (error) {
    complain(error);
    refresh();
    return null;
  } finally {
    state.unsaved.delete(unsaved);
    update({ pending: state.pending - 1 });
  }
}

function refresh() {
  const look = async () => {
    const status = await get("status");
    if (JSON.stringify(status) !== JSON.stringify(state.status)) await take(status);
  };
  return inTurn(look).catch(() => {}); // The banner tells of a server that is gone.
}

export async function watch() {
  document.addEventListener("visibilitychange", refresh);
  for (;;) {
    await new Promise((wake) => setTimeout(wake, isRunning() ? 400 : 1000));
    await refresh();
  }
}

let arriving = null;

/** Show a frame once its pixels and outlines are here. Of many wishes in a row, the last counts. */
export function goTo(frame) {
  update({ wanted: frame });
  arriving ??= arrive().finally(() => (arriving = null));
  return arriving;
}

export const goToRank = (rank) => goTo(state.order[Math.max(0, Math.min(rank, state.order.length - 1))]);

async function arrive() {
  try {
    while (state.wanted !== state.frame || state.revision < 0) {
      const [frame, from] = [state.wanted, state.frame];
      await preload(frame).catch(complain); // A damaged frame must not bar the way to the others.
      await inTurn(async () => {
        const [was, now] = [state.frames[from], state.frames[frame]];
        const selected = was.movie === now.movie ? state.selected : null;
        update({ frame, selected, replacing: null, draft: [], found: null, ...(await fetchMarks(frame)) });
        if (was.width !== now.width || was.height !== now.height) fit();
      });
      const ahead = state.order[state.frames[frame].rank + (frame < from ? -1 : 1)];
      if (state.wanted === frame && ahead !== undefined) preload(ahead).catch(() => {});
    }
    history.replaceState(null, "", `#${state.frame}`);
    findObjects();
  } catch (error) {
    update({ wanted: state.frame });
    complain(error);
  }
}

let finding = false;

/** Fetch the automatic model's objects, for one frame at a time, as that can take seconds. */
export async function findObjects() {
  if (finding || !state.automatic) return;
  const [frame, model] = [state.frame, state.status.cells];
  finding = true;
  update({ found: null });
  const reply = await get(`frames/${frame}/automatic`).catch(complain);
  finding = false;
  if (frame !== state.frame || model !== state.status.cells) findObjects();
  else update(reply ? { found: reply.marks } : { automatic: false });
}
