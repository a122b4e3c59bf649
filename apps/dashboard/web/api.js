// The server's answers; or, in a report, those that the page carries.

const carried = document.getElementById("report")?.textContent;
/** @type {ReportData | null} */
export const report = carried ? JSON.parse(carried) : null;

export class Refusal extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** What the API calls the run. Its id may be another folder's too. @param {{id: string, key?: string}} run */
export function keyOf(run) {
  return run.key ?? run.id;
}

/** @param {string} token */
export function keepToken(token) {
  localStorage.setItem("troupe-token", token.trim());
}

/** A list gives its key once for each item. @param {Params} params */
export function queryOf(params) {
  const given = Object.entries(params).flatMap(([key, values]) =>
    [values].flat().flatMap((value) => (value == null || value === "" ? [] : [[key, `${value}`]])),
  );
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

/** @param {string} path @param {Params} [params] @param {string} [method] @returns {Promise<any>} */
export async function ask(path, params = {}, method = "GET") {
  const token = encodeURIComponent(localStorage.getItem("troupe-token") ?? "");
  const response = await fetch(`api/${path}${queryOf(params)}`, {
    method,
    headers: { Authorization: `Bearer ${token}` },
    signal: method === "GET" ? AbortSignal.timeout(path === "report" ? 120_000 : 20_000) : null,
    // So that a page can say that it leaves while it is being closed.
    keepalive: method === "POST",
  }).catch(() => null);
  const body = await response?.json().catch(() => null);
  if (!response?.ok || !body) {
    throw new Refusal(response && body ? response.status : 503, body?.error ?? "no answer");
  }
  return body;
}

/** As the server would, but in the end of a log. Offsets count characters. @param {LogPage} page @param {Params} params */
function lookInLog(page, { find, around }) {
  if (around != null) {
    return {
      ...page,
      before: page.text.slice(0, Number(around)),
      text: page.text.slice(Number(around)),
    };
  }
  if (!find) {
    return page;
  }
  const wanted = `${find}`.toLowerCase();
  const matches = [...page.text.matchAll(/[^\n]+/g)].flatMap((line) =>
    [...line[0].matchAll(/[^\r]+/g)]
      .filter((state) => state[0].toLowerCase().includes(wanted))
      .slice(0, 1)
      .map((state) => ({ text: state[0], offset: Number(line.index) + Number(state.index) })),
  );
  return { matches, end: page.size, size: page.size, unsearched: page.offset };
}

/** @param {CarriedRun} data @param {string} part @param {Params} params */
function lookUp(data, part, params) {
  /** @param {"trial" | "attempt" | "rank"} key @param {LogEntry} log */
  const fits = (key, log) => `${log[key]}` === `${params[key] ?? log[key]}`;
  const logs = data.logs.filter(
    (log) => fits("trial", log) && fits("attempt", log) && fits("rank", log),
  );
  if (part === "logs" || part === "log") {
    return part === "logs" ? { logs } : lookInLog(logs[0].page, params);
  }
  if (params.trials) {
    const trials = `${params.trials}`.split(",");
    return { series: data.curves?.series.filter((one) => trials.includes(`${one.trial}`)) ?? [] };
  }
  return data[/** @type {keyof CarriedRun} */ (part)];
}

/** @param {string} key @param {string} [part] @param {Params} [params] @returns {Promise<any>} */
export async function askOfRun(key, part = "", params = {}) {
  if (!report) {
    return ask(`runs/${encodeURIComponent(key)}${part && "/"}${part}`, params);
  }
  const carried = report.runs.find((one) => keyOf(one[""]) === key);
  if (!carried) {
    throw new Refusal(404, `This report does not have ${key}.`);
  }
  return lookUp(carried, part, params);
}
