import { box, card, h, muted } from "./dom.js";
import { number } from "./format.js";

/** @param {string} name */
export function themeColor(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
}

/** @param {Line} line @param {number} index */
function datasetOf({ label, steps, values, color, style }, index) {
  const colors = themeColor("series").split(" ");
  const ink = colors[(color ?? index) % colors.length];
  const edge = style === "floor" || style === "band";
  return {
    label: label ?? "",
    data: steps.map((x, at) => ({ x, y: values[at] ?? NaN })),
    borderColor: ink,
    backgroundColor: style === "band" ? `${ink}2e` : style === "dots" ? `${ink}88` : ink,
    borderWidth: edge || style === "dots" ? 0 : 1.75,
    pointRadius: style === "dots" || (steps.length === 1 && !edge) ? 2.5 : 0,
    showLine: style !== "dots",
    stepped: style === "steps",
    fill: style === "band" ? "-1" : false,
  };
}

/** @param {string} across @param {boolean} legend @param {boolean} logarithmic @returns {import("chart.js").ChartOptions<"line">} */
function optionsFor(across, legend, logarithmic) {
  const color = themeColor("muted");
  const grid = { color: themeColor("line"), drawBorder: false, drawTicks: false };
  const ticks = {
    color,
    padding: 6,
    maxTicksLimit: 6,
    maxRotation: 0,
    includeBounds: false,
    callback: (/** @type {unknown} */ value) => number(Number(value), 7),
  };
  return {
    animation: false,
    parsing: false,
    maintainAspectRatio: false,
    interaction: { mode: "nearest", intersect: false },
    scales: {
      x: {
        type: "linear",
        bounds: "data",
        beginAtZero: true,
        grid: { ...grid, display: false },
        ticks,
        title: { display: true, text: across, color },
      },
      y: logarithmic
        ? { type: "logarithmic", grid, ticks: { ...ticks, maxTicksLimit: 8 } }
        : { type: "linear", grid, ticks },
    },
    plugins: {
      legend: {
        display: legend,
        align: "end",
        labels: { color, boxWidth: 10, boxHeight: 10, filter: (item) => item.text !== "" },
      },
      tooltip: {
        callbacks: {
          title: ([item]) => `${across} ${number(item?.parsed.x)}`,
          label: (item) => `${item.dataset.label} ${number(item.parsed.y)}`,
        },
      },
    },
  };
}

/** A card with a chart in it. @param {string} title @param {string} across */
export function plot(title, across) {
  const canvas = h("canvas", { role: "img" });
  const frame = h("div", { className: "plot", hidden: true }, canvas);
  const nothing = box("", muted("No values yet."));
  let drawn = "";
  /** @param {Line[]} lines */
  function draw(lines) {
    const wanted = themeColor("text") + JSON.stringify(lines);
    const shown = lines.filter((line) => line.steps.length);
    frame.hidden = !shown.length;
    nothing.hidden = !frame.hidden;
    if (wanted === drawn || frame.hidden) {
      return;
    }
    drawn = wanted;
    const main = shown.findLast((line) => line.label && line.style !== "band");
    canvas.ariaLabel = `${title} by ${across}. ${main?.label ?? "It"} ends at ${number(main?.values.at(-1))}.`;
    const values = /** @type {number[]} */ (
      shown.flatMap((line) => line.values).filter((value) => value != null)
    );
    const [low, high] = [Math.min(...values), Math.max(...values)];
    const logarithmic =
      low > 0 &&
      high > 1000 * low &&
      values.filter((value) => value < high / 100).length > values.length / 3;
    const data = { datasets: shown.map(datasetOf) };
    const options = optionsFor(across, shown.length > 1, logarithmic);
    const chart = Chart.getChart(canvas);
    if (chart) {
      Object.assign(chart, { data, options }).update();
    } else {
      new Chart(canvas, { type: "line", data, options });
    }
  }
  return { element: card(title, frame, nothing), draw };
}

/** A chart for each name. @param {(name: string) => string} across */
export function plotsByName(across) {
  const element = box("grid");
  /** @type {Map<string, ReturnType<typeof plot>>} */
  const plots = new Map();
  /** @param {[string, Line[]][]} entries */
  function draw(entries) {
    for (const [name, chart] of plots) {
      chart.element.hidden = !entries.some(([wanted]) => wanted === name);
    }
    for (const [name, lines] of entries) {
      const chart = plots.get(name) ?? plot(name, across(name));
      if (!plots.has(name)) {
        plots.set(name, chart);
        element.append(chart.element);
      }
      chart.draw(lines);
    }
  }
  return { element, draw };
}

export function releaseCharts() {
  Object.values(Chart.instances).forEach((chart) => chart.destroy());
}
