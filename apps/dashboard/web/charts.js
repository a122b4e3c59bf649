// Line charts that can be zoomed, smoothed and put on a log scale.

import { choice, goButton, inputOf } from "./controls.js";
import { box, h, muted, update } from "./dom.js";
import { number } from "./format.js";
import { currentRoute, goWith, stayWith } from "./routes.js";
import { divergenceOf, zoomIn } from "./series.js";

const MOST_IN_LEGEND = 12;
const LEAST_DRAG = 8;

/** @param {string} name */
export function themeColor(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
}

/** @param {number} index */
export function seriesColor(index) {
  const colors = themeColor("series").split(" ");
  return colors[index % colors.length];
}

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
 * An exponential average, corrected for its start as TensorBoard's is. It fades by steps and not by
 * points, so it is the same at any zoom. The points of a thinned line are its extremes, whose
 * average is not the line's, so it takes their means.
 * @param {Line} line @param {number} keep
 */
function smoothed({ values, means = values, steps, stride }, keep) {
  let [sum, weight] = [0, 0];
  return means.map((value, at) => {
    if (value == null) {
      return null;
    }
    const fading = keep ** (steps && stride && at > 0 ? (steps[at] - steps[at - 1]) / stride : 1);
    [sum, weight] = [fading * sum + (1 - fading) * value, fading * weight + 1 - fading];
    return sum / weight;
  });
}

/** Along the time, a line is broken where its abandoned stretches lie. @param {Line} line @returns {Line} */
function withGaps(line) {
  const [xs, values] = [[...line.xs], [...line.values]];
  for (const {
    xs: [start, ...rest],
    steps,
  } of line.earlier ?? []) {
    const at = xs.findIndex((x) => x > start);
    if (at > 0 && steps?.at(-1) !== rest.at(-1) && xs[at] >= Number(rest.at(-1))) {
      xs.splice(at, 0, start);
      values.splice(at, 0, null);
    }
  }
  return { ...line, xs, values };
}

/** Each measured line becomes a faint copy and its average, and gains its abandoned stretches. @param {Line[]} lines @param {number} keep @returns {Line[]} */
function withSmoothing(lines, keep) {
  return lines.flatMap((line, index) => {
    const colored = { color: index, ...line };
    const earlier = (line.earlier ?? []).map((stretch) => ({
      ...stretch,
      label: line.label,
      color: colored.color,
      faint: true,
    }));
    const own =
      keep > 0 && !line.style
        ? [
            { ...colored, faint: true },
            { ...colored, values: smoothed(line, keep) },
          ]
        : [colored];
    return [...own.map(withGaps), ...earlier];
  });
}

/** @param {Line} line @param {boolean} logarithmic */
function datasetOf({ label, xs, values, color, style, faint, notes }, logarithmic) {
  const ink = color === -1 ? themeColor("muted") : seriesColor(color ?? 0);
  const edge = style === "floor" || style === "band";
  const dotted = style === "dots" || style === "marked" || (xs.length === 1 && !edge);
  return {
    label: faint ? "" : (label ?? ""),
    // Lines that share this are hidden together.
    group: label,
    data: xs.map((x, at) => {
      const y = values[at] ?? NaN;
      return { x, y: logarithmic && y <= 0 ? NaN : y, note: notes?.[at] };
    }),
    borderColor: style === "path" || style === "abandoned" ? `${ink}99` : faint ? `${ink}40` : ink,
    borderDash: style === "abandoned" ? [3, 3] : [],
    backgroundColor: style === "band" ? `${ink}2e` : style === "dots" ? `${ink}88` : ink,
    borderWidth: edge || style === "dots" ? 0 : faint || style === "path" ? 1 : 1.75,
    pointRadius: dotted ? (style === "marked" ? 3.5 : 2.5) : 0,
    showLine: style !== "dots",
    stepped: style === "steps",
    fill: style === "band" ? "-1" : false,
  };
}

/** @param {Line[]} lines @param {string | null} scale @param {[number, number] | null} zoom */
function verticalScale(lines, scale, zoom) {
  // With the points just outside, between which the line passes.
  /** @param {number[]} xs @param {number} at */
  const isShown = (xs, at) =>
    !zoom || ((xs[at + 1] ?? xs[at]) >= zoom[0] && (xs[at - 1] ?? xs[at]) <= zoom[1]);
  const values = lines.flatMap(({ xs, values }) =>
    values.flatMap((y, at) => (y != null && isShown(xs, at) ? y : [])),
  );
  const low = values.reduce((a, b) => Math.min(a, b), Infinity);
  const high = values.reduce((a, b) => Math.max(a, b), -Infinity);
  const crowded =
    low > 0 && high > 1000 * low && values.filter((y) => y < high / 100).length > values.length / 3;
  const logarithmic = high > 0 && (scale === "log" || (!scale && crowded));
  const margin = Math.abs(low) / 2 || 1;
  // Chart.js would put a constant on an axis of ±1, whatever its size.
  const ends = zoom && low < high && !logarithmic ? { suggestedMin: low, suggestedMax: high } : {};
  return { logarithmic, range: low === high ? { min: low - margin, max: low + margin } : ends };
}

/** @param {Line} line @param {string} across */
function latestOf(line, across) {
  const lost = divergenceOf(line);
  const where = `${across} ${number(line.xs.at(lost), 7)}`;
  if (line.values.at(-1) == null && lost >= 0) {
    return `${line.not_finite} since ${where}`;
  }
  return number(line.values.at(-1)) + (lost >= 0 ? `; ${line.not_finite} at ${where}` : "");
}

/** Draws a dashed line where each series was lost. @type {import("chart.js").Plugin<"line">} */
const divergenceMarks = {
  id: "divergence",
  afterDatasetsDraw({ ctx, chartArea, scales }, _, options) {
    const { top, bottom, left, right } = chartArea;
    const color = themeColor("bad");
    for (const mark of /** @type {{marks?: {x: number, text: string}[]}} */ (options).marks ?? []) {
      const x = scales.x.getPixelForValue(mark.x);
      if (x >= left && x <= right) {
        const side = x > (left + right) / 2 ? -1 : 1;
        ctx.save();
        Object.assign(ctx, {
          strokeStyle: color,
          fillStyle: color,
          textAlign: side < 0 ? "right" : "left",
        });
        ctx.setLineDash([4, 3]);
        ctx.beginPath();
        ctx.moveTo(x, top);
        ctx.lineTo(x, bottom);
        ctx.stroke();
        ctx.fillText(mark.text, x + 5 * side, top + 10);
        ctx.restore();
      }
    }
  },
};

/**
 * @param {Line[]} lines @param {string} across @param {[number, number] | null} zoom @param {PlotOptions} options
 * @param {ReturnType<typeof verticalScale>} vertical @param {Set<string>} hidden
 * @returns {import("chart.js").ChartOptions<"line">}
 */
function optionsFor(lines, across, zoom, options, { logarithmic, range }, hidden) {
  const { scatter } = options;
  const color = themeColor("muted");
  const grid = { color: themeColor("line"), drawBorder: false, drawTicks: false };
  const ticks = { color, padding: 6, maxTicksLimit: 6, maxRotation: 0, includeBounds: false };
  const labelled = lines.filter((line) => line.label);
  /** @param {string} label */
  const withLatest = (label) => {
    const line = labelled.find((one) => one.label === label);
    return line && !line.style ? `${label}: ${latestOf(line, across)}` : label;
  };
  const marks = lines
    .filter((line) => !hidden.has(line.label ?? ""))
    .flatMap((line) => [line, ...(line.earlier ?? [])])
    .filter((line) => divergenceOf(line) >= 0)
    .map((line) => ({ x: line.xs[divergenceOf(line)], text: line.not_finite }));
  return {
    animation: false,
    maintainAspectRatio: false,
    interaction: { mode: "nearest", intersect: false },
    scales: {
      x: {
        type: "linear",
        bounds: scatter ? "ticks" : "data",
        beginAtZero: !scatter,
        min: zoom?.[0],
        max: zoom?.[1],
        grid: { ...grid, display: false },
        ticks: { ...ticks, callback: (value) => number(Number(value), 7) },
        title: { display: true, text: across, color },
      },
      y: {
        type: /** @type {"linear"} */ (logarithmic ? "logarithmic" : "linear"),
        ...range,
        grid,
        ticks: {
          ...ticks,
          maxTicksLimit: logarithmic ? 8 : 6,
          callback: (value) => number(Number(value), 7),
        },
      },
    },
    plugins: {
      ...{ divergence: { marks } },
      legend: {
        display: labelled.length > 1 && labelled.length <= MOST_IN_LEGEND,
        align: "end",
        labels: {
          color,
          boxWidth: 10,
          boxHeight: 10,
          generateLabels: (chart) =>
            Chart.defaults.plugins.legend.labels
              .generateLabels(chart)
              .filter((item) => item.text !== "")
              .map((item) => ({ ...item, text: withLatest(item.text) })),
        },
        onClick(_, item, { chart }) {
          const label = chart.data.datasets[Number(item.datasetIndex)].label ?? "";
          hidden[hidden.has(label) ? "delete" : "add"](label);
          hideLines(chart, hidden);
        },
      },
      tooltip: {
        callbacks: {
          title: ([item]) => `${across} ${number(item?.parsed.x)}`,
          label: ({ dataset, parsed, raw }) =>
            `${/** @type {{note?: string}} */ (raw).note ?? dataset.label} ${number(parsed.y, 7)}`,
        },
      },
    },
  };
}

/** @param {import("chart.js").Chart} chart @param {Set<string>} hidden */
function hideLines(chart, hidden) {
  chart.data.datasets.forEach((dataset) => {
    dataset.hidden = hidden.has(/** @type {{group?: string}} */ (dataset).group ?? "");
  });
  chart.update();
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
