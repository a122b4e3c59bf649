// Cards with line charts, and the controls that zoom, smooth and scale them.

import { choice, goButton, inputOf } from "./controls.js";
import { box, h, muted, update } from "./dom.js";
import {
  datasetOf,
  divergenceMarks,
  hideLines,
  latestOf,
  optionsFor,
  themeColor,
  verticalScale,
  withSmoothing,
} from "./drawing.js";
import { number } from "./format.js";
import { currentRoute, goWith, stayWith } from "./routes.js";
import { divergenceOf, zoomIn } from "./series.js";

const LEAST_DRAG = 8;

/** For all the charts of a view. @param {URLSearchParams} query @param {...Content} more */
export function chartControls(query, ...more) {
  /** @type {[string, string][]} */
  const scales = [
    ["", "automatic"],
    ["linear", "linear"],
    ["log", "log"],
  ];
  const slider = h("input", {
    id: "smooth",
    type: "range",
    max: "0.99",
    step: "0.01",
    defaultValue: query.get("smooth") ?? "0",
    oninput: (event) => stayWith({ smooth: Number(inputOf(event).value) || null }),
  });
  return [
    ...more,
    choice("scale", "Scale", scales, query.get("scale") ?? ""),
    h("label", {}, "Smoothing ", slider, muted(` ${Number(query.get("smooth")) || 0}`)),
    h("span", { className: "muted end" }, "Drag across a chart to zoom."),
  ];
}

/**
 * Calls `zoom` with the two ends of a drag across the frame, in pixels from its left.
 * @param {HTMLElement} frame @param {(left: number, right: number) => void} zoom
 */
export function onDrag(frame, zoom) {
  const shade = h("div", { className: "selection", hidden: true });
  frame.append(shade);
  let start = NaN;
  /** @param {PointerEvent} event */
  const span = (event) => {
    const { left, width } = frame.getBoundingClientRect();
    return [start, Math.min(width, Math.max(0, event.clientX - left))].sort((a, b) => a - b);
  };
  frame.onpointerdown = (event) => {
    start = event.button === 0 ? event.clientX - frame.getBoundingClientRect().left : NaN;
  };
  frame.onpointermove = (event) => {
    const [left, right] = span(event);
    // Only now, or the legend would get no clicks.
    if (event.buttons === 1 && right - left >= LEAST_DRAG) {
      frame.setPointerCapture(event.pointerId);
      shade.hidden = false;
      Object.assign(shade.style, { left: `${left}px`, width: `${right - left}px` });
    }
  };
  frame.onpointerup = frame.onpointercancel = (event) => {
    const [left, right] = span(event);
    if (!shade.hidden && event.type === "pointerup" && right - left >= LEAST_DRAG) {
      zoom(left, right);
    }
    [start, shade.hidden] = [NaN, true];
  };
}

/** A card with a chart in it. @param {string} title @param {PlotOptions} [options] */
export function plot(title, options = {}) {
  const zoomKey = options.ownAxis ? `zoom ${title}` : "zoom";
  const canvas = h("canvas", { role: "img" });
  const frame = h("div", { className: "plot", hidden: true }, canvas);
  const [heading, nothing] = [
    box("row heading", h("h2", {}, title)),
    box("", muted("No values yet.")),
  ];
  const remark = box("muted");
  /** @type {Set<string>} */
  const hidden = new Set();
  let drawn = "";
  onDrag(frame, (...ends) => {
    const scale = Chart.getChart(canvas)?.scales.x;
    const values = ends.map((pixel) =>
      Math.max(Number(scale?.min), Number(scale?.getValueForPixel(pixel))),
    );
    goWith({ [zoomKey]: values.map((value) => Number(value.toPrecision(9))).join() });
  });
  frame.ondblclick = () => goWith({ [zoomKey]: null });

  /** @param {Line[]} all @param {string} across */
  function draw(all, across) {
    const { query } = currentRoute();
    const wanted = JSON.stringify([themeColor("text"), `${query}`, across, all]);
    const lines = all.filter((line) => line.xs.length);
    frame.hidden = !lines.length;
    nothing.hidden = !frame.hidden;
    if (wanted === drawn || frame.hidden) {
      return;
    }
    drawn = wanted;
    const zoom = zoomIn(query, zoomKey);
    const labelled = lines.filter((line) => line.label);
    const main = labelled.findLast((line) => line.style !== "band") ?? lines[0];
    const lost = divergenceOf(main) >= 0;
    canvas.ariaLabel = `${title} by ${across}. ${main.label ?? "It"} ends at ${latestOf(main, across)}.`;
    update(
      heading,
      h("h2", {}, title),
      labelled.length === 1 &&
        !main.style &&
        h("span", { className: lost ? "latest bad" : "latest" }, latestOf(main, across)),
      zoom && Object.assign(goButton("Reset zoom", zoomKey, null), { className: "small end" }),
    );
    const back = Math.max(...lines.map((line) => line.times_gone_back ?? 0));
    update(
      remark,
      back > 0 &&
        `Its steps went back ${back === 1 ? "once" : `${number(back)} times`}. What was reported before is dashed${back > 10 ? ", for the latest ten" : ""}.`,
    );
    const vertical = verticalScale(lines, query.get("scale"), zoom);
    const keep = Math.min(0.999, Number(query.get("smooth")) || 0);
    const datasets = withSmoothing(lines, keep).map((line) =>
      datasetOf(line, vertical.logarithmic),
    );
    const settings = {
      data: { datasets },
      options: optionsFor(lines, across, zoom, options, vertical, hidden),
    };
    const chart = Chart.getChart(canvas);
    if (chart) {
      hideLines(Object.assign(chart, settings), hidden);
    } else {
      new Chart(canvas, { type: "line", plugins: [divergenceMarks], ...settings });
    }
  }
  return { element: h("section", { className: "card" }, heading, frame, remark, nothing), draw };
}

/** A chart for each name. @param {(name: string) => PlotOptions} [optionsOf] */
export function plotsByName(optionsOf = () => ({})) {
  const element = box("grid");
  /** @type {Map<string, ReturnType<typeof plot>>} */
  const plots = new Map();
  /** @param {[string, Line[], string][]} entries each name, its lines, and the title of its axis */
  function draw(entries) {
    for (const [name, chart] of plots) {
      chart.element.hidden = !entries.some(([wanted]) => wanted === name);
    }
    for (const [name, lines, across] of entries) {
      const chart = plots.get(name) ?? plot(name, optionsOf(name));
      if (!plots.has(name)) {
        plots.set(name, chart);
        element.append(chart.element);
      }
      chart.draw(lines, across);
    }
  }
  return { element, draw };
}

export function releaseCharts() {
  Object.values(Chart.instances).forEach((chart) => chart.destroy());
}
