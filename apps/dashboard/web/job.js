import { askOfRun, keyOf } from "./api.js";
import { badge, box, card, figures, folded, h, muted, table, track, update } from "./dom.js";
import {
  asNumbers,
  duration,
  isActive,
  moment,
  now,
  number,
  numbersOf,
  percent,
} from "./format.js";
import { divergenceNotice, reportedMetrics } from "./metrics.js";
import { runLink } from "./routes.js";

const NOT_FAILURES = ["node_lost", "preempted", "resized", "stopped", "node_check"];

/** @param {Attempt} attempt */
function toneOf({ reason }) {
  if (reason == null || reason === "succeeded") {
    return reason ?? "running";
  }
  return NOT_FAILURES.includes(reason) ? "interrupted" : "failed";
}

/** @param {Run} run @param {Attempt[]} attempts */
function attemptsCard(run, attempts) {
  /** @param {Attempt} attempt */
  const endOf = (attempt) => attempt.ended ?? (isActive(run) ? now() : attempt.started);
  const start = attempts[0]?.started;
  const span = Math.max(...attempts.map(endOf)) - start || 1;
  const bars = attempts.flatMap((attempt) => [
    muted(`${attempt.attempt}`),
    track((attempt.started - start) / span, (endOf(attempt) - start) / span, toneOf(attempt)),
  ]);
  /** @param {Attempt} attempt */
  const logOf = ({ attempt, rank }) =>
    runLink(keyOf(run), "logs", { trial: run.tune && "best", attempt, rank });
  /** @type {Column<Attempt>[]} */
  const columns = [
    {
      title: "Attempt",
      cell: (attempt) => h("a", { href: logOf(attempt), title: "Its log" }, `${attempt.attempt}`),
    },
    {
      title: "Outcome",
      cell: (attempt) =>
        badge(
          toneOf(attempt),
          attempt.reason === "other" ? "failed" : (attempt.reason ?? run.status),
        ),
    },
    { title: "Cause", kind: "prose", cell: (attempt) => folded(attempt.message) },
    { title: "Then", cell: (attempt) => attempt.action?.replaceAll("_", " ") },
    { title: "Started", cell: (attempt) => moment(attempt.started) },
    {
      title: "Time",
      kind: "number",
      cell: (attempt) => duration(endOf(attempt) - attempt.started || undefined),
    },
    { title: "Step", kind: "number", cell: (attempt) => number(attempt.step) },
    {
      title: "Lost",
      kind: "number",
      cell: (attempt) => duration(attempt.seconds_lost || undefined),
    },
  ];
  return card(
    "Attempts",
    bars.length > 0 && box("timeline", bars),
    table(columns, attempts, "It has not started."),
  );
}

/** @param {Run} run @param {Job} job */
function ranksCard(run, { nodes = [], quarantined = {} }) {
  /** @type {Column<(typeof nodes)[0]>[]} */
  const columns = [
    {
      title: "Ranks",
      cell: ({ first_rank: rank, ranks }) =>
        h(
          "a",
          { href: runLink(keyOf(run), "logs", { trial: run.tune && "best", rank }) },
          ranks > 1 ? `${rank}–${rank + ranks - 1}` : `${rank}`,
        ),
    },
    { title: "Node", kind: "rest", cell: (node) => node.name },
  ];
  const kept = Object.entries(quarantined).map(([node, why]) =>
    box("row", badge("failed", "quarantined"), node, folded(why)),
  );
  return card("Ranks", table(columns, nodes, "It has no nodes yet."), kept);
}

/** @returns {Panel} */
export function jobPanel() {
  const [top, attempts, bottom] = [box("stack"), box(""), box("")];
  const metrics = reportedMetrics();
  return {
    element: box("stack", top, metrics.element, attempts, bottom),
    async show(run, query) {
      const job = /** @type {Job} */ (run.job);
      const series = await metrics.show(run, query);
      const diverged = divergenceNotice(series);
      const results = run.tune
        ? job.recorded
        : asNumbers((await askOfRun(keyOf(run), "results")).results);
      /** With `take: best`, for example, the result is not where the curve ends. @param {[string, number | null]} result */
      const labelled = ([name, value]) => {
        const latest = series.find((one) => one.name === name)?.values.at(-1);
        return [
          !isActive(run) && latest != null && latest !== value ? `${name}, as recorded` : name,
          value,
        ];
      };
      const summary = figures({
        ...numbersOf(Object.fromEntries(Object.entries(results ?? {}).map(labelled))),
        Stage: isActive(run) && job.stage,
        [job.restarts ? "Furthest step" : "Step"]: job.step != null && number(job.step),
        // It counts the time lost to restarts, and would pass for a sign of health.
        Goodput: !diverged && job.goodput != null && percent(job.goodput),
        "Time lost": Boolean(job.seconds_lost) && duration(job.seconds_lost),
        Restarts: number(job.restarts),
        Checkpoint: job.checkpoint && `step ${number(job.checkpoint.step)}`,
      });
      update(top, diverged, summary);
      update(attempts, attemptsCard(run, job.attempts ?? []));
      update(bottom, ranksCard(run, job));
    },
  };
}
