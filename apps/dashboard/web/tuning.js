import { askOfRun } from "./api.js";
import { plot } from "./charts.js";
import { drawCoordinates } from "./coordinates.js";
import { box, card, figures, h, muted, shares, update } from "./dom.js";
import { number, plain } from "./format.js";
import { paramNames, sorted, trialTable } from "./trials.js";

const MOST_DOTS = 1000;
const MOST_CURVES = 8;

/** @param {Search} search @returns {Line} */
export function bestSoFar({ trials, metrics }) {
  const sign = metrics?.[0]?.goal === "maximize" ? -1 : 1;
  /** @type {number[]} */
  const steps = [];
  /** @type {number[]} */
  const values = [];
  for (const { id, status, value } of trials) {
    const best = values.at(-1);
    const better =
      status === "succeeded" && value != null && (best == null || sign * value < sign * best);
    if (better || (best != null && id === trials.length - 1)) {
      steps.push(id);
      values.push(Number(better ? value : best));
    }
  }
  return { steps, values, style: "steps" };
}

/** @param {Search} search */
function summaryOf({ trials, best, metrics }) {
  /** @param {string} status */
  const count = (status) => trials.filter((trial) => trial.status === status).length;
  const values = Object.entries(best?.params ?? {}).map(([name, value]) =>
    h("span", {}, muted(`${name} `), plain(value)),
  );
  return [
    figures({
      [`Best ${metrics?.[0]?.name}`]: best && number(best.value),
      Trials: number(trials.length),
      Running: count("running") > 0 && number(count("running")),
      "Stopped early": count("stopped") > 0 && number(count("stopped")),
      Failed: number(count("failed")),
    }),
    best && card(`Trial ${best.id} is the best`, box("row", values)),
  ];
}

/** @returns {Panel} */
export function tuningPanel() {
  const [summary, weights, listing] = [box("stack"), box(""), box("stack")];
  const [progress, curves] = [plot("Best so far", "trial"), plot("Learning curves", "step")];
  const canvas = h("canvas", {
    className: "coordinates",
    role: "img",
    ariaLabel: "Parallel coordinates of the trials in the table below",
  });
  const charts = box(
    "stack",
    box("grid", progress.element, curves.element),
    box(
      "grid wide-first",
      card(
        "Parallel coordinates",
        box("scroll", canvas),
        muted("The best trial is orange, and the best fifth blue."),
      ),
      card("Importance", weights),
    ),
  );
  return {
    element: box("stack", summary, charts, card("Trials", listing)),
    async show(run, query) {
      const search = /** @type {Search} */ (run.tune);
      const metric = search.metrics?.[0];
      const { content, rows } = trialTable(run.id, search, query);
      update(summary, summaryOf(search));
      update(listing, content);
      charts.hidden = !metric;
      if (!metric) {
        return;
      }
      const running = search.trials
        .filter((trial) => trial.status === "running")
        .slice(0, MOST_CURVES / 2);
      const trials = [...new Set([...running, ...rows])]
        .slice(0, MOST_CURVES)
        .map((trial) => trial.id);
      /** @type {Promise<[{series: Series[]}, {importance: Record<string, number>}]>} */
      const answers = Promise.all([
        askOfRun(run.id, "metrics", { trials: trials.join() }),
        askOfRun(run.id, "importance"),
      ]);
      const scored = search.trials.filter((trial) => trial.value != null);
      const dots = scored.filter((_, index) => index % Math.ceil(scored.length / MOST_DOTS) === 0);
      progress.draw([
        {
          label: metric.name,
          style: "dots",
          steps: dots.map((trial) => trial.id),
          values: dots.map((trial) => trial.value),
        },
        { label: "best", ...bestSoFar(search) },
      ]);
      const byValue = sorted(scored, (trial) => trial.value, metric.goal === "maximize" ? -1 : 1);
      const ranked = sorted(byValue, (trial) => Number(trial.id !== search.best?.id), 1);
      drawCoordinates(canvas, ranked, paramNames(scored), metric.name);
      const [{ series }, { importance }] = await answers;
      curves.draw(
        trials.flatMap((id) =>
          series
            .filter((one) => one.trial === id && one.name === metric.name)
            .map((one) => ({ ...one, label: `#${id}` })),
        ),
      );
      update(
        weights,
        shares(Object.entries(importance), "This needs five trials with different values."),
      );
    },
  };
}
