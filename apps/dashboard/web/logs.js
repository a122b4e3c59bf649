import { askOfRun, report } from "./api.js";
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
  const at = text.toLowerCase().indexOf(wanted.toLowerCase());
  return at < 0
    ? [text]
    : [
        text.slice(0, at),
        h("mark", {}, text.slice(at, at + wanted.length)),
        text.slice(at + wanted.length),
      ];
}

/** @param {"attempt" | "rank"} key @param {string} title @param {LogEntry[]} logs @param {LogEntry} log */
function chooser(key, title, logs, log) {
  const values = [...new Set(logs.map((one) => one[key]))].sort((a, b) => a - b);
  const options = values.map((value) =>
    h("option", { defaultSelected: value === log[key] }, `${value}`),
  );
  /** @param {Event} event */
  const onchange = (event) =>
    goWith({ [key]: /** @type {HTMLSelectElement} */ (event.target).value, offset: null });
  return h("label", {}, `${title} `, h("select", { id: key, onchange }, options));
}

/** @param {string} text @param {number | null} offset @param {boolean} possible */
function move(text, offset, possible) {
  /** @param {Event} event */
  const onclick = (event) =>
    goWith({ offset: /** @type {HTMLButtonElement} */ (event.target).value });
  return h("button", { value: `${offset ?? ""}`, disabled: !possible, onclick }, text);
}

/** @returns {Panel} */
export function logsPanel() {
  const [choices, footer] = [box("row"), box("row")];
  const trialInput = h("input", {
    id: "trial",
    size: 6,
    onchange: () => goWith({ trial: trialInput.value.trim(), attempt: null, offset: null }),
  });
  const trialLabel = h("label", {}, "Trial ", trialInput);
  const finder = h("input", {
    type: "search",
    className: "end",
    placeholder: "Search this log",
    ariaLabel: "Search this log",
    onchange: () => goWith({ find: finder.value, offset: null }),
  });
  const text = h("pre", { className: "log", tabIndex: 0, ariaLabel: "Log" });
  let address = "";
  /** @type {Matches & {of: string}} */
  let found = { of: "", matches: [], end: 0, size: 0 };

  /** Goes on from where it was, so that a growing log is read once. @param {string} id @param {Params} params @param {string} find */
  async function search(id, params, find) {
    const of = JSON.stringify([params, find]);
    found = found.of === of ? found : { of, matches: [], end: 0, size: 0 };
    const [mine, hash] = [found, location.hash];
    while (mine.matches.length < MOST_MATCHES && !(report && mine.end)) {
      /** @type {Matches} */
      const more = await askOfRun(id, "log", { ...params, find, offset: mine.end });
      if (location.hash !== hash) {
        return;
      }
      Object.assign(mine, more, { matches: [...mine.matches, ...more.matches] });
      update(
        text,
        mine.matches.map((match) =>
          h(
            "a",
            { href: linkWith({ find: null, offset: match.offset }) },
            marked(settled(match.text), find),
          ),
        ),
      );
      const count = `${number(mine.matches.length)} matching line${mine.matches.length === 1 ? "" : "s"}`;
      update(
        footer,
        muted(
          mine.end < mine.size ? `${count} in the first ${percent(mine.end / mine.size)}` : count,
        ),
      );
      if (mine.end >= mine.size) {
        return;
      }
    }
  }

  /** @param {string} id @param {Params} params @param {string | null} offset @param {boolean} moved */
  async function read(id, params, offset, moved) {
    found.of = "";
    /** @type {LogPage} */
    const page = await askOfRun(id, "log", { ...params, offset });
    const atEnd = text.scrollHeight - text.scrollTop - text.clientHeight < 30;
    // Someone who has scrolled up is reading, and the text must hold still.
    if (moved || atEnd || offset != null) {
      update(text, settled(page.text));
      text.scrollTop = offset == null ? text.scrollHeight : moved ? 0 : text.scrollTop;
    }
    const moves = [
      move("First", 0, page.offset > 0),
      move("Earlier", Math.max(0, page.offset - PAGE), page.offset > 0),
      move("Later", page.end, page.end < page.size),
      move("Latest", null, offset != null),
    ];
    const part =
      page.end - page.offset < page.size
        ? `${bytes(page.end - page.offset)} at ${percent(page.offset / page.size)} of `
        : "";
    update(footer, !report && moves, muted(part + bytes(page.size)));
  }

  return {
    element: box("card", box("row", trialLabel, choices, finder), text, footer),
    async show(run, query) {
      const moved = address !== `${query}?`;
      const trial = run.tune ? (query.get("trial") ?? `${run.tune.best?.id ?? 0}`) : null;
      trialLabel.hidden = trial == null;
      if (moved) {
        [trialInput.value, finder.value] = [trial ?? "", currentRoute().query.get("find") ?? ""];
      }
      /** @type {{logs: LogEntry[]}} */
      const { logs } = await askOfRun(run.id, "logs", {
        trial: /^(\d+|best)$/.test(trial ?? "0") ? trial : 2 ** 32,
      });
      const attempt = Number(query.get("attempt") ?? Math.max(...logs.map((one) => one.attempt)));
      const ofAttempt = logs.filter((one) => one.attempt === attempt);
      const log = ofAttempt.find((one) => `${one.rank}` === query.get("rank")) ?? ofAttempt[0];
      const chosen = log ?? { trial: 0, attempt, rank: 0, size: 0 };
      update(
        choices,
        run.job &&
          logs.length > 0 && [
            chooser("attempt", "Attempt", [...logs, chosen], chosen),
            chooser("rank", "Rank", [...ofAttempt, chosen], chosen),
          ],
      );
      if (!log) {
        update(
          text,
          muted(report ? "This report does not have that log." : "Nothing has been printed."),
        );
        update(footer);
        return;
      }
      address = `${query}?`;
      const params = { trial, attempt, rank: log.rank };
      const find = query.get("find");
      await (find
        ? search(run.id, params, find)
        : read(run.id, params, query.get("offset"), moved));
    },
  };
}
