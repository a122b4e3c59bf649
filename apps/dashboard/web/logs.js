import { askOfRun, keyOf, report } from "./api.js";
import { choice, goButton, searchBox } from "./controls.js";
import { box, h, muted, update } from "./dom.js";
import { bytes, number, percent } from "./format.js";
import { currentRoute, goWith, linkWith } from "./routes.js";

const PAGE = 32 * 1024;
const MOST_MATCHES = 1000;

/** As a terminal would leave it: without colours, and with each progress bar's last state. @param {string} text */
function settled(text) {
  // eslint-disable-next-line no-control-regex
  const lines = text.replace(/\x1b\[[0-9;?]*[@-~]/g, "").split("\n");
  return lines.map((line) => line.split("\r").findLast(Boolean) ?? "").join("\n");
}

/** @param {string} text @param {string} wanted */
function marked(text, wanted) {
  const hit = text.match(new RegExp(wanted.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&"), "iu"));
  return hit && wanted
    ? [
        text.slice(0, hit.index),
        h("mark", {}, hit[0]),
        text.slice(Number(hit.index) + hit[0].length),
      ]
    : [text];
}

/** The line of a match keeps the state that it had then. @param {LogPage} page @param {string} wanted */
function withHit({ before = "", text }, wanted) {
  const [line] = text.split(/[\r\n]/, 1);
  const rest = text.slice(line.length).replace(/^\r?\n?/, "");
  const above = before.slice(0, before.lastIndexOf("\n") + 1);
  const lead = before.slice(above.length).split("\r").at(-1);
  return [
    settled(above),
    h("span", { className: "hit" }, marked(settled(lead + line), wanted), "\n"),
    settled(rest),
  ];
}

/** @param {"attempt" | "rank"} key @param {string} title @param {LogEntry[]} logs @param {LogEntry} log */
function chooser(key, title, logs, log) {
  const values = [...new Set([...logs, log].map((one) => one[key]))].sort((a, b) => a - b);
  /** @type {[string, string][]} */
  const options = values.map((value) => [`${value}`, `${value}`]);
  return choice(key, title, options, `${log[key]}`, { offset: null, around: null, find: null });
}

/** @typedef {{log: LogEntry, matches: Matches["matches"], end: number, unsearched: number}} LogSearch of one log */

/** @param {LogSearch[]} searches */
function tallyOf(searches) {
  /** @param {(search: LogSearch) => number} of */
  const sum = (of) => searches.reduce((total, search) => total + of(search), 0);
  const count = sum(({ matches }) => matches.length);
  const share = sum(({ end, log }) => Math.min(end, log.size)) / (sum(({ log }) => log.size) || 1);
  const unsearched = sum((search) => search.unsearched);
  return [
    `${number(count)} matching line${count === 1 ? "" : "s"}`,
    searches.length > 1 && ` in ${number(searches.length)} logs`,
    searches.some(({ end, log }) => end < log.size) && `, after reading ${percent(share)}`,
    unsearched > 0 &&
      `. This report has only the end of ${searches.length > 1 ? "each" : "the"} log, and lacks the first ${bytes(unsearched)}.`,
  ]
    .filter(Boolean)
    .join("");
}

/** @returns {Panel} */
export function logsPanel() {
  const [choices, footer] = [box("row"), box("row")];
  const trialInput = h("input", {
    id: "trial",
    size: 6,
    onchange: () =>
      goWith({ trial: trialInput.value.trim(), attempt: null, offset: null, around: null }),
  });
  const trialLabel = h("label", {}, "Trial ", trialInput);
  const finder = searchBox("find", "Search all logs", false, { offset: null, around: null });
  const text = h("pre", { className: "log", tabIndex: 0, ariaLabel: "Log" });
  let address = "";
  /** What is being searched for, and how far each log has been read. @type {{of: string, searches: Map<string, LogSearch>}} */
  let found = { of: "", searches: new Map() };

  /** Somebody who has selected text is about to copy it. */
  const hasSelection = () => {
    const selection = getSelection();
    return Boolean(selection && !selection.isCollapsed && selection.containsNode(text, true));
  };

  /** @param {LogSearch[]} searches @param {string} find */
  function showMatches(searches, find) {
    const several = new Set(searches.map(({ log }) => log.attempt).filter(Boolean)).size > 1;
    const lines = searches.flatMap(({ log: { attempt, rank }, matches }) =>
      matches.map((match) =>
        h(
          "a",
          { href: linkWith({ find: null, attempt, rank, around: match.offset, mark: find }) },
          searches.length > 1 &&
            muted(attempt ? `${several ? `attempt ${attempt}, ` : ""}rank ${rank}  ` : "output  "),
          marked(settled(match.text), find),
        ),
      ),
    );
    update(text, lines);
    update(footer, muted(tallyOf(searches)));
  }

  /** Goes on from where it was, so that a growing log is read once. @param {string} key @param {LogEntry[]} logs @param {string} find */
  async function search(key, logs, find) {
    const [of, hash] = [JSON.stringify([logs[0].trial, logs[0].attempt, find]), location.hash];
    found = found.of === of ? found : { of, searches: new Map() };
    const searches = logs.map((log) => {
      const name = `${log.attempt} ${log.rank}`;
      /** @type {LogSearch} */
      const one = Object.assign(
        found.searches.get(name) ?? { matches: [], end: 0, unsearched: 0 },
        { log },
      );
      found.searches.set(name, one);
      return one;
    });
    let [count, drawnAt] = [
      searches.reduce((sum, one) => sum + one.matches.length, 0),
      performance.now(),
    ];
    for (const one of searches) {
      while (one.end < one.log.size && count < MOST_MATCHES) {
        const [{ trial, attempt, rank }, offset] = [one.log, one.end];
        /** @type {Matches} */
        const more = await askOfRun(key, "log", { trial, attempt, rank, find, offset });
        // A later refresh has taken over.
        if (location.hash !== hash || one.end !== offset) {
          return;
        }
        one.matches.push(...more.matches);
        [one.end, one.unsearched] = [
          more.end > offset ? more.end : one.log.size,
          more.unsearched ?? 0,
        ];
        count += more.matches.length;
        if (performance.now() - drawnAt > 200) {
          drawnAt = performance.now();
          showMatches(searches, find);
        }
      }
    }
    showMatches(searches, find);
  }

  /** @param {string} key @param {LogEntry} log @param {URLSearchParams} query @param {boolean} moved */
  async function read(key, { trial, attempt, rank }, query, moved) {
    const [offset, around] = [query.get("offset"), query.get("around")];
    found.of = "";
    /** @type {LogPage} */
    const page = await askOfRun(key, "log", { trial, attempt, rank, offset, around });
    const follows = offset == null && around == null;
    const atEnd = text.scrollHeight - text.scrollTop - text.clientHeight < 30;
    // Someone who has scrolled up is reading, and the text must hold still.
    if (moved || (!hasSelection() && (atEnd || !follows))) {
      update(text, around == null ? settled(page.text) : withHit(page, query.get("mark") ?? ""));
      const hit = text.querySelector(".hit");
      const start = hit instanceof HTMLElement ? hit.offsetTop - text.clientHeight / 3 : 0;
      text.scrollTop = follows ? text.scrollHeight : moved ? start : text.scrollTop;
    }
    /** @param {string} title @param {number | null} to @param {boolean} possible */
    const move = (title, to, possible) =>
      goButton(title, "offset", to, possible, { around: null, mark: null });
    const moves = [
      move("First", 0, page.offset > 0),
      move("Earlier", Math.max(0, page.offset - PAGE), page.offset > 0),
      move("Later", page.end, page.end < page.size),
      move("Latest", null, !follows),
    ];
    const length = page.end - page.offset;
    const part = report
      ? `This report has only the last ${bytes(length)} of `
      : `${bytes(length)} at ${percent(page.offset / page.size)} of `;
    update(footer, !report && moves, muted((length < page.size ? part : "") + bytes(page.size)));
  }

  const element = box("card", box("row", trialLabel, choices, finder.element), text, footer);
  return {
    element,
    async show(run, query) {
      const trial = run.tune ? (query.get("trial") ?? `${run.tune.best?.id ?? 0}`) : null;
      trialLabel.hidden = trial == null;
      trialInput.value = document.activeElement === trialInput ? trialInput.value : (trial ?? "");
      const find = finder.sync();
      /** @type {{logs: LogEntry[]}} */
      const { logs } = await askOfRun(keyOf(run), "logs", {
        trial: /^(\d+|best)$/.test(trial ?? "0") ? trial : 2 ** 32,
      });
      const latest = logs.reduce((most, one) => Math.max(most, one.attempt), 0);
      const attempt = Number(query.get("attempt") ?? latest);
      if (
        logs.length &&
        `${currentRoute().query}` === `${query}` &&
        !query.has("attempt") &&
        element.isConnected
      ) {
        // Or what is being read would turn into another log, at a restart or with a new best trial.
        history.replaceState(null, "", linkWith({ trial, attempt }));
      }
      const ofAttempt = logs.filter((one) => one.attempt === attempt);
      const log = ofAttempt.find((one) => `${one.rank}` === query.get("rank")) ?? ofAttempt[0];
      const chosen = log ?? { trial: 0, attempt, rank: 0, size: 0 };
      update(
        choices,
        logs.some((one) => one.attempt !== attempt) &&
          !find &&
          chooser("attempt", "Attempt", logs, chosen),
        ofAttempt.length > 1 && !find && chooser("rank", "Rank", ofAttempt, chosen),
        attempt < latest &&
          h(
            "a",
            { href: linkWith({ attempt: latest, offset: null, around: null }) },
            `Go to attempt ${latest}, the latest`,
          ),
      );
      if (!log) {
        update(
          text,
          muted(report ? "This report does not have that log." : "Nothing has been printed."),
        );
        update(footer);
        return;
      }
      const moved = address !== location.hash;
      address = location.hash;
      const searched = [...ofAttempt, ...logs.filter((one) => one.attempt !== attempt).reverse()];
      await (find ? search(keyOf(run), searched, find) : read(keyOf(run), log, query, moved));
    },
  };
}
