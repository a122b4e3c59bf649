// The table of a search's trials.

import { badge, box, folded, h, muted, table } from "./dom.js";
import { duration, number, plain } from "./format.js";
import { goWith, linkWith, runLink } from "./routes.js";

const PAGE = 25;

/** @typedef {Column<Trial> & {key: string, of(trial: Trial): unknown}} SortableColumn */

/** @param {Trial[]} trials */
export function paramNames(trials) {
  return [...new Set(trials.flatMap((trial) => Object.keys(trial.params)))];
}

/** Those without a value come last, in either direction. @param {Trial[]} trials @param {(trial: Trial) => unknown} of @param {number} sign */
export function sorted(trials, of, sign) {
  return trials.toSorted((first, second) => {
    const [a, b] = [of(first), of(second)];
    if (a == null || b == null) {
      return Number(a == null) - Number(b == null);
    }
    const [x, y] = typeof a === "number" && typeof b === "number" ? [a, b] : [plain(a), plain(b)];
    return x < y ? -sign : x > y ? sign : 0;
  });
}

/** @param {string} run @param {Search} search @returns {SortableColumn[]} */
function columnsOf(run, { trials, best, metrics }) {
  /** @param {string} key @param {string} title @param {(trial: Trial) => unknown} of @returns {SortableColumn} */
  const shown = (key, title, of) => ({
    key,
    title,
    of,
    cell: (trial) => plain(of(trial)),
    kind: trials.some((trial) => typeof of(trial) === "number") ? "number" : undefined,
  });
  return [
    {
      key: "id",
      title: "Trial",
      of: (trial) => trial.id,
      cell: (trial) =>
        h(
          "a",
          { href: runLink(run, "logs", { trial: trial.id }), title: "Its log" },
          `${trial.id}`,
        ),
    },
    {
      key: "status",
      title: "Status",
      of: (trial) => trial.status,
      cell: (trial) => badge(trial.status, trial.id === best?.id ? "★ best" : trial.status),
    },
    ...(metrics ?? []).map(({ name }, index) =>
      shown(`metric${index}`, name, (trial) => trial.values?.[name]),
    ),
    ...paramNames(trials).map((name) => shown(`.${name}`, name, (trial) => trial.params[name])),
    {
      key: "seconds",
      title: "Time",
      kind: "number",
      of: (trial) => trial.seconds,
      cell: (trial) => duration(trial.seconds || undefined),
    },
  ];
}

/** Returns the table, and the trials on its page. @param {string} run @param {Search} search @param {URLSearchParams} query */
export function trialTable(run, search, query) {
  const columns = columnsOf(run, search);
  const goal = search.metrics?.[0]?.goal;
  const order = query.get("sort") ?? (goal ? `${goal === "maximize" ? "-" : ""}metric0` : "id");
  const descending = order.startsWith("-");
  const by = columns.find(({ key }) => key === order.slice(Number(descending))) ?? columns[0];
  const last = Math.max(1, Math.ceil(search.trials.length / PAGE));
  const page = Math.min(last, Math.max(1, Number(query.get("page")) || 1));
  const rows = sorted(search.trials, by.of, descending ? -1 : 1).slice(
    (page - 1) * PAGE,
    page * PAGE,
  );
  /** @type {Column<Trial>[]} */
  const heads = columns.map((column) => ({
    ...column,
    title: h(
      "a",
      {
        href: linkWith({
          sort: (column === by && !descending ? "-" : "") + column.key,
          page: null,
        }),
      },
      column.title,
    ),
    sort: column !== by ? undefined : descending ? "descending" : "ascending",
  }));
  if (rows.some((trial) => trial.error)) {
    heads.push({ title: "Error", kind: "prose", cell: (trial) => folded(trial.error) });
  }
  /** @param {string} text @param {number} to */
  const turn = (text, to) =>
    h(
      "button",
      {
        value: `${to}`,
        disabled: to < 1 || to > last,
        onclick: (event) => goWith({ page: /** @type {HTMLButtonElement} */ (event.target).value }),
      },
      text,
    );
  const pages =
    last > 1 &&
    box(
      "row",
      turn("Previous", page - 1),
      turn("Next", page + 1),
      muted(`Page ${number(page)} of ${number(last)}`),
    );
  return { content: [table(heads, rows, "No trial has begun."), pages], rows };
}
