import { askOfRun } from "./api.js";
import { plotsByName } from "./charts.js";
import { badge, box, card, h, table, update } from "./dom.js";
import { number, percent, plain, timeTaken } from "./format.js";
import { runLink } from "./routes.js";
import { bestSoFar } from "./tuning.js";

const BEST_TITLE = "Best so far";
const TRAINING_TITLES = new Map([
  ["reward", "Reward"],
  ["validation", "Validation"],
  ["lr", "Learning rate"],
  ["evaluations_per_second", "Evaluations per second"],
]);

/** @param {string} id */
async function load(id) {
  /** @type {[Run, {series: Series[]}, {settings: Record<string, unknown>}]} */
  const [run, { series }, { settings }] = await Promise.all([
    askOfRun(id),
    askOfRun(id, "metrics"),
    askOfRun(id, "settings"),
  ]);
  /** @type {Map<string, Line>} */
  const lines = new Map();
  for (const [name, title] of run.train
    ? TRAINING_TITLES
    : series.map((one) => [one.name, one.name])) {
    series.filter((one) => one.name === name).forEach((one) => lines.set(title, one));
  }
  if (run.tune?.metrics) {
    lines.set(BEST_TITLE, bestSoFar(run.tune));
  }
  return { run, lines, settings };
}

/** @param {Run} run */
function resultOf({ train, evaluate, tune, job }) {
  if (train || evaluate) {
    return `reward ${number((train ?? evaluate)?.reward)}`;
  }
  return tune ? `best ${number(tune.best?.value)}` : job && `goodput ${percent(job.goodput)}`;
}

/** @returns {View} */
export function compareView() {
  const charts = plotsByName((name) => (name === BEST_TITLE ? "trial" : "step"));
  const differences = box("");
  return {
    element: box("stack", h("h1", {}, "Comparison"), differences, charts.element),
    async refresh(query) {
      const all = await Promise.all(query.getAll("run").map(load));
      const keys = [...new Set(all.flatMap(({ settings }) => Object.keys(settings)))].filter(
        (key) =>
          key !== "name" &&
          new Set(all.map(({ settings }) => JSON.stringify(settings[key]))).size > 1,
      );
      /** @type {[string, (one: (typeof all)[0]) => Content][]} */
      const rows = [
        ["Status", ({ run }) => badge(run.status)],
        ["Result", ({ run }) => resultOf(run)],
        ["Time", ({ run }) => timeTaken(run, run.record)],
      ];
      keys.forEach((key) => rows.push([key, ({ settings }) => plain(settings[key])]));
      /** @type {Column<(typeof rows)[0]>[]} */
      const columns = all.map((one) => ({
        title: h("a", { href: runLink(one.run.id) }, one.run.id),
        kind: "prose",
        cell: ([, of]) => of(one),
      }));
      update(
        differences,
        card(
          "Results, and the settings that differ",
          table([{ title: "", cell: ([name]) => name }, ...columns], rows, ""),
        ),
      );
      const names = [...new Set(all.flatMap(({ lines }) => [...lines.keys()]))];
      charts.draw(
        names.map((name) => [
          name,
          all.map(({ run, lines }, color) => ({
            steps: [],
            values: [],
            ...lines.get(name),
            label: run.id,
            color,
          })),
        ]),
      );
    },
  };
}
