import { chartControls, plot, plotsByName } from "./charts.js";
import { box, card, figures, muted, shares, update } from "./dom.js";
import { number, numbersOf } from "./format.js";
import { TOTALS, axesFor, axisChoice, axisIn, loadSeries } from "./series.js";

const MOST_WORKERS = 200;
/** Of a training's own series, those that have a chart in a comparison too. */
export const TRAINING_TITLES = new Map([
  ["reward", "Reward"],
  ["validation", "Validation"],
  ["lr", "Learning rate"],
  ["evaluations_per_second", "Evaluations per second"],
]);

/** Whether the objective has given this series beside its reward. @param {Series} one */
export function isFigure({ name }) {
  return ![...TRAINING_TITLES.keys(), ...TOTALS, "reward_min", "reward_max", "failed"].includes(
    name,
  );
}

/** @param {Training} train */
function summaryOf(train) {
  const { best, stopped_by: stop } = train;
  return [
    figures({
      Reward: number(train.reward),
      Validation: train.validation && number(train.validation.reward),
      [`Best, at generation ${number(best?.generations)}`]: best && number(best.reward),
      ...numbersOf(train.report),
      Generations: number(train.generations),
      Steps: train.steps > 0 && number(train.steps),
      Evaluations: number(train.evaluations),
      "Failed evaluations": train.failed_evaluations > 0 && number(train.failed_evaluations),
    }),
    stop?.startsWith("stop.") && muted(`Stopped by train.${stop}.`),
  ];
}

/** @param {Training["workers"]} workers */
function sharesOf(workers) {
  const total = workers.reduce((sum, worker) => sum + worker.evaluations, 0) || 1;
  return shares(
    workers
      .toSorted((a, b) => a.name.localeCompare(b.name, "en", { numeric: true }))
      .slice(0, MOST_WORKERS)
      .map((worker) => [worker.name, worker.evaluations / total]),
    "No worker has answered yet.",
  );
}

/** Of a training run, or of the training that a search's winner does. @returns {Panel} */
export function trainingPanel() {
  const [summary, controls, workers] = [box("stack"), box("row"), box("")];
  const [reward, others] = [plot("Reward"), plotsByName()];
  return {
    element: box("stack", summary, controls, reward.element, others.element, workers),
    async show(run, query) {
      const [axis, across] = axisIn(axesFor(true, true), query);
      const series = await loadSeries(run, axis, query);
      const axes = axesFor(true, axis === "steps" || series.some(({ name }) => name === "steps"));
      /** @param {string} name */
      const named = (name) => series.find((one) => one.name === name) ?? { xs: [], values: [] };
      update(summary, run.train ? summaryOf(run.train) : figures(numbersOf(run.job?.recorded)));
      update(controls, chartControls(query, axisChoice(axes, query)));
      reward.draw(
        [
          { ...named("reward_min"), style: "floor", color: 0 },
          { ...named("reward_max"), style: "band", color: 0, label: "least to greatest" },
          { ...named("validation"), color: 1, label: "validation" },
          { ...named("reward"), color: 0, label: "mean" },
        ],
        across,
      );
      const names = series.filter(isFigure).map(({ name }) => name.replace(/^validation_/, ""));
      /** @type {[string, Line[]][]} */
      const charts = [...new Set(names)].map((name) => [
        name,
        [
          { ...named(`validation_${name}`), color: 1, label: "validation" },
          { ...named(name), color: 0, label: "mean" },
        ],
      ]);
      charts.push(
        ["Learning rate", [{ ...named("lr"), label: "rate" }]],
        ["Evaluations per second", [{ ...named("evaluations_per_second"), label: "throughput" }]],
      );
      others.draw(
        charts
          .filter(([, lines]) => lines.some((line) => line.xs.length))
          .map(([title, lines]) => [title, lines, across]),
      );
      update(workers, run.train && card("Share of evaluations", sharesOf(run.train.workers)));
    },
  };
}
