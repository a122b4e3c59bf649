import { askOfRun } from "./api.js";
import { plot } from "./charts.js";
import { box, card, figures, shares, update } from "./dom.js";
import { number } from "./format.js";

const MOST_WORKERS = 200;

/** @returns {Panel} */
export function trainingPanel() {
  const [summary, workers] = [box(""), box("")];
  const [reward, rate, throughput] = ["Reward", "Learning rate", "Evaluations per second"].map(
    (title) => plot(title, "generation"),
  );
  return {
    element: box(
      "stack",
      summary,
      reward.element,
      box("grid", rate.element, throughput.element, card("Share of evaluations", workers)),
    ),
    async show(run) {
      const train = /** @type {Training} */ (run.train);
      /** @type {{series: Series[]}} */
      const { series } = await askOfRun(run.id, "metrics");
      /** @param {string} name */
      const named = (name) => series.find((one) => one.name === name) ?? { steps: [], values: [] };
      update(
        summary,
        figures({
          Reward: number(train.reward),
          Validation: train.validation && number(train.validation.reward),
          Generations: number(train.generations),
          Evaluations: number(train.evaluations),
          "Failed evaluations": number(train.failed_evaluations),
        }),
      );
      reward.draw([
        { ...named("reward_min"), style: "floor", color: 0 },
        { ...named("reward_max"), style: "band", color: 0, label: "least to greatest" },
        { ...named("validation"), color: 1, label: "validation" },
        { ...named("reward"), color: 0, label: "mean" },
      ]);
      rate.draw([{ ...named("lr"), label: "rate" }]);
      throughput.draw([{ ...named("evaluations_per_second"), label: "throughput" }]);
      const total = train.workers.reduce((sum, worker) => sum + worker.evaluations, 0) || 1;
      update(
        workers,
        shares(
          train.workers
            .toSorted((a, b) => a.name.localeCompare(b.name, "en", { numeric: true }))
            .slice(0, MOST_WORKERS)
            .map((worker) => [worker.name, worker.evaluations / total]),
          "No worker has answered yet.",
        ),
      );
    },
  };
}
