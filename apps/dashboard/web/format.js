import { report } from "./api.js";

const MOST_FIGURES = 6;
const WHOLE = new Intl.NumberFormat("en");
const MOMENT = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

/** @param {number | null | undefined} value @param {number} [digits] */
export function number(value, digits = 5) {
  if (value == null) {
    return "–";
  }
  if (!Number.isFinite(value)) {
    return `${value}`.replace("Infinity", "∞");
  }
  const size = Math.abs(value);
  if (size >= 1e12 || (size < 1e-3 && size > 0)) {
    return Number(value.toPrecision(digits - 1)).toExponential();
  }
  return size >= 1000
    ? WHOLE.format(Number.isInteger(value) ? value : Number(value.toPrecision(digits)))
    : `${Number(value.toPrecision(digits))}`;
}

/** Losses and accuracies come first. @param {string} name */
export function prominence(name) {
  return /loss|acc|reward/i.test(name) ? 0 : 1;
}

/** The server's words for NaN and the infinities become numbers. @param {Record<string, number | string>} results @returns {Record<string, number>} */
export function asNumbers(results) {
  const entries = Object.entries(results).map(([name, value]) => [name, Number(value)]);
  // Without a prototype, so that a name such as `constructor` is one like any other.
  return Object.setPrototypeOf(Object.fromEntries(entries), null);
}

/** The first few named figures, as `figures` takes them. @param {Record<string, number | null> | undefined} values */
export function numbersOf(values) {
  const first = Object.entries(values ?? {})
    .sort(([a], [b]) => prominence(a) - prominence(b))
    .slice(0, MOST_FIGURES);
  return Object.fromEntries(
    first.map(([name, value]) => [name, value == null ? "not finite" : number(value)]),
  );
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

/** With the time before it was resumed. @param {{status: string}} run @param {Times} times */
export function secondsTaken(run, { submitted, ended, earlier_seconds: earlier }) {
  const end = isActive(run) ? now() : ended;
  return end == null ? undefined : end - submitted + earlier;
}

/** @param {{status: string}} run @param {Times} times */
export function timeTaken(run, times) {
  return duration(secondsTaken(run, times));
}
