// One run: its heading, and a tab for each of its sides.

import { ask, askOfRun, report } from "./api.js";
import { badge, box, card, h, muted, table, update } from "./dom.js";
import { isActive, moment, plain, timeTaken } from "./format.js";
import { jobPanel } from "./job.js";
import { logsPanel } from "./logs.js";
import { runLink } from "./routes.js";
import { trainingPanel } from "./training.js";
import { tuningPanel } from "./tuning.js";

/** @param {(run: Run) => Promise<HTMLElement>} build @returns {() => Panel} */
function simplePanel(build) {
  return () => {
    const element = box("");
    return { element, show: async (run) => update(element, await build(run)) };
  };
}

const resultPanel = simplePanel(async (run) =>
  card("Result", h("pre", {}, JSON.stringify(run.actor ?? run.evaluate, null, 2))),
);

const settingsPanel = simplePanel(async (run) => {
  const { settings } = await askOfRun(run.id, "settings");
  /** @type {Column<[string, unknown]>[]} */
  const columns = [
    { title: "Key", cell: ([key]) => key },
    {
      title: "Value",
      kind: "prose",
      cell: ([, value]) => (typeof value === "number" ? `${value}` : plain(value)),
    },
  ];
  return box("card", table(columns, Object.entries(settings), ""));
});

/** @param {Run} run @returns {[string, string, () => Panel][]} each tab's path, title and panel */
function tabsOf(run) {
  /** @type {[string, string, () => Panel]} */
  const main = run.tune
    ? ["", "Search", tuningPanel]
    : run.job
      ? ["", "Job", jobPanel]
      : run.train
        ? ["", "Training", trainingPanel]
        : ["", "Result", resultPanel];
  /** @type {(typeof main)[]} */
  const winner = run.tune && run.job?.attempts ? [["best", "Winner", jobPanel]] : [];
  return [main, ...winner, ["logs", "Logs", logsPanel], ["settings", "Settings", settingsPanel]];
}

/** @param {string} id @param {string} tab @returns {View} */
export function runView(id, tab) {
  const heading = box("stack");
  const element = box("stack", heading);
  /** @type {Panel | undefined} */
  let panel;
  let refusal = "";
  let drawn = "";

  /** @param {Run} run */
  function cancelButton(run) {
    const onclick = () => {
      if (confirm(`Cancel ${run.id}? The same command resumes it.`)) {
        ask(`runs/${encodeURIComponent(run.id)}/cancel`, {}, "POST").then(
          showHeading,
          (error) => (refusal = `It was not cancelled: ${error.message}`),
        );
      }
    };
    return h("button", { id: "cancel", className: "danger end", onclick }, "Cancel run");
  }

  /** Returns what makes the current tab's panel. @param {Run} run */
  function showHeading(run) {
    const tabs = tabsOf(run);
    const current = tabs.find(([path]) => path === tab) ?? tabs[0];
    const links = tabs.map((one) =>
      h(
        "a",
        { href: runLink(run.id, one[0]), ariaCurrent: one === current ? "page" : null },
        one[1],
      ),
    );
    update(
      heading,
      box(
        "row",
        h("h1", {}, run.id),
        badge(run.status),
        muted(`${moment(run.record.submitted)} · ${timeTaken(run, run.record)}`),
        isActive(run) && !report && cancelButton(run),
      ),
      h("nav", { ariaLabel: "This run" }, links),
      run.waiting && box("card notice", `Waiting: ${run.waiting}`),
      isActive(run) && refusal && box("card notice", refusal),
      run.error && box("card problem", h("pre", {}, run.error)),
    );
    return current[2];
  }

  return {
    element,
    async refresh(query) {
      /** @type {Run} */
      const run = await askOfRun(id);
      const makePanel = showHeading(run);
      if (!panel) {
        panel = makePanel();
        element.append(panel.element);
      }
      // A run that has ended is drawn again only for another query, theme or width.
      const state = isActive(run)
        ? ""
        : `${run.record.ended} ${query} ${document.documentElement.dataset.theme} ${innerWidth}`;
      if (!state || state !== drawn) {
        await panel.show(run, query);
        drawn = state;
      }
    },
  };
}
