// How lines are drawn, in the terms of Chart.js.

import { number } from "./format.js";
import { divergenceOf } from "./series.js";

const MOST_IN_LEGEND = 12;

/** @param {string} name */
export function themeColor(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
}

/** @param {number} index */
export function seriesColor(index) {
  const colors = themeColor("series").split(" ");
  return colors[index % colors.length];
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
export function withSmoothing(lines, keep) {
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
export function datasetOf({ label, xs, values, color, style, faint, notes }, logarithmic) {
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
export function verticalScale(lines, scale, zoom) {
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
export function latestOf(line, across) {
  const lost = divergenceOf(line);
  const where = `${across} ${number(line.xs.at(lost), 7)}`;
  if (line.values.at(-1) == null && lost >= 0) {
    return `${line.not_finite} since ${where}`;
  }
  const value =
    number(line.values.at(-1)) +
    (line.past_attempt == null ? "" : `, in attempt ${line.past_attempt}`);
  return value + (lost >= 0 ? `; ${line.not_finite} at ${where}` : "");
}

/** Draws a dashed line where each series was lost. @type {import("chart.js").Plugin<"line">} */
export const divergenceMarks = {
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
export function optionsFor(lines, across, zoom, options, { logarithmic, range }, hidden) {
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
export function hideLines(chart, hidden) {
  chart.data.datasets.forEach((dataset) => {
    dataset.hidden = hidden.has(/** @type {{group?: string}} */ (dataset).group ?? "");
  });
  chart.update();
}
