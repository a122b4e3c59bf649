import { report } from "./api.js";

const MOST_FIGURES = 6;
const WHOLE = new Intl.NumberFormat("en");
const MOMENT = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

/** @param {number | null | undefined} value @param {number} [digits] */
export function number(value, digits = 5) {
  if (value == null) {
    return "–";
  }
  const size = Math.abs(value);
  if (size >= 1e12 || (size < 1e-3 && size > 0)) {
    return Number(value.toPrecision(digits - 1)).toExponential();
  }
  return size >= 1000
    ? WHOLE.format(Number.isInteger(value) ? value : Number(value.toPrecision(digits)))
    : `${Number(value.toPrecision(digits))}`;
}

/** The first few named figures, as `figures` takes them. JSON has null for NaN. @param {Record<string, number | null> | undefined} values */
export function numbersOf(values) {
  const first = Object.entries(values ?? {}).slice(0, MOST_FIGURES);
  return Object.fromEntries(first.map(([name, value]) => [name, number(value ?? NaN)]));
}

/** Rounding leaves equal repeats a spread, which is shown as none. @param {number} spread @param {number | null | undefined} mean */
export function plusMinus(spread, mean) {
  return ` ± ${number(spread < 1e-12 * Math.abs(mean ?? 0) ? 0 : spread, 2)}`;
}

/** Any value of a setting or a parameter. @param {unknown} value */
export function plain(value) {
  if (typeof value === "number" || value == null) {
    return number(/** @type {number | null} */ (value));
  }
  if (
    Array.isArray(value) &&
    value.length &&
    value.every((word) => typeof word === "string" && /^\S+$/.test(word))
  ) {
    return value.join(" ");
  }
  return typeof value === "string" ? value : JSON.stringify(value);
}

/** @param {number | null | undefined} share */
export function percent(share) {
  return share == null ? "–" : `${(100 * share).toFixed(1)}%`;
}

/** @param {number | undefined} seconds */
export function duration(seconds) {
  if (seconds == null) {
    return "–";
  }
  if (seconds > 0 && seconds < 0.001) {
    return `${number(seconds * 1e6, 2)} µs`;
  }
  if (seconds < 60) {
    return seconds < 1
      ? `${Math.round(Math.max(0, seconds) * 1000)} ms`
      : `${seconds.toFixed(1)} s`;
  }
  const minutes = Math.floor(seconds / 60);
  return minutes < 60
    ? `${minutes} min ${Math.floor(seconds % 60)} s`
    : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

/** @param {number} count */
export function bytes(count) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, count)) / 10));
  return `${number(count / 1024 ** power, 3)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @param {number} seconds since 1970 */
export function moment(seconds) {
  return MOMENT.format(seconds * 1000);
}

export function now() {
  return report?.written ?? Date.now() / 1000;
}

/** @param {{status: string}} run */
export function isActive(run) {
  return run.status === "running" || run.status === "queued";
}

/** @param {{status: string}} run @param {{submitted: number, ended: number | null}} times */
export function timeTaken(run, { submitted, ended }) {
  const end = isActive(run) ? now() : ended;
  return duration(end == null ? undefined : end - submitted);
}
