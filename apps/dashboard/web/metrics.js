// The charts of what a job or some actors have reported.

import { chartControls, plotsByName } from "./charts.js";
import { box, h, muted, update } from "./dom.js";
import { number, prominence } from "./format.js";
import { linkWith } from "./routes.js";
import { axesFor, axisChoice, axisIn, divergenceOf, loadSeries } from "./series.js";

const MOST_CHARTS = 12;

/** Says which series are no longer finite. @param {Series[]} series */
export function divergenceNotice(series) {
  const lost = series
    .filter((one) => one.not_finite && one.values.at(-1) == null)
    .slice(0, 3)
    .map(
      (one) =>
        `${one.name} has been ${one.not_finite} since step ${number(one.steps[divergenceOf(one)])}`,
    );
  return lost.length > 0 && box("card problem", `It has diverged: ${lost.join("; ")}.`);
}

/** The attempt that last reported a series, unless that is the latest. @param {Run} run @param {Series} series */
function pastAttemptOf(run, { reported }) {
  const attempts = run.job?.attempts ?? [];
  const source = attempts.findLast(({ started }) => started <= Number(reported));
  return source === attempts.at(-1) ? undefined : source?.attempt;
}

export function reportedMetrics() {
  const [controls, missing, others] = [box("row"), box("muted"), box("row")];
  const charts = plotsByName();
  return {
    element: box("stack", controls, missing, charts.element, others),
    /** Returns what it has drawn. @param {Run} run @param {URLSearchParams} query */
    async show(run, query) {
      const axes = axesFor(false, false);
      const [axis, across] = axisIn(axes, query);
      const series = await loadSeries(run, axis, query);
      const wanted = query.get("metric");
      /** @param {Series} one */
      const weight = ({ name }) => (name === wanted ? -1 : prominence(name));
      series.sort((a, b) => weight(a) - weight(b));
      this.element.hidden = !series.length;
      update(controls, chartControls(query, axisChoice(axes, query)));
      update(
        missing,
        wanted != null &&
          series[0]?.name !== wanted &&
          `This run has reported no metric named ${wanted}.`,
      );
      charts.draw(
        series
          .slice(0, MOST_CHARTS)
          .map((one) => [
            one.name,
            [{ ...one, label: one.name, past_attempt: pastAttemptOf(run, one) }],
            across,
          ]),
      );
      const links = series
        .slice(MOST_CHARTS)
        .map(({ name }) => h("a", { href: linkWith({ metric: name }) }, name));
      update(others, links.length > 0 && [muted("Also reported:"), ...links]);
      return series;
    },
  };
}
