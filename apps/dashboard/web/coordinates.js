// Parallel coordinates: a line for each trial, through its value on each axis.

import { themeColor } from "./drawing.js";
import { number, plain } from "./format.js";

const MOST_LINES = 400;
const LONGEST_LABEL = 16;
const MARGIN = { side: 56, top: 42, bottom: 24 };

/** @param {string} text */
function shortened(text) {
  return text.length > LONGEST_LABEL ? `${text.slice(0, LONGEST_LABEL - 1)}…` : text;
}

/** @param {unknown} value */
function nameOf(value) {
  return value == null ? "None" : plain(value);
}

/** Where a value sits from 0 to 1, and the labels. @param {unknown[]} values */
function axisOf(values) {
  const numbers = values.filter((value) => typeof value === "number");
  if (!numbers.length || numbers.length < values.filter((value) => value != null).length) {
    const names = [...new Set(values.map(nameOf))].sort();
    /** @param {string} name */
    const at = (name) => (names.length > 1 ? names.indexOf(name) / (names.length - 1) : 0.5);
    return {
      place: (/** @type {unknown} */ value) => at(nameOf(value)),
      labels: (names.length <= 10 ? names : []).map((text) => ({ text, at: at(text) })),
    };
  }
  const [low, high] = [Math.min(...numbers), Math.max(...numbers)];
  const scale = low > 0 && high > 50 * low ? Math.log : Number;
  // None lies apart, below the numbers.
  const floor = numbers.length < values.length ? 0.2 : 0;
  /** @param {number} value */
  const share = (value) =>
    high > low ? (scale(value) - scale(low)) / (scale(high) - scale(low)) : 0.5;
  /** @param {unknown} value */
  const place = (value) => (value == null ? 0 : floor + (1 - floor) * share(Number(value)));
  const ends = [low, high].map((value) => ({ text: number(value, 3), at: place(value) }));
  return {
    place,
    labels: floor ? [...ends, { text: "None", at: 0 }] : ends,
  };
}

/**
 * @param {HTMLCanvasElement} canvas
 * @param {Trial[]} ranked from the best down
 * @param {string[]} names
 * @param {string} metric
 */
export function drawCoordinates(canvas, ranked, names, metric) {
  canvas.style.minWidth = `${(names.length + 1) * 2 * MARGIN.side}px`;
  const { clientWidth: width, clientHeight: height } = canvas;
  Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  pen.scale(devicePixelRatio, devicePixelRatio);
  const stride = Math.ceil(ranked.length / MOST_LINES);
  const rows = ranked
    .filter((_, index) => index % stride === 0)
    .map((trial) => [...names.map((name) => trial.params[name]), trial.value]);
  const axes = [...names, metric].map((name, column) => ({
    name,
    x: MARGIN.side + ((width - 2 * MARGIN.side) * column) / Math.max(1, names.length),
    ...axisOf(rows.map((row) => row[column])),
  }));
  /** @param {number} place */
  const y = (place) => height - MARGIN.bottom - place * (height - MARGIN.top - MARGIN.bottom);
  const [faint, good, best] = [themeColor("muted"), ...themeColor("series").split(" ")];
  for (let rank = rows.length - 1; rank >= 0; --rank) {
    const among = rank < rows.length / 5;
    Object.assign(pen, {
      strokeStyle: rank === 0 ? best : among ? good : faint,
      lineWidth: rank === 0 ? 2.5 : 1,
      globalAlpha: rank === 0 ? 1 : among ? 0.6 : 0.18,
    });
    pen.beginPath();
    axes.forEach((axis, column) => pen.lineTo(axis.x, y(axis.place(rows[rank][column]))));
    pen.stroke();
  }
  Object.assign(pen, {
    globalAlpha: 1,
    textAlign: "center",
    font: "12px system-ui, sans-serif",
    lineWidth: 4,
    lineJoin: "round",
    strokeStyle: themeColor("card"),
  });
  for (const { name, x, labels } of axes) {
    pen.fillStyle = faint;
    pen.fillRect(x - 0.5, y(1), 1, y(0) - y(1));
    pen.fillText(shortened(name), x, 12, 2 * MARGIN.side);
    pen.fillStyle = themeColor("text");
    for (const { text, at } of labels) {
      const baseline = y(at) + (at === 0 ? 16 : -6);
      pen.strokeText(shortened(text), x, baseline, 2 * MARGIN.side);
      pen.fillText(shortened(text), x, baseline, 2 * MARGIN.side);
    }
  }
}
