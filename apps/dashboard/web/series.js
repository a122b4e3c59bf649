// A run's metrics, along the axis and in the window that the address asks for.

import { askOfRun, keyOf, report } from "./api.js";
import { choice } from "./controls.js";

/** Totals of a training, which are axes and not curves. */
export const TOTALS = ["seconds", "evaluations", "steps"];

/** Each one's value in the address, and its title. @param {boolean} training @param {boolean} countsSteps @returns {[string, string][]} */
export function axesFor(training, countsSteps) {
  /** @type {[string, string][]} */
  const own = [["", training ? "generation" : "step"]];
  /** @type {[string, string][]} */
  const steps = countsSteps ? [["steps", "environment steps"]] : [];
  return [...own, ...steps, ["time", "seconds"]];
}

/** @param {[string, string][]} axes @param {URLSearchParams} query */
export function axisIn(axes, query) {
  return axes.find(([value]) => value === query.get("axis")) ?? axes[0];
}

/** @param {[string, string][]} axes @param {URLSearchParams} query */
export function axisChoice(axes, query) {
  return choice("axis", "Axis", axes, axisIn(axes, query)[0], { zoom: null });
}

/** @param {URLSearchParams} query @param {string} key @returns {[number, number] | null} */
export function zoomIn(query, key) {
  const [from, to] = (query.get(key) ?? "").split(",").map(Number);
  return from < to ? [from, to] : null;
}

/** The total at each of these steps, which are in order. @param {Series} total @param {number[]} steps */
function interpolated(total, steps) {
  let next = 0;
  return steps.map((step) => {
    while (next < total.steps.length - 1 && total.steps[next] < step) {
      ++next;
    }
    const [x, y] = next > 0 ? [total.steps[next - 1], Number(total.values[next - 1])] : [0, 0];
    return y + ((Number(total.values[next]) - y) * (step - x)) / (total.steps[next] - x || 1);
  });
}

/** @param {Series[]} all @param {string} axis @returns {Placed[]} */
function placed(all, axis) {
  const total = all.find((one) => !one.times && one.name === (axis === "time" ? "seconds" : axis));
  return all.map((one) => {
    if (one.times) {
      /** @param {Points} points */
      const along = ({ times = [], steps }) => (axis === "time" ? times : steps);
      /** @type {Line[] | undefined} */
      const earlier = one.abandoned?.map((points) => ({
        ...points,
        xs: along(points),
        style: "abandoned",
      }));
      return { ...one, xs: along(one), earlier };
    }
    // A training that counts no steps has nothing to show along them.
    const own = axis === "" ? one.steps : [];
    return { ...one, xs: total ? interpolated(total, one.steps) : own };
  });
}

/** The steps that cover a window of the axis. @param {Placed[]} all @param {[number, number]} zoom */
function stepsWithin(all, [left, right]) {
  const drawn = all.filter(
    ({ xs }) => xs[0] <= right && xs[xs.length - 1] >= left && xs.length > 1,
  );
  const coarse = drawn.filter((one) => one.means);
  const starts = coarse.map(
    ({ xs, steps }) =>
      steps[
        Math.max(
          0,
          xs.findLastIndex((x) => x <= left),
        )
      ],
  );
  const ends = coarse.map(({ xs, steps }) => Number(steps.at(xs.findIndex((x) => x >= right))));
  return coarse.length ? { from: Math.min(...starts), to: Math.max(...ends) } : null;
}

/** `whole`, with `detail` in the place of the steps that it covers. @param {Series} whole @param {Series | undefined} detail @returns {Series} */
function refined(whole, detail) {
  if (!detail) {
    return whole;
  }
  const start = whole.steps.filter((step) => step < detail.steps[0]).length;
  const end = whole.steps.filter((step) => step <= Number(detail.steps.at(-1))).length;
  /** @template Item @param {Item[]} outer @param {Item[]} inner */
  const joined = (outer, inner) => [...outer.slice(0, start), ...inner, ...outer.slice(end)];
  return {
    ...whole,
    steps: joined(whole.steps, detail.steps),
    values: joined(whole.values, detail.values),
    means: joined(whole.means ?? whole.values, detail.means ?? detail.values),
    times: whole.times && joined(whole.times, detail.times ?? []),
  };
}

/**
 * The server thins a long series, so a window of it is asked for again.
 * @param {Run} run @param {string} axis @param {URLSearchParams} query @param {Params} [params]
 */
export async function loadSeries(run, axis, query, params = {}) {
  /** @type {{series: Series[]}} */
  const { series } = await askOfRun(keyOf(run), "metrics", params);
  for (const one of series) {
    Object.assign(one, {
      stride: (Number(one.steps.at(-1)) - one.steps[0]) / (one.steps.length - 1),
    });
  }
  const zoom = zoomIn(query, "zoom");
  const window = zoom && !report && stepsWithin(placed(series, axis), zoom);
  if (!window) {
    return placed(series, axis);
  }
  /** @type {{series: Series[]}} */
  const detail = await askOfRun(keyOf(run), "metrics", { ...params, ...window });
  /** @param {Series} one */
  const detailOf = (one) =>
    detail.series.find(({ name, trial }) => name === one.name && trial === one.trial);
  return placed(
    series.map((one) => refined(one, detailOf(one))),
    axis,
  );
}

/** Where a line stopped being finite for good, or else where it first was not; or -1. @param {{values: (number | null)[], not_finite?: string}} line */
export function divergenceOf({ values, not_finite }) {
  if (!not_finite) {
    return -1;
  }
  return values.at(-1) == null
    ? values.findLastIndex((value) => value != null) + 1
    : values.indexOf(null);
}
