// One run: its heading, and a tab for each of its sides.

import { actorsPanel } from "./actors.js";
import { Refusal, ask, askOfRun, keyOf, report } from "./api.js";
import { reportButton } from "./compare.js";
import { badge, box, card, figures, h, muted, table, update } from "./dom.js";
import { isActive, moment, number, numbersOf, plain, timeTaken } from "./format.js";
import { jobPanel } from "./job.js";
import { logsPanel } from "./logs.js";
import { runLink } from "./routes.js";
import { runTitle } from "./runs.js";
import { trainingPanel } from "./training.js";
import { tuningPanel } from "./tuning.js";

/** How long a page says that it could not do what a button asked for. */
const COMPLAINT_TIME = 15_000;

/** @param {(run: Run) => Promise<Content[]>} build @returns {() => Panel} */
function simplePanel(build) {
  return () => {
    const element = box("stack");
    return { element, show: async (run) => update(element, await build(run)) };
  };
}

const scoresPanel = simplePanel(async ({ evaluate }) => [
  figures({ Reward: number(evaluate?.reward), ...numbersOf(evaluate?.report) }),
  card("Result", h("pre", {}, JSON.stringify(evaluate, null, 2))),
]);

const settingsPanel = simplePanel(async (run) => {
  const { settings, hidden } = await askOfRun(keyOf(run), "settings");
  /** @type {Column<[string, unknown]>[]} */
  const columns = [
    { title: "Key", cell: ([key]) => key },
    {
      title: "Value",
      kind: "prose",
      cell: ([, value]) => (typeof value === "number" ? `${value}` : plain(value)),
    },
  ];
  const left = Object.keys(hidden);
  return [
    box("card", table(columns, Object.entries(settings), "")),
    left.length > 0 && muted(`Not shown: ${left.join(", ")}.`),
  ];
});

/** A winner is a job; or a training, if that is what the search tunes. @returns {Panel} */
function winnerPanel() {
  const element = box("");
  /** @type {Panel | undefined} */
  let panel;
  return {
    element,
    async show(run, query) {
      if (!panel) {
        const { settings } = await askOfRun(keyOf(run), "settings");
        panel = "train.objective.type" in settings ? trainingPanel() : jobPanel();
        element.replaceChildren(panel.element);
      }
      await panel.show(run, query);
    },
  };
}

/** @param {Run} run @returns {[string, string, () => Panel][]} each tab's path, title and panel */
function tabsOf(run) {
  /** @type {[unknown, string, () => Panel][]} */
  const kinds = [
    [run.tune, "Search", tuningPanel],
    [run.job, "Job", jobPanel],
    [run.train, "Training", trainingPanel],
    [run.actor, "Actors and tasks", actorsPanel],
  ];
  const [, title, panel] = kinds.find(([part]) => part) ?? [null, "Result", scoresPanel];
  /** @type {[string, string, () => Panel][]} */
  const winner = run.tune && run.job?.attempts ? [["best", "Winner", winnerPanel]] : [];
  return [
    ["", title, panel],
    ...winner,
    ["logs", "Logs", logsPanel],
    ["settings", "Settings", settingsPanel],
  ];
}

/** @param {string} name a key, or the name of a run @param {string} tab @returns {View} */
export function runView(name, tab) {
  const [heading, complaint] = [box("stack"), box("")];
  const element = box("stack", heading, complaint);
  /** A name means the latest run. Once that has been shown, the page stays with it. */
  let key = name;
  /** @type {Panel | undefined} */
  let panel;
  let [drawn, complaintTimer] = ["", 0];

  /** @param {string} text */
  function complain(text) {
    update(complaint, h("div", { className: "card problem", role: "alert" }, text));
    clearTimeout(complaintTimer);
    complaintTimer = setTimeout(() => update(complaint), COMPLAINT_TIME);
  }

  /** @param {Run} run */
  function cancelButton(run) {
    /** @param {Error} error */
    const explain = (error) =>
      complain(
        error instanceof Refusal && error.status === 503
          ? "The coordinator did not answer, so the run may not have been cancelled. Try again when it is back."
          : `It was not cancelled: ${error.message}`,
      );
    const onclick = () => {
      if (confirm(`Cancel ${runTitle(run)}? The same command resumes it.`)) {
        update(complaint);
        ask(`runs/${encodeURIComponent(key)}/cancel`, {}, "POST").then(showHeading, explain);
      }
    };
    return h("button", { id: "cancel", className: "danger", onclick }, "Cancel run");
  }

  /** Returns what makes the current tab's panel. @param {Run} run */
  function showHeading(run) {
    const tabs = tabsOf(run);
    const current = tabs.find(([path]) => path === tab) ?? tabs[0];
    const links = tabs.map((one) =>
      h("a", { href: runLink(key, one[0]), ariaCurrent: one === current ? "page" : null }, one[1]),
    );
    document.title = `${run.id} ${run.status} · Troupe`;
    update(
      heading,
      box(
        "row",
        h("h1", {}, runTitle(run)),
        badge(run.status),
        muted(`${moment(run.record.submitted)} · ${timeTaken(run, run.record)}`),
        reportButton(() => [key], complain),
        isActive(run) && !report && cancelButton(run),
      ),
      h("nav", { ariaLabel: "This run" }, links),
      run.waiting && box("card notice", `Waiting: ${run.waiting}`),
      run.error && box("card problem", h("pre", {}, run.error)),
    );
    return current[2];
  }

  return {
    element,
    async refresh(query, returned) {
      /** @type {Run} */
      const run = await askOfRun(key);
      key = keyOf(run);
      if (returned) {
        update(complaint);
      }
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
