import { askOfRun, keyOf } from "./api.js";
import { chartControls, plot, plotsByName } from "./charts.js";
import { choice, ticked } from "./controls.js";
import { drawCoordinates } from "./coordinates.js";
import { box, card, figures, h, muted, shares, update } from "./dom.js";
import { number, plain, plusMinus } from "./format.js";
import { axesFor, axisChoice, axisIn, loadSeries } from "./series.js";
import { ancestryLines, frontLines, scheduleCard, someOf, spreadLines } from "./studies.js";
import { sortedTable } from "./tables.js";
import { byMerit, paramNames, trialColumns, trialLink } from "./trials.js";

const PAGE = 25;
const USUAL_CURVES = 8;
const MOST_CURVES = 50;

/** @param {Search} search @returns {Line} */
export function bestSoFar({ trials, metrics }) {
  const sign = metrics?.[0]?.goal === "maximize" ? -1 : 1;
  /** @type {number[]} */
  const xs = [];
  /** @type {number[]} */
  const values = [];
  for (const { id, status, value, outside } of trials) {
    const best = values.at(-1);
    const counts = status === "succeeded" && value != null && !outside;
    const better = counts && (best == null || sign * value < sign * best);
    if (better || (best != null && id === trials.at(-1)?.id)) {
      xs.push(id);
      values.push(Number(better ? value : best));
    }
  }
  return { xs, values, style: "steps" };
}

/** @param {Run} run @param {Search} search */
function summaryOf(run, { trials, best, metrics = [], pareto, run_best: again }) {
  /** @param {string} status */
  const count = (status) => trials.filter((trial) => trial.status === status).length;
  const values = Object.entries(best?.params ?? {}).map(([name, value]) =>
    h("span", {}, muted(`${name} `), plain(value)),
  );
  const spread = best?.spread == null ? "" : plusMinus(best.spread, best.value);
  return [
    figures({
      [`Best ${metrics[0]?.name}`]: best && number(best.value) + spread,
      [`The winner's ${metrics[0]?.name}, run again`]: again?.value != null && number(again.value),
      "On the front": pareto && number(pareto.length),
      Trials: number(trials.length),
      Running: count("running") > 0 && number(count("running")),
      "Stopped early": count("stopped") > 0 && number(count("stopped")),
      Failed: number(count("failed")),
    }),
    best && card([trialLink(run, best, `Trial ${best.id}`), " is the best"], box("row", values)),
  ];
}

/** @param {Search} search @param {Trial[]} ranked @param {string[]} pair the metrics of the front @returns {[string, Line[], string][]} */
function overviewCharts(search, ranked, [first, second]) {
  /** @param {string} label @param {number} color @param {boolean} finished @returns {Line} */
  const dots = (label, color, finished) => {
    const some = someOf(
      search.trials.filter(
        ({ value, status }) => value != null && (status === "succeeded") === finished,
      ),
    );
    return {
      label,
      color,
      style: "dots",
      xs: some.map(({ id }) => id),
      values: some.map(({ value }) => value),
    };
  };
  const progress = [
    dots("finished", 0, true),
    dots("unfinished, so not ranked", -1, false),
    { label: "best", color: 1, ...bestSoFar(search) },
  ];
  /** @type {([string, Line[], string] | false | undefined)[]} */
  const charts = [
    search.pareto && [`Pareto front of ${second}`, frontLines(search, first, second), first],
    ["Best so far", progress, "trial"],
    ranked.some((trial) => trial.repeats) && ["Spread of repeats", spreadLines(ranked), "rank"],
    search.budget && [
      hasParents(search) ? "Ancestry" : "Stages",
      ancestryLines(search),
      search.budget.name,
    ],
  ];
  return /** @type {[string, Line[], string][]} */ (charts.filter(Boolean));
}

/** @param {Search} search */
function hasParents({ trials }) {
  return trials.some((trial) => trial.parent != null);
}

/** Unless the address says which: the best, some that are running, and the next best. @param {Trial[]} ranked @param {URLSearchParams} query */
function trialsToDraw(ranked, query) {
  const running = ranked.filter((trial) => trial.status === "running").slice(0, USUAL_CURVES / 2);
  const usual = [...new Set([...ranked.slice(0, 1), ...running, ...ranked.slice(0, USUAL_CURVES)])];
  const ids = usual.slice(0, USUAL_CURVES).map((trial) => `${trial.id}`);
  return ticked(query, "curves", ids).slice(0, MOST_CURVES);
}

/** @param {Trial[]} trials @param {Placed[]} series @returns {Line[]} */
function curvesOf(trials, series) {
  // The first is usually the winner, which is orange in the other charts.
  return trials.flatMap((trial, place) =>
    (trial.repeats ?? [trial]).flatMap(({ id }) =>
      series
        .filter((one) => one.trial === id)
        .map((one) => ({ ...one, color: place < 2 ? 1 - place : place, label: `#${id}` })),
    ),
  );
}

/** @returns {Panel} */
export function tuningPanel() {
  const [summary, controls, schedule, weights, listing] = [
    box("stack"),
    box("row"),
    box(""),
    box(""),
    box("stack"),
  ];
  const overview = plotsByName((title) => ({
    ownAxis: true,
    scatter: /^(Pareto|Spread)/.test(title),
  }));
  const curves = plot("Learning curves");
  const canvas = h("canvas", {
    className: "coordinates",
    role: "img",
    ariaLabel: "Parallel coordinates of the trials in the table below",
  });
  const analysis = box(
    "grid wide-first",
    card(
      "Parallel coordinates",
      box("scroll", canvas),
      muted("The best trial is orange, and the best fifth blue."),
    ),
    card("Importance", weights),
  );
  return {
    element: box(
      "stack",
      summary,
      controls,
      overview.element,
      schedule,
      analysis,
      curves.element,
      card("Trials", listing),
    ),
    async show(run, query) {
      const search = /** @type {Search} */ (run.tune);
      const metrics = (search.metrics ?? []).map(({ name }) => name);
      const ranked = byMerit(search);
      const drawn = trialsToDraw(ranked, query);
      const trials = drawn.flatMap((id) => ranked.find((trial) => `${trial.id}` === id) ?? []);
      const axes = axesFor(false, false);
      const [axis, across] = axisIn(axes, query);
      const ids = trials.flatMap((trial) => trial.repeats ?? [trial]).map(({ id }) => id);
      /** @type {[Placed[], {importance: Record<string, number>}]} */
      const [series, { importance }] = await Promise.all([
        ids.length ? loadSeries(run, axis, query, { trials: ids.join() }) : [],
        askOfRun(keyOf(run), "importance"),
      ]);
      // Trials that have only one value each make no curves worth a chart, unless they are asked for.
      const telling = series.filter(({ xs }) => xs.length > 1 || query.has("curves"));
      const reported = new Set(telling.map(({ name }) => name));
      const names = [...new Set([...metrics.filter((name) => reported.has(name)), ...reported])];
      const shown = names.find((name) => name === query.get("metric")) ?? names[0];
      const second = metrics.slice(1).find((name) => name === query.get("front")) ?? metrics[1];
      const hasCurves = names.length > 0 || query.has("curves");
      /** @param {string[]} values @returns {[string, string][]} */
      const options = (values) => values.map((name) => [name, name]);

      update(summary, summaryOf(run, search));
      update(
        controls,
        (hasCurves || metrics.length > 0) &&
          chartControls(
            query,
            metrics.length > 2 && choice("front", "Front of", options(metrics.slice(1)), second),
            names.length > 1 && choice("metric", "Curves of", options(names), shown),
            hasCurves && axisChoice(axes, query),
          ),
      );
      const columns = trialColumns(run, search, hasCurves ? drawn : null);
      update(
        listing,
        sortedTable(columns, ranked, query, { size: PAGE, empty: "No trial has begun." }).content,
      );
      curves.element.hidden = !hasCurves;
      curves.draw(
        curvesOf(
          trials,
          series.filter(({ name }) => name === shown),
        ),
        across,
      );
      analysis.hidden = !metrics.length;
      if (metrics.length) {
        overview.draw(overviewCharts(search, ranked, [metrics[0], second]));
        update(schedule, hasParents(search) && scheduleCard(run, search));
        const scored = ranked.filter((trial) => trial.value != null);
        drawCoordinates(canvas, scored, paramNames(scored), metrics[0]);
        update(
          weights,
          shares(Object.entries(importance), "This needs five trials with different values."),
        );
      }
    },
  };
}
