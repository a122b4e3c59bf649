#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include <set>
#include "actors/worker/kernels/model.hpp"
#include "troupe/objective.hpp"

namespace troupe {

/// The part of a worker that blocks: it owns the objective and, if one is needed, the replica of
/// the parameters. All of it but `cancel` and `take_output` runs on one thread.
class Evaluator {
public:
  Evaluator(const Registry& registry, const SharedParameters& shared, std::function<Instant()> now,
            pb::WorkerParams params);

  Result<pb::Prepared> prepare();

  /// Returns nothing if it cannot reach the batch's parameters without a copy of the model.
  std::optional<pb::BatchResult> evaluate(const pb::Batch& batch);
  /// `object` is for a copy that is `stored`.
  Result<> load_model_copy(pb::ModelState copy, const Fd& object = {});

  /// A result that gives the whole batch back to the trainer.
  [[nodiscard]] pb::BatchResult decline(const pb::Batch& batch);

  /// What the objective has printed since this was last asked.
  std::string take_output();

  void cancel() { workplace_.cancellation.request(); }

private:
  /// The batch's version of the parameters, or a later one if the batch is stale.
  std::optional<Parameters> parameters_for(const pb::Batch& batch);
  bool advance_replica(const pb::Batch& batch);
  void score(const pb::Batch& batch, const Parameters& parameters, pb::BatchResult& result);
  /// Appends to `rewards_` for the batch's evaluation `index`, and perhaps for later ones.
  Result<> attempt(const pb::Batch& batch, const Parameters& parameters, std::size_t index);
  Result<> perform(const pb::Evaluation& evaluation, const Population::Generation& generation);
  /// Moves what the last evaluation observed into the result.
  Result<> take_observations(pb::BatchResult& result);
  /// The same for the figures of the evaluations in `rewards_`, which fail if theirs are unfit.
  void take_figures(pb::BatchResult& result);
  void report(std::span<const float> parameters, pb::BatchResult& result);
  void keep_output(std::string_view text);

  const Registry& registry_;
  const SharedParameters& shared_;
  std::function<Instant()> now_;
  pb::WorkerParams params_;
  std::mutex output_mutex_;
  std::string output_;
  pb::Prepared prepared_;
  Workplace workplace_;
  std::unique_ptr<Objective> objective_;
  std::optional<Model> replica_;
  Rewards rewards_;
  std::vector<float> candidate_;
  std::set<std::string> figure_names_;
};

}  // namespace troupe
