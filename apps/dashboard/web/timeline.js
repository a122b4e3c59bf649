// Which worker ran which task when, as a picture and as a trace for Perfetto.

import { onDrag } from "./charts.js";
import { seriesColor, themeColor } from "./drawing.js";
import { download, goButton } from "./controls.js";
import { box, h, muted, update } from "./dom.js";
import { duration, isActive, now, number } from "./format.js";
import { goWith } from "./routes.js";
import { zoomIn } from "./series.js";
import { pageOf } from "./tables.js";

const LANES_ON_PAGE = 40;
const LANE_HEIGHT = 18;
const AXIS_HEIGHT = 22;
/** The theme's last colour is the red of a failure. */
const COLORS = 7;
const ZOOM_KEY = "zoom timeline";

/** @typedef {{name: string, color: number, start: number, end: number, tries: number, failures: number}} Span in microseconds */
/** @typedef {{node: string, pid: number, title: string, spans: Span[]}} Lane */

/** @param {Run} run @param {Activity} activity @returns {Lane[]} */
function lanesOf(run, { lanes, functions, actors, began }) {
  const end = 1e6 * ((isActive(run) ? now() : (run.record.ended ?? 0)) - Number(began));
  const names = new Map(
    actors.map((actor) => [`${actor.node} ${actor.pid}`, actor.name ?? actor.type]),
  );
  // The functions that take the most room get a colour each.
  const room = functions.map(() => 0);
  for (const [index, start, stop] of lanes
    .flatMap(({ spans }) => spans)
    .filter(([index]) => index >= 0)) {
    room[index] += (stop ?? end) - start;
  }
  const colored = [...room.keys()].sort((a, b) => room[b] - room[a]).slice(0, COLORS);
  return lanes.map(({ node, pid, spans }) => ({
    node,
    pid,
    title: `${names.get(`${node} ${pid}`) ?? "worker"} ${pid}`,
    spans: spans.map(([index, start, stop, tries, failures]) => ({
      name: functions[index]?.name ?? "several functions",
      color: colored.indexOf(index),
      start,
      end: stop ?? Math.max(start, end),
      tries,
      failures,
    })),
  }));
}

/**
 * In Chrome's trace event format, with a process for each node and a thread for each worker. Slices
 * of one thread must not overlap, so the calls of a concurrent actor get several.
 * @param {Lane[]} lanes
 */
function traceOf(lanes) {
  const nodes = [...new Set(lanes.map(({ node }) => node))];
  /** @type {object[]} */
  const events = nodes.map((name, index) => ({
    ph: "M",
    name: "process_name",
    pid: index + 1,
    args: { name },
  }));
  let lastThread = nodes.length;
  for (const { node, title, spans } of lanes) {
    const pid = nodes.indexOf(node) + 1;
    /** @type {{tid: number, free: number}[]} */
    const threads = [];
    for (const { name, start, end, tries, failures } of spans.toSorted(
      (a, b) => a.start - b.start,
    )) {
      let thread = threads.find(({ free }) => free <= start);
      if (!thread) {
        threads.push((thread = { tid: ++lastThread, free: 0 }));
        events.push({ ph: "M", name: "thread_name", pid, tid: thread.tid, args: { name: title } });
      }
      thread.free = end;
      events.push({
        ph: "X",
        cat: "task",
        name,
        pid,
        tid: thread.tid,
        ts: start,
        dur: end - start,
        args: { tasks: tries, failures },
      });
    }
  }
  return JSON.stringify({ traceEvents: events });
}

/** @param {Span} span */
function inkOf({ color, failures }) {
  return failures > 0 ? themeColor("bad") : color < 0 ? themeColor("muted") : seriesColor(color);
}

/** @param {HTMLCanvasElement} canvas @param {Lane[]} lanes @param {number} margin @param {[number, number]} window */
function paint(canvas, lanes, margin, [from, to]) {
  const [width, height] = [canvas.clientWidth, lanes.length * LANE_HEIGHT + AXIS_HEIGHT];
  canvas.style.height = `${height}px`;
  Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "12px system-ui, sans-serif";
  /** @param {number} time */
  const x = (time) =>
    margin + ((width - margin) * (Math.min(to, Math.max(from, time)) - from)) / (to - from);
  /** @type {Map<number, string>} */
  const inks = new Map();
  lanes.forEach(({ title, spans }, row) => {
    const top = row * LANE_HEIGHT;
    pen.fillStyle = themeColor("muted");
    pen.fillText(title, 0, top + 12, margin - 8);
    pen.fillStyle = themeColor("page");
    pen.fillRect(margin, top + 1, width - margin, LANE_HEIGHT - 4);
    // Failures last, so that nothing covers them.
    for (const span of spans.toSorted((a, b) => a.failures - b.failures)) {
      const kind = span.failures > 0 ? -2 : span.color;
      if (span.end >= from && span.start <= to) {
        inks.set(kind, inks.get(kind) ?? inkOf(span));
        pen.fillStyle = inks.get(kind) ?? "";
        const length = x(span.end) - x(span.start);
        pen.fillRect(
          x(span.start),
          top + 1,
          Math.max(1, length - Number(length > 4)),
          LANE_HEIGHT - 4,
        );
      }
    }
  });
  pen.fillStyle = themeColor("muted");
  const rough = ((to - from) * 90) / (width - margin);
  const power = 10 ** Math.floor(Math.log10(rough));
  const stride = power * ([1, 2, 5].find((factor) => factor * power >= rough) ?? 10);
  for (
    let time = Math.ceil(from / stride) * stride;
    stride > 0 && time < to - stride / 2;
    time += stride
  ) {
    pen.fillRect(x(time), height - AXIS_HEIGHT, 1, 5);
    pen.fillText(`${number(time / 1e6, 9)} s`, x(time), height - 4);
  }
}

export function timeline() {
  const canvas = h("canvas", { role: "img" });
  const frame = box("lanes", canvas);
  const [heading, footer] = [box("row heading"), box("row")];
  /** @type {{name: string, all: Lane[], shown: Lane[], window: [number, number]}} */
  let state = { name: "", all: [], shown: [], window: [0, 1] };
  const margin = () => Math.min(150, canvas.clientWidth / 3);
  /** @param {number} pixel */
  const timeAt = (pixel) => {
    const [from, to] = state.window;
    return from + ((to - from) * Math.max(0, pixel - margin())) / (canvas.clientWidth - margin());
  };
  onDrag(frame, (...ends) =>
    goWith({ [ZOOM_KEY]: ends.map((pixel) => Math.round(timeAt(pixel))).join() }),
  );
  frame.ondblclick = () => goWith({ [ZOOM_KEY]: null });
  canvas.onmousemove = ({ offsetX, offsetY }) => {
    const span = state.shown[Math.floor(offsetY / LANE_HEIGHT)]?.spans.find(
      ({ start, end }) => start <= timeAt(offsetX + 1) && end >= timeAt(offsetX - 1),
    );
    const tasks = span && span.tries > 1 ? `${number(span.tries)} tasks in ` : "";
    canvas.title = span
      ? `${span.name}: ${tasks}${duration((span.end - span.start) / 1e6)}${span.failures ? `, ${span.failures} failed` : ""}`
      : "";
  };
  const onclick = () =>
    download(`${state.name}.trace.json`, traceOf(state.all), "application/json");
  const element = h("section", { className: "card" }, heading, frame, footer);
  return {
    element,
    /** @param {Run} run @param {Activity} activity @param {URLSearchParams} query */
    show(run, activity, query) {
      const all = lanesOf(run, activity);
      const { rows, pager } = pageOf(all, query, "lanes", LANES_ON_PAGE);
      const spans = all.flatMap((lane) => lane.spans);
      const zoom = zoomIn(query, ZOOM_KEY);
      const end = spans.reduce((latest, span) => Math.max(latest, span.end), 1);
      state = { name: `${run.id.split("/").at(-1)}`, all, shown: rows, window: zoom ?? [0, end] };
      element.hidden = !all.length;
      canvas.ariaLabel = `Timeline of ${number(all.length)} workers over ${duration(end / 1e6)}`;
      update(
        heading,
        h("h2", { className: "grows" }, "Timeline"),
        h("button", { id: "trace", className: "small", onclick }, "Export for Perfetto"),
        zoom && Object.assign(goButton("Reset zoom", ZOOM_KEY, null), { className: "small" }),
      );
      /** @param {Span} span */
      const titleOf = ({ failures, color, name }) =>
        failures ? "failed" : color < 0 ? "others" : name;
      const kinds = new Map(spans.map((span) => [titleOf(span), span]));
      const legend = [...kinds].map(([name, span]) => {
        const swatch = h("span", { className: "swatch" });
        swatch.style.background = inkOf(span);
        return h("span", {}, swatch, muted(name));
      });
      update(footer, legend, pager);
      if (all.length) {
        paint(canvas, rows, margin(), state.window);
      }
    },
  };
}
