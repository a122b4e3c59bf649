// Chooses the view by the address, and keeps it fresh.

import { Refusal, keepToken, keyOf, report } from "./api.js";
import { releaseCharts } from "./charts.js";
import { clusterView } from "./cluster.js";
import { compareView } from "./compare.js";
import { box, card, h, muted, update } from "./dom.js";
import { watchForTheEnd } from "./ending.js";
import { moment, now } from "./format.js";
import { currentRoute } from "./routes.js";
import { runView } from "./run.js";
import { runsView } from "./runs.js";

const SHORTEST_PAUSE = 2000;
/** A costly view rests this many times as long as it took, up to the longest pause. */
const REST_FACTOR = 20;
const LONGEST_PAUSE = 10_000;

const [main, banner, sections, themeButton] = ["main", "#banner", "#sections", "#theme"].map(
  (selector) => /** @type {HTMLElement} */ (document.querySelector(selector)),
);

/** @type {{path: string, view: View} | null} */
let shown = null;
let [timer, turn, lastHeard, lastCost] = [0, 0, 0, 0];
/** Whether the latest refresh got no answer. */
let away = false;
/** Once a run has taken its server with it: the command that shows it again. */
let afterwards = "";
/** The latest refresh. */
let drawing = Promise.resolve();

/** @param {string} path */
function viewAt(path) {
  const [section, name, tab = ""] = path.split("/");
  const only = report?.runs.length === 1 && keyOf(report.runs[0][""]);
  const id = only || (section === "runs" && name && decodeURIComponent(name));
  document.title = `${id || section || "runs"} · Troupe`;
  /** @param {string} to @param {string} title @param {boolean} current */
  const link = (to, title, current) =>
    h("a", { href: `#/${to}`, ariaCurrent: current ? "page" : null }, title);
  update(
    sections,
    report
      ? [!only && link("compare", "Comparison", !id), muted(`Report of ${moment(report.written)}`)]
      : [
          link("runs", "Runs", section !== "cluster"),
          link("cluster", "Cluster", section === "cluster"),
        ],
  );
  if (id) {
    return runView(id, tab);
  }
  if (report || section === "compare") {
    return compareView();
  }
  return section === "cluster" ? clusterView() : runsView();
}

function askForToken() {
  const input = h("input", { type: "password", ariaLabel: "Token", autocomplete: "off" });
  /** @param {Event} event */
  const onsubmit = (event) => {
    event.preventDefault();
    keepToken(input.value);
    refresh();
  };
  const advice =
    "Open the link that Troupe printed, or paste what is in dashboard.token in its folder.";
  main.replaceChildren(
    card(
      "This dashboard needs its token",
      h("p", {}, advice),
      localStorage.getItem("troupe-token") &&
        h(
          "p",
          { className: "bad", role: "alert" },
          "The token that this page was given is wrong, or is another server's.",
        ),
      h("form", { className: "row", onsubmit }, input, h("button", {}, "Open")),
    ),
  );
  input.focus();
}

function showBanner() {
  banner.className = afterwards ? "ended" : "";
  if (afterwards) {
    update(
      banner,
      "The run has ended, and its server with it. To look again: ",
      h("code", {}, afterwards),
    );
  } else {
    const since = lastHeard ? `This is how things stood at ${moment(lastHeard)}. ` : "";
    update(banner, away && `The coordinator is away. ${since}Trying again…`);
  }
}

/** @param {string} command */
async function drawTheEnd(command) {
  afterwards = command;
  refresh();
  // The reader may move on meanwhile, and the server must stay for that view too.
  for (let awaited; awaited !== drawing;) {
    await (awaited = drawing);
  }
}

/** Returns whether to try again. @param {unknown} error */
function explain(error) {
  const status = error instanceof Refusal ? error.status : 0;
  away = status === 503;
  if (away) {
    showBanner();
    return true;
  }
  shown = null;
  showBanner();
  if (status === 401) {
    askForToken();
    return false;
  }
  document.title = "Troupe";
  main.replaceChildren(
    box("card problem", h("pre", {}, error instanceof Error ? error.message : `${error}`)),
  );
  return true;
}

function refresh() {
  drawing = draw();
}

async function draw() {
  clearTimeout(timer);
  const [mine, start] = [++turn, performance.now()];
  const { path, query } = currentRoute();
  const returned = away;
  let again = !report;
  try {
    if (shown?.path !== path) {
      const byKeyboard = main.contains(document.activeElement);
      releaseCharts();
      shown = { path, view: viewAt(path) };
      main.replaceChildren(shown.view.element);
      if (byKeyboard) {
        main.focus({ preventScroll: true });
      }
      scrollTo(0, 0);
    }
    main.ariaBusy = "true";
    if (!report && (!afterwards || returned)) {
      watchForTheEnd(drawTheEnd);
    }
    await shown.view.refresh(query, returned);
    // A server that answers after a silence is a new one, for a run that has been resumed.
    [lastHeard, away, afterwards] = [now(), false, returned ? "" : afterwards];
    showBanner();
  } catch (error) {
    again &&= mine === turn && explain(error);
  }
  if (mine === turn) {
    main.ariaBusy = "false";
    // The lesser of two, since a first drawing costs more than the rest.
    const cost = Math.min(lastCost, performance.now() - start);
    lastCost = performance.now() - start;
    const pause = Math.min(LONGEST_PAUSE, Math.max(SHORTEST_PAUSE, REST_FACTOR * cost));
    timer = again ? setTimeout(refreshIfSeen, pause) : 0;
  }
}

function refreshIfSeen() {
  if (!document.hidden && (shown || timer)) {
    refresh();
  }
}

const darkness = matchMedia("(prefers-color-scheme: dark)");
/** A report may be opened where nothing can be stored. */
let chosenTheme = report ? null : localStorage.getItem("troupe-theme");

function applyTheme() {
  const theme = chosenTheme ?? (darkness.matches ? "dark" : "light");
  document.documentElement.dataset.theme = theme;
  themeButton.textContent = theme === "dark" ? "Light" : "Dark";
  themeButton.ariaLabel = `${themeButton.textContent} theme`;
  refresh();
}

themeButton.onclick = () => {
  chosenTheme = document.documentElement.dataset.theme === "dark" ? "light" : "dark";
  if (!report) {
    localStorage.setItem("troupe-theme", chosenTheme);
  }
  applyTheme();
};
darkness.onchange = applyTheme;
addEventListener("hashchange", refresh);
let resizing = 0;
addEventListener("resize", () => {
  clearTimeout(resizing);
  resizing = setTimeout(refreshIfSeen, 200);
});
document.addEventListener("visibilitychange", refreshIfSeen);

const token = new URLSearchParams(location.search).get("token");
if (token && !report) {
  keepToken(token);
  // So that the address can be passed on.
  history.replaceState(null, "", location.pathname + location.hash);
}
applyTheme();
