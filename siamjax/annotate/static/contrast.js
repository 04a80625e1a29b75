// The contrast panel: a histogram, three sliders, and the choice of channel.

import { overview, setLook } from "./picture.js";
import { $, on, oncePerPaint, state } from "./state.js";

const DEFAULTS = { black: 0, white: 1, gamma: 0 };
const [LOW, HIGH, BINS] = [-0.5, 2, 80]; // The sliders' range

const value = (id) => Number($(id).value);

const drawHistogram = oncePerPaint(() => {
  if ($("contrast").hidden) return;
  const pen = $("histogram").getContext("2d");
  const { width, height } = pen.canvas;
  pen.reset();
  const tile = overview();
  if (!tile?.values) return;
  const [area, channel] = [tile.width * tile.height, Math.min(value("channel"), tile.channels - 1)];
  const values = channel < 0 ? tile.values : tile.values.subarray(channel * area, (channel + 1) * area);
  const bins = new Uint32Array(BINS);
  for (const stored of values) bins[Math.floor(((stored / 16384 - 1 - LOW) / (HIGH - LOW)) * BINS)]++;
  const tallest = Math.log1p(Math.max(...bins));
  pen.fillStyle = "#56606e";
  bins.forEach((count, bin) => pen.fillRect((bin * width) / BINS, height, width / BINS, (-Math.log1p(count) / tallest) * height));
  const [black, white] = ["black", "white"].map((id) => ((value(id) - LOW) / (HIGH - LOW)) * width);
  pen.moveTo(black, height);
  for (let share = 0; share < 1.01; share += 0.02) {
    pen.lineTo(black + share * (white - black), height * (1 - share ** (2 ** -value("gamma"))));
  }
  Object.assign(pen, { strokeStyle: "#3ddbb4", lineWidth: 3 });
  pen.stroke();
});

function apply() {
  setLook({ black: value("black"), white: value("white"), gamma: 2 ** -value("gamma"), channel: value("channel") });
  drawHistogram();
}

function reset() {
  for (const [id, start] of Object.entries(DEFAULTS)) $(id).value = start;
  apply();
}

export function startContrast() {
  const channels = state.project.images.reduce((most, image) => Math.max(most, image.shape[3]), 1);
  const names = Array.from({ length: channels }, (_, index) => new Option(`Channel ${index}`, index));
  $("channel").append(new Option("All channels", -1), ...names);
  $("channel").hidden = channels === 1;
  $("contrast").addEventListener("input", apply);
  $("reset").addEventListener("click", reset);
  on("state tile", drawHistogram);
  reset();
}
