// What the page knows. Outlines and `status` only ever hold what the server has confirmed.

export const state = {
  project: null,
  frames: [], // For each frame its image, its index there, its movie, and its rank in `order`
  order: [], // The frames, movie after movie
  frame: 0, // The one on screen
  wanted: 0, // The one that is on its way
  marks: new Map(), // This frame's, by id
  revision: -1, // That of `marks`
  status: null,
  selected: null, // An id, which stays selected through a movie
  replacing: null, // The id that the next outline takes over
  tool: "draw",
  draft: [], // The points of an outline that is being drawn
  unsaved: new Set(), // Clicks and outlines that the server has yet to confirm
  pending: 0,
  offline: false,
  outlines: true,
  automatic: false,
  found: null, // The automatic model's objects in this frame
};

const bus = new EventTarget();

export function on(topics, listener) {
  for (const topic of topics.split(" ")) bus.addEventListener(topic, (event) => listener(event.detail));
}

export const emit = (topic, detail) => bus.dispatchEvent(new CustomEvent(topic, { detail }));

export function update(changes) {
  Object.assign(state, changes);
  emit("state");
}

export const say = (text) => emit("message", { text });
export const complain = (error) => emit("message", { text: error.message, error: true });

export const $ = (id) => document.getElementById(id);
export const here = () => state.frames[state.frame];
export const selection = () => state.marks.get(state.selected);
export const isFilled = (mark) => mark.status === "ok" || mark.status === "uncertain";
export const isRunning = () => state.status.job?.state === "running";
export const some = (count, thing) => `${count.toLocaleString("en")} ${thing}${count === 1 ? "" : "s"}`;

export function counts(frame) {
  const [objects, flags, complete] = state.status.counts[frame] ?? [0, 0, false];
  return { objects, flags, complete };
}

export function totals() {
  const rows = Object.values(state.status.counts);
  const sum = (column) => rows.reduce((total, row) => total + row[column], 0);
  return { objects: sum(0), flags: sum(1), complete: sum(2), frames: rows.filter((row) => row[0]).length };
}

/** A function that runs `draw` before the next repaint, however often it is called until then. */
export function oncePerPaint(draw) {
  let asked = false;
  return () => {
    if (asked) return;
    asked = true;
    requestAnimationFrame(() => {
      asked = false;
      draw();
    });
  };
}
