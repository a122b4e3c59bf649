// The charts that only some searches have: a front, the spread of repeats, and a population's descent.

import { card, muted, table } from "./dom.js";
import { number, plain } from "./format.js";
import { sorted } from "./tables.js";
import { paramNames, trialLink } from "./trials.js";

const MOST_DOTS = 1000;
const MOST_SPREADS = 20;
const MOST_DESCENTS = 300;

/** Evenly chosen. @param {Trial[]} trials */
export function someOf(trials, most = MOST_DOTS) {
  return trials.filter((_, index) => index % Math.ceil(trials.length / most) === 0);
}

/** @param {Search} search @param {string} across @param {string} up @returns {Line[]} */
export function frontLines({ trials, pareto = [], metrics = [] }, across, up) {
  /** @param {Trial[]} chosen */
  const points = (chosen) => {
    const known = chosen.filter(({ values }) => values?.[across] != null && values[up] != null);
    const ordered = sorted(known, (trial) => trial.values?.[across], 1);
    return {
      xs: ordered.map((trial) => Number(trial.values?.[across])),
      values: ordered.map((trial) => Number(trial.values?.[up])),
      notes: ordered.map((trial) => `trial ${trial.id}: ${up}`),
    };
  };
  const front = new Set(pareto.map((trial) => trial.id));
  const others = trials.filter((trial) => trial.status === "succeeded" && !front.has(trial.id));
  return [
    // With more metrics, the front is no line in any two of them.
    {
      ...points(pareto),
      label: "on the front",
      style: metrics.length > 2 ? "dots" : "marked",
      color: 1,
    },
    { ...points(someOf(others)), label: "others", style: "dots", color: 0 },
  ];
}

/** Each repeat of the best points, beside their means. @param {Trial[]} ranked @returns {Line[]} */
export function spreadLines(ranked) {
  const best = ranked.filter((trial) => trial.value != null).slice(0, MOST_SPREADS);
  const repeats = best.flatMap((trial, place) =>
    (trial.repeats ?? []).map((repeat) => ({ ...repeat, x: place + 1 })),
  );
  return [
    {
      label: "mean",
      style: "marked",
      color: 1,
      xs: best.map((_, place) => place + 1),
      values: best.map((trial) => trial.value),
      notes: best.map((trial) => `the mean of trial ${trial.id}:`),
    },
    {
      label: "repeats",
      style: "dots",
      color: 0,
      xs: repeats.map(({ x }) => x),
      values: repeats.map(({ value }) => value),
      notes: repeats.map(({ id }) => `repeat ${id}:`),
    },
  ];
}

/** A line for each trial's stages, which begins on its parent's. @param {Search} search @returns {Line[]} */
export function ancestryLines({ trials, schedule = [] }) {
  const byId = new Map(trials.map((trial) => [trial.id, trial]));
  /** @param {Trial} trial @returns {Line} */
  const lineOf = ({ id, parent, stages = [] }) => {
    const inherited = byId
      .get(parent ?? -1)
      ?.stages?.findLast(({ budget }) => budget < stages[0]?.budget);
    const all = inherited ? [inherited, ...stages] : stages;
    return {
      style: "path",
      color: -1,
      xs: all.map(({ budget }) => budget),
      values: all.map(({ value }) => value),
      notes: all.map((stage) => `trial ${stage === inherited ? parent : id}:`),
    };
  };
  return [
    {
      label: "the winner's line",
      style: "marked",
      color: 1,
      xs: schedule.map(({ budget }) => budget),
      values: schedule.map(({ value }) => value),
      notes: schedule.map(({ trial }) => `trial ${trial}:`),
    },
    ...someOf(trials, MOST_DESCENTS).map(lineOf),
  ];
}

/** @param {Run} run @param {Search} search */
export function scheduleCard(run, { trials, schedule = [], budget, metrics }) {
  // The values change only from one trial to the next.
  const steps = schedule.filter((step, index) => schedule[index + 1]?.trial !== step.trial);
  /** @type {Column<(typeof steps)[0]>[]} */
  const columns = [
    { title: `To ${budget?.name}`, cell: (step) => number(step.budget) },
    { title: "Trial", cell: (step) => trialLink(run, { id: step.trial }) },
    { title: metrics?.[0].name, cell: (step) => number(step.value) },
  ];
  for (const name of paramNames(trials)) {
    columns.push({ title: name, cell: (step) => plain(step.params[name]) });
  }
  return card(
    "The winner's schedule",
    table(columns, steps, "No trial has finished a stage."),
    muted("Each trial went on from the checkpoint of the one above it."),
  );
}
