// The image, from tiles of 16-bit values. Contrast is applied here, so changing it needs no request.

import { request } from "./api.js";
import { $, emit, on, oncePerPaint, state } from "./state.js";
import { blank, fitting, toScreen, view, visibleBox } from "./view.js";

const KEPT = 120; // Tiles
const AT_ONCE = 3; // Requests for tiles, which leaves the browser connections for edits
const RGB = [[1, 0, 0], [0, 1, 0], [0, 0, 1]];
const DYES = [[0, 1, 0], [1, 0, 1], [0, 0.6, 1], [1, 0.7, 0], [0, 1, 1], [1, 0, 0]];

const tiles = new Map(); // The least recently used first
let loading = 0;
let look = null;

/** Black and white are at 0 and 1 by default. A `channel` of -1 blends them all. */
export function setLook({ black, white, gamma, channel }) {
  const table = Uint8ClampedArray.from({ length: 4096 }, (_, index) => {
    const share = ((index + 0.5) / 1024 - 1 - black) / (white - black || 1e-6);
    return 255 * Math.max(share, 0) ** gamma;
  });
  look = { table, channel };
  redraw();
}

const coarsest = ({ width, height }) => Math.max(Math.ceil(Math.log2(Math.max(width, height) / state.project.tile)), 0);

/** The places of the tiles that a view of a frame needs. */
function needed(frame, at, zoom) {
  const size = state.frames[frame];
  zoom ??= Math.max(Math.min(Math.round(-Math.log2(at.scale * devicePixelRatio) - 0.2), coarsest(size)), 0);
  const span = state.project.tile * 2 ** zoom;
  const [left, top, right, bottom] = visibleBox(at);
  const places = [];
  for (let row = Math.max(Math.floor(top / span), 0); row * span < Math.min(bottom, size.height); row++) {
    for (let column = Math.max(Math.floor(left / span), 0); column * span < Math.min(right, size.width); column++) {
      places.push({ key: `frames/${frame}/tiles/${zoom}/${column}/${row}`, zoom, x: column * span, y: row * span });
    }
  }
  return places;
}

function wholeFrame(frame) {
  const size = state.frames[frame];
  return needed(frame, fitting(size), coarsest(size))[0];
}

function load({ key }) {
  const tile = tiles.get(key) ?? {};
  tiles.delete(key);
  tiles.set(key, tile);
  if (tiles.size > KEPT) tiles.delete(tiles.keys().next().value);
  tile.loaded ??= (async () => {
    loading++;
    try {
      const response = await request(key);
      const [channels, height, width] = response.headers.get("X-Shape").split(",").map(Number);
      Object.assign(tile, { channels, height, width, values: new Uint16Array(await response.arrayBuffer()) });
      emit("tile");
    } catch (error) {
      setTimeout(() => tiles.delete(key), 5000); // Then it may be asked for again.
      throw error;
    } finally {
      loading--;
      redraw();
    }
  })();
  return tile.loaded;
}

/** Fetch what is needed to show a frame without a flicker. */
export function preload(frame) {
  const [now, next] = [state.frames[state.frame], state.frames[frame]];
  const at = now.width === next.width && now.height === next.height ? view : fitting(next);
  return Promise.all([wholeFrame(frame), ...needed(frame, at)].map(load));
}

/** The present frame's coarsest tile, if it has come. */
export const overview = () => tiles.get(wholeFrame(state.frame).key);

function coloured(tile) {
  if (tile.look === look) return tile.canvas;
  const { channels, height, width, values } = tile;
  const { table, channel } = look;
  const [picture, area] = [new ImageData(width, height), width * height];
  const words = new Uint32Array(picture.data.buffer);
  if (channels === 1 || channel >= 0) {
    const start = Math.max(Math.min(channel, channels - 1), 0) * area;
    for (let i = 0; i < area; i++) words[i] = 0xff000000 | (table[values[start + i] >> 4] * 0x010101);
  } else {
    const bytes = picture.data;
    words.fill(0xff000000);
    (channels === 3 ? RGB : DYES.slice(0, channels)).forEach((dye, plane) => {
      dye.forEach((weight, part) => {
        for (let i = 0; weight && i < area; i++) bytes[4 * i + part] += weight * table[values[plane * area + i] >> 4];
      });
    });
  }
  tile.canvas ??= new OffscreenCanvas(width, height);
  tile.canvas.getContext("2d").putImageData(picture, 0, 0);
  tile.look = look;
  return tile.canvas;
}

const redraw = oncePerPaint(() => {
  const pen = blank($("picture"));
  const [places, whole] = [needed(state.frame, view), wholeFrame(state.frame)];
  for (const place of [whole, ...places]) {
    if (tiles.has(place.key) || loading < AT_ONCE) load(place).catch(() => {});
  }
  const isHere = ({ key }) => tiles.get(key)?.values;
  const standIns = places.every(isHere) ? [] : [whole, ...needed(state.frame, view, places[0].zoom + 1)];
  const sharp = (value) => Math.round(value * devicePixelRatio) / devicePixelRatio; // No seams
  pen.imageSmoothingEnabled = view.scale < 4;
  for (const { key, zoom, x, y } of [...standIns, ...places].filter(isHere)) {
    const tile = tiles.get(key);
    const [left, top] = toScreen(x, y).map(sharp);
    const [right, bottom] = toScreen(x + tile.width * 2 ** zoom, y + tile.height * 2 ** zoom).map(sharp);
    pen.drawImage(coloured(tile), left, top, right - left, bottom - top);
  }
});

export function startPicture() {
  let shown = null;
  on("view", redraw);
  on("state", () => shown !== (shown = state.frame) && redraw());
}
