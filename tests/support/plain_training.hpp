#pragma once

#include <vector>

#include "actors/base/floats.hpp"
#include "actors/base/hash.hpp"
#include "actors/base/npy.hpp"
#include "actors/worker/kernels/model.hpp"
#include "tests/support/support.hpp"

namespace troupe::testing {

inline Model model_at(const pb::Experiment& experiment, std::span<const float> parameters) {
  pb::ModelState state;
  state.set_parameters(std::string(bytes_of(parameters)));
  return must(Model::restore(parts(), experiment, state));
}

inline pb::Update update_for(const Model& model, std::span<const double> rewards) {
  pb::Update update;
  update.set_generation(model.parameters().version);
  update.set_lr(model.base_step_size().lr);
  update.mutable_rewards()->Assign(rewards.begin(), rewards.end());
  return update;
}

/// Training as one loop with no actors: the answer that every pool must give.
struct PlainTraining {
  explicit PlainTraining(pb::Experiment settings)
      : experiment(std::move(settings)),
        objective(must(parts().make<Objective>(experiment.train().objective()))),
        model(model_at(experiment, initial())) {}

  [[nodiscard]] std::vector<float> initial() const {
    std::vector<float> values(objective->dimension());
    objective->initialize(experiment.seed(), values);
    return values;
  }

  [[nodiscard]] Population population() const {
    return {{model.parameters(), experiment.seed(), model.parameters().version},
            0,
            experiment.train().population()};
  }

  /// Returns the generation's rewards.
  std::vector<double> step(std::size_t threads = 1) {
    Rewards results;
    objective->evaluate(population(), results);
    std::vector<double> rewards(results.size());
    std::ranges::transform(results, rewards.begin(), must<double>);
    must(model.apply(update_for(model, rewards), threads));
    return rewards;
  }

  pb::Experiment experiment;
  std::unique_ptr<Objective> objective;
  Model model;
};

inline std::vector<float> train_plainly(const pb::Experiment& experiment) {
  PlainTraining training(experiment);
  for (std::uint64_t generation = 0; generation < experiment.train().generations(); ++generation) {
    training.step();
  }
  return *training.model.parameters().values;
}

inline std::string undisturbed_sha256(const pb::Experiment& experiment) {
  const std::vector<float> parameters = train_plainly(experiment);
  return to_hex(sha256({npy_header(parameters.size()), bytes_of(parameters)}));
}

}  // namespace troupe::testing
