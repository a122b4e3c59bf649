// The table of all runs, which sorts and filters by their results and their settings.

import { ask, keyOf, queryOf } from "./api.js";
import { menu, searchBox, tick, ticked } from "./controls.js";
import { badge, box, h, muted, update } from "./dom.js";
import { asNumbers, moment, number, plain, secondsTaken, timeTaken } from "./format.js";
import { currentRoute, runLink } from "./routes.js";
import { sortedTable, valueColumn } from "./tables.js";

const PAGE = 100;
const USUAL_COLUMNS = 3;
const CONDITION = /^(.+?)(<=|>=|!=|<|>|=)(.*)$/;

/** @param {string | undefined} word */
function isFlag(word) {
  return /^--?[A-Za-z]/.test(word ?? "");
}

/** A command's `--lr 0.1`, `--lr=0.1`, `lr=0.1` and `--amp` are settings too. @param {Record<string, unknown>} settings @returns {Record<string, unknown>} */
export function withFlags(settings) {
  const command = settings["job.command"];
  const words = (Array.isArray(command) ? command : `${command ?? ""}`.split(/\s+/)).map(String);
  /** @type {Record<string, unknown>} */
  const all = Object.assign(Object.create(null), settings);
  words.forEach((word, index) => {
    const [, name, given] = word.match(/^(-{0,2}[A-Za-z][\w.-]*)(?:=(.*))?$/s) ?? [];
    if (name && (given !== undefined || isFlag(name))) {
      const value = given ?? (isFlag(words[index + 1]) ? null : words[index + 1]);
      // The script's own --seed is the one that it has used.
      delete all[name.replace(/^-+/, "")];
      all[name] = value?.trim() && Number.isFinite(Number(value)) ? Number(value) : (value ?? true);
    }
  });
  return all;
}

/** @param {unknown} value @param {string} operator @param {string} wanted */
function satisfies(value, operator, wanted) {
  const figure = Number(wanted.replace(/^(-?)(inf|∞)$/i, "$1Infinity"));
  const numeric = typeof value === "number" && wanted !== "" && !Number.isNaN(figure);
  const [a, b] = numeric ? [value, figure] : [plain(value).toLowerCase(), wanted.toLowerCase()];
  // A number also equals what the table shows for it.
  const equal = a === b || (numeric && Number(number(value).replaceAll(",", "")) === figure);
  const outcomes = {
    "=": equal,
    "!=": !equal,
    "<": a < b,
    "<=": a < b || equal,
    ">": a > b,
    ">=": a > b || equal,
  };
  return value != null && outcomes[/** @type {keyof typeof outcomes} */ (operator)];
}

/** Whether `word` is the name, or its last parts. @param {string} name @param {string} word */
function means(name, word) {
  return name === word || name.endsWith(`.${word}`) || name.replace(/^-+/, "") === word;
}

/** @param {TableRun[]} runs @param {string} filter such as `loss < 0.3 succeeded` */
function filtered(runs, filter) {
  /** @param {TableRun} run @returns {[string, unknown][]} */
  const factsOf = ({ id, status, kind, results, settings }) =>
    [{ id, status, kind }, results, settings].flatMap((facts) => Object.entries(facts));
  // A result's name may have spaces, with quotes or without.
  const spaced = [...new Set(runs.flatMap((run) => Object.keys(run.results)))].filter((name) =>
    name.includes(" "),
  );
  const joined = spaced
    .sort((a, b) => b.length - a.length)
    .reduce((text, name) => text.replaceAll(name, () => name.replaceAll(" ", "\0")), filter)
    .replace(/"([^"]*)"/g, (_, inner) => inner.replaceAll(" ", "\0"))
    .replace(/\s*(<=|>=|!=|<|>|=)\s*/g, "$1");
  const words = joined
    .split(/\s+/)
    .filter(Boolean)
    .map((word) => word.replaceAll("\0", " "));
  const unknown = words
    .flatMap((word) => word.match(CONDITION)?.[1] ?? [])
    .filter((word) => !runs.some((run) => factsOf(run).some(([name]) => means(name, word))));
  /** @param {TableRun} run @param {string} word */
  const passes = (run, word) => {
    const [, wanted, operator, value] = word.match(CONDITION) ?? [];
    return (
      `${keyOf(run)} ${run.status} ${run.kind}`.toLowerCase().includes(word.toLowerCase()) ||
      (operator &&
        factsOf(run).some(([name, own]) => means(name, wanted) && satisfies(own, operator, value)))
    );
  };
  return { rows: runs.filter((run) => words.every((word) => passes(run, word))), unknown };
}

/** Those that the most runs have come first. @param {Record<string, unknown>[]} records */
function namesIn(records) {
  /** @type {Map<string, {count: number, values: Set<string>}>} */
  const seen = new Map();
  for (const [name, value] of records.flatMap(Object.entries)) {
    const entry = seen.get(name) ?? { count: 0, values: new Set() };
    seen.set(name, { count: entry.count + 1, values: entry.values.add(JSON.stringify(value)) });
  }
  return [...seen]
    .sort(([, a], [, b]) => b.count - a.count)
    .map(([name, { values }]) => ({ name, values }));
}

/** Each column that a result or a setting could have, and the keys of the usual ones. @param {TableRun[]} runs */
function factColumns(runs) {
  const results = namesIn(runs.map((run) => run.results));
  const settings = namesIn(runs.map((run) => run.settings)).filter(({ name }) => name !== "name");
  const telling = settings.filter(
    ({ values }) => values.size > 1 && [...values].every((text) => text.length < 24),
  );
  return {
    all: [
      ...results.map(({ name }) => valueColumn(`=${name}`, name, runs, (run) => run.results[name])),
      ...settings.map(({ name }) =>
        valueColumn(`.${name}`, name, runs, (run) => run.settings[name]),
      ),
    ],
    usual: [
      ...results.slice(0, USUAL_COLUMNS).map(({ name }) => `=${name}`),
      ...telling
        .toSorted((a, b) => b.values.size - a.values.size)
        .slice(0, USUAL_COLUMNS)
        .map(({ name }) => `.${name}`),
    ],
  };
}

/** Its id, and its folder unless that is named after it. @param {{id: string, key?: string}} run */
export function runTitle({ id, key }) {
  return !key || id.startsWith(`${key.slice(0, -id.length - 1)}@`) ? id : key;
}

/** @param {string[]} chosen @param {Column<TableRun>[]} facts @returns {Column<TableRun>[]} */
function columnsOf(chosen, facts) {
  return [
    { title: "", cell: (run) => tick("run", keyOf(run), chosen, `Compare ${runTitle(run)}`) },
    {
      key: "id",
      title: "Run",
      of: runTitle,
      cell: (run) => h("a", { href: runLink(keyOf(run)) }, runTitle(run)),
    },
    { key: "status", title: "Status", of: (run) => run.status, cell: (run) => badge(run.status) },
    ...facts,
    { key: "kind", title: "Kind", of: (run) => run.kind, cell: (run) => run.kind },
    { title: "Progress", kind: "prose", cell: (run) => run.summary },
    {
      key: "submitted",
      title: "Submitted",
      of: (run) => run.submitted,
      cell: (run) => moment(run.submitted),
    },
    {
      key: "time",
      title: "Time",
      kind: "number",
      of: (run) => secondsTaken(run, run),
      cell: (run) => timeTaken(run, run),
    },
  ];
}

/** @returns {View} */
export function runsView() {
  const toComparison = () => {
    location.hash = `#/compare${queryOf({ run: ticked(currentRoute().query, "run", []) })}`;
  };
  const compare = h(
    "button",
    { id: "compare", disabled: true, title: "Tick two or more runs", onclick: toComparison },
    "Compare",
  );
  const filter = searchBox("filter", "Filter, such as loss<0.3 lr=0.1", true, { page: null });
  const [chooser, listing] = [box(""), box("card")];
  filter.element.classList.add("wide");
  return {
    element: box(
      "stack",
      box("row", h("h1", {}, "Runs"), filter.element, chooser, compare),
      listing,
    ),
    async refresh(query) {
      /** @type {{runs: TableRun[], shared_settings: Record<string, unknown>}} */
      const { runs, shared_settings: shared } = await ask("runs", { table: 1 });
      for (const run of runs) {
        run.settings = withFlags({ ...shared, ...run.settings });
        run.results = asNumbers(run.results);
      }
      const { rows, unknown } = filtered(runs, filter.sync());
      const { all, usual } = factColumns(rows.length ? rows : runs);
      const [shown, chosen] = [ticked(query, "column", usual), ticked(query, "run", [])];
      compare.disabled = chosen.length < 2;
      update(
        chooser,
        all.length > 0 &&
          menu(
            "Columns",
            all.map(({ key = "", title }) =>
              h("label", {}, tick("column", key, shown, `${title}`), title),
            ),
          ),
      );
      const columns = columnsOf(
        chosen,
        all.filter(({ key = "" }) => shown.includes(key)),
      );
      const empty = runs.length
        ? "No run matches."
        : "There are no runs yet. Start one with troupe run, and it will appear here.";
      update(
        listing,
        sortedTable(columns, rows, query, { size: PAGE, empty }).content,
        runs.length > 0 &&
          !rows.length &&
          unknown.map((name) => muted(` No run has a result or a setting called ${name}.`)),
      );
    },
  };
}
