// A run of actors or of Python: its tasks, its tree of actors, and its objects.

import { askOfRun, keyOf } from "./api.js";
import { plot } from "./charts.js";
import { searchBox } from "./controls.js";
import { badge, box, card, figures, folded, h, muted, table, update } from "./dom.js";
import { bytes, duration, isActive, now, number } from "./format.js";
import { reportedMetrics } from "./metrics.js";
import { runLink } from "./routes.js";
import { pageOf, sortedTable, valueColumn } from "./tables.js";
import { timeline } from "./timeline.js";

const PAGE = 50;
const DEEPEST_INDENT = 12;
/** @type {("waiting" | "queued" | "running" | "succeeded" | "failed" | "cancelled")[]} */
const STATES = ["waiting", "queued", "running", "succeeded", "failed", "cancelled"];

/** Each actor follows its parent. One whose parent is not among them is a root. @param {Actor[]} actors */
function inTreeOrder(actors) {
  /** @type {Map<string | null, Actor[]>} */
  const children = new Map([
    [null, []],
    ...actors.map(({ id }) => /** @type {[string, Actor[]]} */ ([id, []])),
  ]);
  /** @param {Actor} actor */
  const hasEnded = ({ state }) => Number(state === "ended");
  // The last child is taken first, and those that have ended are of the least interest.
  for (const actor of actors.toSorted(
    (a, b) => hasEnded(b) - hasEnded(a) || (a.id < b.id ? 1 : -1),
  )) {
    (children.get(actor.parent) ?? children.get(null))?.push(actor);
  }
  const ordered = [];
  const pending = (children.get(null) ?? []).map((actor) => ({ ...actor, depth: 0 }));
  for (let next = pending.pop(); next; next = pending.pop()) {
    ordered.push(next);
    for (const child of children.get(next.id) ?? []) {
      pending.push({ ...child, depth: next.depth + 1 });
    }
  }
  return ordered;
}

/** @param {Run} run @returns {Column<Actor & {depth: number}>[]} */
function actorColumns(run) {
  /** What marks its lines in the run's logs. @param {Actor} actor */
  const markOf = ({ language, type, name, pid }) =>
    language === "Python" ? `(${type}${pid ? ` pid=${pid}` : " "}` : `[${name ?? type}]`;
  return [
    {
      title: "Actor",
      cell: ({ name, type, depth }) => {
        const label = h(
          "span",
          { className: depth ? "child" : "" },
          name ?? type,
          name && name !== type && muted(` ${type}`),
        );
        label.style.marginLeft = `${1.2 * Math.min(DEEPEST_INDENT, Math.max(0, depth - 1))}em`;
        return label;
      },
    },
    {
      title: "State",
      cell: ({ state }) =>
        badge(["running", "failed", "ended"].includes(state) ? state : "queued", state),
    },
    { title: "Node", cell: ({ node }) => node },
    { title: "Process", kind: "number", cell: ({ pid }) => `${pid ?? ""}` },
    { title: "Queued", kind: "number", cell: ({ queued }) => number(queued) },
    { title: "Restarts", kind: "number", cell: ({ restarts }) => number(restarts) },
    {
      title: "Log",
      cell: (actor) =>
        h("a", { href: runLink(keyOf(run), "logs", { find: markOf(actor) }) }, "lines"),
    },
    { title: "Why it ended", kind: "prose", cell: ({ end }) => folded(end) },
  ];
}

/** @param {FunctionActivity[]} functions @param {URLSearchParams} query */
function tasksCard(functions, query) {
  /** @param {FunctionActivity} one */
  const meanTime = ({ seconds, tries }) => (tries ? seconds / tries : undefined);
  /** @type {Column<FunctionActivity>[]} */
  const columns = [
    valueColumn("name", "Function", functions, ({ name }) => name),
    ...STATES.map((state) => ({
      ...valueColumn(
        state,
        state[0].toUpperCase() + state.slice(1),
        functions,
        (one) => one[state],
      ),
      cell: (/** @type {FunctionActivity} */ one) =>
        h(
          "span",
          { className: one[state] ? (state === "failed" ? "bad" : "") : "muted" },
          number(one[state]),
        ),
    })),
    valueColumn("tries", "Tries", functions, ({ tries }) => tries),
    {
      key: "mean",
      title: "Mean time",
      kind: "number",
      of: meanTime,
      cell: (one) => duration(meanTime(one)),
    },
    {
      key: "total",
      title: "Total time",
      kind: "number",
      of: (one) => one.seconds,
      cell: (one) => duration(one.seconds),
    },
  ];
  return card("Tasks", sortedTable(columns, functions, query, { size: PAGE, empty: "" }).content);
}

/** @param {FunctionActivity[]} functions */
function errorsCard(functions) {
  const errors = functions.flatMap(({ name, errors }) =>
    errors.map((error) => ({ name, ...error })),
  );
  /** @type {Column<(typeof errors)[0]>[]} */
  const columns = [
    { title: "Function", cell: ({ name }) => name },
    { title: "Tasks", kind: "number", cell: ({ count }) => number(count) },
    // A traceback has its cause at its end.
    {
      title: "Error",
      kind: "prose",
      cell: ({ text }) =>
        folded(text.includes("\n") ? `${text.split("\n").at(-1)}\n${text}` : text),
    },
  ];
  return errors.length > 0 && card("Errors", table(columns, errors, ""));
}

/** @param {Run} run @param {Activity} activity */
function summaryOf(run, { actors, actors_left_out: leftOut, functions, object_use: use }) {
  /** @param {(typeof STATES)[0][]} states */
  const tasks = (...states) =>
    functions.length > 0 &&
    number(functions.reduce((sum, one) => states.reduce((all, state) => all + one[state], sum), 0));
  const totals = run.actor;
  const peak = use.reduce((most, sample) => Math.max(most, sample.bytes), 0);
  return figures({
    "Tasks succeeded": tasks("succeeded"),
    "Tasks failed": tasks("failed"),
    "Tasks to go": isActive(run) && tasks("waiting", "queued", "running"),
    [isActive(run) ? "Actors alive" : "Actors"]: number(
      isActive(run) ? totals?.alive : actors.length + leftOut,
    ),
    Restarts: number(
      Math.max(
        totals?.restarts ?? 0,
        actors.reduce((sum, actor) => sum + actor.restarts, 0),
      ),
    ),
    "Object store": isActive(run) && peak > 0 && bytes(totals?.object_bytes ?? 0),
    "Its peak": isActive(run) && peak > 0 && bytes(peak),
    "Object store's peak": !isActive(run) && peak > 0 && bytes(peak),
  });
}

/** @param {Run} run @param {Activity} activity @returns {Line} */
function objectLine(run, { object_use: use, began }) {
  const empty = { seconds: 0, bytes: 0, objects: 0 };
  const last = use.at(-1) ?? empty;
  // The last sample holds until now. Only a script's run knows when its main process began.
  const end = began == null ? 0 : (isActive(run) ? now() : Number(run.record.ended)) - began;
  const samples = [empty, ...use, { ...last, seconds: Math.max(end, 1.05 * last.seconds) }];
  return {
    label: "size",
    style: "steps",
    xs: samples.map(({ seconds }) => seconds),
    values: samples.map((sample) => sample.bytes / 2 ** 20),
    notes: samples.map(({ objects }) => `${number(objects)} objects:`),
  };
}

/** @returns {Panel} */
export function actorsPanel() {
  const [top, tree, result] = [box("stack"), box("stack"), box("")];
  const filter = searchBox("filter", "Filter the actors", true, { actors: null });
  const actorsCard = h(
    "section",
    { className: "card" },
    box("row heading", h("h2", {}, "Actors"), filter.element),
    tree,
  );
  const [lanes, metrics] = [timeline(), reportedMetrics()];
  const objects = plot("Object store, in MiB", { ownAxis: true });
  return {
    element: box("stack", top, lanes.element, actorsCard, objects.element, metrics.element, result),
    async show(run, query) {
      /** @type {[Activity, unknown]} */
      const [activity] = await Promise.all([
        askOfRun(keyOf(run), "activity"),
        metrics.show(run, query),
      ]);
      const { actors, actors_left_out: leftOut, functions, object_use: use } = activity;
      update(
        top,
        summaryOf(run, activity),
        functions.length > 0 && tasksCard(functions, query),
        errorsCard(functions),
      );
      lanes.show(run, activity, query);

      const wanted = filter.sync().toLowerCase();
      const matching = actors.filter(({ name, type, state, node, pid }) =>
        [name, type, state, node, pid].join(" ").toLowerCase().includes(wanted),
      );
      const { rows, pager } = pageOf(inTreeOrder(matching), query, "actors", PAGE);
      actorsCard.hidden = !actors.length;
      update(
        tree,
        table(actorColumns(run), rows, "No actor matches."),
        pager,
        leftOut > 0 &&
          muted(`${number(leftOut)} more are not shown. troupe actors lists all that are alive.`),
      );

      objects.element.hidden = !use.length;
      objects.draw([objectLine(run, activity)], "seconds");
      // A script's run returns only its count of tasks.
      const returned = activity.began == null && run.actor?.result;
      update(
        result,
        returned ? card("Result", h("pre", {}, JSON.stringify(returned, null, 2))) : null,
      );
    },
  };
}
