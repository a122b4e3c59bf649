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

/** @param {string} token */
export function keepToken(token) {
  localStorage.setItem("troupe-token", token.trim());
}

/** @param {Params} params */
export function queryOf(params) {
  const given = Object.entries(params).filter(([, value]) => value != null && value !== "");
  return given.length
    ? `?${new URLSearchParams(given.map(([key, value]) => [key, `${value}`]))}`
    : "";
}

/** @param {string} path @param {Params} [params] @param {string} [method] @returns {Promise<any>} */
export async function ask(path, params = {}, method = "GET") {
  const token = encodeURIComponent(localStorage.getItem("troupe-token") ?? "");
  const response = await fetch(`api/${path}${queryOf(params)}`, {
    method,
    headers: { Authorization: `Bearer ${token}` },
    signal: method === "GET" ? AbortSignal.timeout(10_000) : null,
  }).catch(() => null);
  const body = await response?.json().catch(() => null);
  if (!response?.ok || !body) {
    throw new Refusal(response && body ? response.status : 503, body?.error ?? "no answer");
  }
  return body;
}

/** @param {ReportData} data @param {string} part @param {Params} params */
function lookUp(data, part, params) {
  /** @param {"trial" | "attempt" | "rank"} key @param {LogEntry} log */
  const fits = (key, log) => `${log[key]}` === `${params[key] ?? log[key]}`;
  const logs = data.logs.filter(
    (log) => fits("trial", log) && fits("attempt", log) && fits("rank", log),
  );
  if (part === "logs") {
    return { logs };
  }
  if (part === "log" && params.find) {
    const wanted = `${params.find}`.toLowerCase();
    const lines = logs[0].page.text
      .split("\n")
      .filter((line) => line.toLowerCase().includes(wanted));
    return {
      matches: lines.map((text) => ({ text, offset: 0 })),
      end: logs[0].size,
      size: logs[0].size,
    };
  }
  if (params.trials) {
    const trials = `${params.trials}`.split(",");
    return { series: data.curves?.series.filter((one) => trials.includes(`${one.trial}`)) ?? [] };
  }
  return part === "log" ? logs[0].page : data[/** @type {keyof ReportData} */ (part)];
}

/** @param {string} id @param {string} [part] @param {Params} [params] @returns {Promise<any>} */
export async function askOfRun(id, part = "", params = {}) {
  return report
    ? lookUp(report, part, params)
    : ask(`runs/${encodeURIComponent(id)}${part && "/"}${part}`, params);
}
