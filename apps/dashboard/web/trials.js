// The table of a search's trials.

import { keyOf } from "./api.js";
import { tick } from "./controls.js";
import { badge, folded, h, muted } from "./dom.js";
import { duration, number, plain, plusMinus } from "./format.js";
import { runLink } from "./routes.js";
import { sorted, valueColumn } from "./tables.js";

/** @param {Trial[]} trials */
export function paramNames(trials) {
  return [...new Set(trials.flatMap((trial) => Object.keys(trial.params)))];
}

/** The winner, and then as Troupe ranks them: one that was stopped early had its value too soon to compare. @param {Search} search */
export function byMerit({ trials, best, metrics }) {
  if (!metrics) {
    return trials;
  }
  const byValue = sorted(trials, (trial) => trial.value, metrics[0].goal === "maximize" ? -1 : 1);
  const byBudget = sorted(byValue, (trial) => trial.budget ?? 0, -1);
  const order = ["succeeded", "running", "stopped"];
  /** @param {Trial} trial */
  const tier = ({ id, status, outside }) =>
    id === best?.id
      ? -1
      : order.includes(status) && !outside
        ? order.indexOf(status)
        : order.length;
  return sorted(byBudget, tier, 1);
}

/** @param {Run} run @param {{id: number}} trial */
export function trialLink(run, trial, text = `${trial.id}`) {
  return h("a", { href: runLink(keyOf(run), "logs", { trial: trial.id }), title: "Its log" }, text);
}

/** @param {Run} run @param {Search} search @param {string[] | null} drawn the trials whose curves are @returns {Column<Trial>[]} */
export function trialColumns(run, { trials, best, metrics, pareto, budget }, drawn) {
  const front = new Set(pareto?.map((trial) => trial.id));
  /** @param {Trial} trial */
  const statusOf = ({ id, status, outside }) =>
    id === best?.id
      ? "★ best"
      : front.has(id)
        ? "◆ on the front"
        : outside
          ? "outside the space"
          : status;
  /** @param {string} name @param {number} index @returns {Column<Trial>} */
  const metricColumn = (name, index) => ({
    ...valueColumn(`metric${index}`, name, trials, (trial) => trial.values?.[name]),
    cell: ({ values, spreads, repeats }) => [
      plain(values?.[name]),
      spreads &&
        Object.assign(muted(plusMinus(spreads[name], values?.[name])), {
          title:
            index === 0
              ? `Its repeats: ${repeats?.map(({ value }) => number(value)).join(", ")}`
              : "",
        }),
    ],
  });
  const recorded = [...new Set(trials.flatMap((trial) => Object.keys(trial.recorded ?? {})))];
  /** @type {(Column<Trial> | false | null | undefined)[]} */
  const columns = [
    drawn && {
      title: "Draw",
      cell: ({ id }) => tick("curves", `${id}`, drawn, `Draw trial ${id}`),
    },
    { key: "id", title: "Trial", of: (trial) => trial.id, cell: (trial) => trialLink(run, trial) },
    {
      key: "status",
      title: "Status",
      of: (trial) => trial.status,
      cell: (trial) => badge(trial.status, statusOf(trial)),
    },
    ...(metrics ?? []).map(({ name }, index) => metricColumn(name, index)),
    ...recorded.map((name) =>
      valueColumn(`=${name}`, name, trials, ({ recorded = {} }) =>
        Object.hasOwn(recorded, name) ? (recorded[name] ?? NaN) : null,
      ),
    ),
    ...paramNames(trials).map((name) => ({
      ...valueColumn(`.${name}`, name, trials, (trial) => trial.params[name]),
      cell: (/** @type {Trial} */ { params }) =>
        params[name] === null ? "None" : plain(params[name]),
    })),
    budget && valueColumn("budget", budget.name, trials, (trial) => trial.budget),
    trials.some((trial) => trial.parent != null) &&
      valueColumn("parent", "Parent", trials, (trial) => trial.parent),
    metrics && {
      key: "seconds",
      title: "Time",
      kind: "number",
      of: (trial) => trial.seconds,
      cell: (trial) => duration(trial.seconds || undefined),
    },
    trials.some((trial) => trial.error) && {
      title: "Error",
      kind: "prose",
      cell: (trial) => folded(trial.error),
    },
  ];
  return /** @type {Column<Trial>[]} */ (columns.filter(Boolean));
}
