import { Refusal, ask, askOfRun, keyOf, report } from "./api.js";
import { chartControls, plotsByName } from "./charts.js";
import { download } from "./controls.js";
import { badge, box, card, h, table, update } from "./dom.js";
import { asNumbers, number, plain, timeTaken } from "./format.js";
import { runLink } from "./routes.js";
import { runTitle, withFlags } from "./runs.js";
import { axesFor, axisChoice, axisIn, loadSeries } from "./series.js";
import { TRAINING_TITLES, isFigure } from "./training.js";
import { bestSoFar } from "./tuning.js";

const BEST_TITLE = "Best so far";
const MOST_CHARTS = 24;

/** @typedef {{run: Run, results: Record<string, number>, settings: Record<string, unknown>, hidden: Record<string, string>}} Compared */

/** A run that is not there gives the reason. @param {string} key @returns {Promise<Compared | string>} */
async function load(key) {
  try {
    /** @type {Run} */
    const run = await askOfRun(key);
    const parts = await Promise.all(
      ["results", "settings"].map((part) => askOfRun(keyOf(run), part)),
    );
    const [{ results }, { settings, hidden }] = parts;
    return { run, results: asNumbers(results), settings: withFlags(settings), hidden };
  } catch (error) {
    if (error instanceof Refusal && error.status === 404) {
      return `${key} is left out: ${error.message}`;
    }
    throw error;
  }
}

/** By the title of each one's chart. @param {Run} run @param {Placed[]} series @returns {Map<string, Line>} */
function linesOf(run, series) {
  /** @type {Map<string, Line>} */
  const lines = new Map(run.tune?.metrics ? [[BEST_TITLE, bestSoFar(run.tune)]] : []);
  for (const [name, title] of TRAINING_TITLES) {
    series.filter((one) => !one.times && one.name === name).forEach((one) => lines.set(title, one));
  }
  series.filter((one) => one.times || isFigure(one)).forEach((one) => lines.set(one.name, one));
  return lines;
}

/** @param {Compared[]} all */
function differencesOf(all) {
  /** @param {"results" | "settings" | "hidden"} part */
  const keysOf = (part) => [...new Set(all.flatMap((one) => Object.keys(one[part])))];
  /** @param {"settings" | "hidden"} part @param {string} key */
  const valuesOf = (part, key) => [...new Set(all.map((one) => JSON.stringify(one[part][key])))];
  /** @type {[string, (one: Compared) => Content][]} */
  const rows = [["Status", ({ run }) => badge(run.status)]];
  for (const key of keysOf("results")) {
    rows.push([key, ({ results }) => h("strong", {}, number(results[key]))]);
  }
  rows.push(["Time", ({ run }) => timeTaken(run, run.record)]);
  for (const key of keysOf("settings").filter(
    (key) => key !== "name" && valuesOf("settings", key).length > 1,
  )) {
    rows.push([
      key,
      ({ settings }) =>
        typeof settings[key] === "number" ? `${settings[key]}` : plain(settings[key]),
    ]);
  }
  for (const key of keysOf("hidden").filter((key) => valuesOf("hidden", key).length > 1)) {
    /** @param {Compared} one */
    const version = ({ hidden }) =>
      valuesOf("hidden", key).indexOf(JSON.stringify(hidden[key])) + 1;
    rows.push([
      key,
      (one) => (key in one.hidden ? `differs: version ${version(one)}, not shown` : "–"),
    ]);
  }
  /** @type {Column<(typeof rows)[0]>[]} */
  const columns = all.map((one) => ({
    title: h("a", { href: runLink(keyOf(one.run)) }, runTitle(one.run)),
    kind: "prose",
    cell: ([, of]) => of(one),
  }));
  return card(
    "Results, and the settings that differ",
    table([{ title: "", cell: ([name]) => name }, ...columns], rows, ""),
  );
}

/** A button that saves these runs as one file. @param {() => string[]} keys @param {(problem: string) => void} complain */
export function reportButton(keys, complain) {
  const onclick = () =>
    ask("report", { run: keys() }).then(
      ({ page }) =>
        download(
          `${keys().length > 1 ? "comparison" : keys()[0].split("/").at(-1)}.html`,
          page,
          "text/html",
        ),
      (error) => complain(`No report was made: ${error.message}`),
    );
  return !report && h("button", { id: "save", className: "end", onclick }, "Save as a report");
}

/** @returns {View} */
export function compareView() {
  const charts = plotsByName((name) => ({ ownAxis: name === BEST_TITLE }));
  const [trouble, differences, controls] = [box(""), box("stack"), box("row")];
  /** @type {string[]} */
  let present = [];
  const save = reportButton(
    () => present,
    (problem) => update(trouble, box("card problem", problem)),
  );
  return {
    element: box(
      "stack",
      box("row", h("h1", {}, "Comparison"), save),
      trouble,
      differences,
      controls,
      charts.element,
    ),
    async refresh(query) {
      const keys = report?.runs.map((one) => keyOf(one[""])) ?? query.getAll("run");
      const loaded = await Promise.all(keys.map(load));
      const all = loaded.flatMap((one) => (typeof one === "string" ? [] : one));
      present = all.map(({ run }) => keyOf(run));
      const axes = axesFor(
        all.every(({ run }) => run.train),
        all.some(({ run }) => run.train?.steps),
      );
      const [axis, across] = axisIn(axes, query);
      const lines = await Promise.all(
        all.map(async ({ run }) => linesOf(run, await loadSeries(run, axis, query))),
      );
      update(
        differences,
        loaded.map((one) => typeof one === "string" && box("card notice", one)),
        all.length > 0 && differencesOf(all),
      );
      const names = [...new Set(lines.flatMap((own) => [...own.keys()]))].slice(0, MOST_CHARTS);
      update(controls, names.length > 0 && chartControls(query, axisChoice(axes, query)));
      charts.draw(
        names.map((name) => [
          name,
          all.map(({ run }, color) => ({
            xs: [],
            values: [],
            ...lines[color].get(name),
            label: runTitle(run),
            color,
          })),
          name === BEST_TITLE ? "trial" : across,
        ]),
      );
    },
  };
}
