#pragma once

#include <vector>

#include "actors/base/floats.hpp"
#include "actors/trainer/gradient.hpp"
#include "actors/worker/kernels/model.hpp"
#include "actors/worker/kernels/population.hpp"
#include "tests/support/support.hpp"

namespace troupe::testing {

/// Training as one loop with no actors: the answer that every pool must give.
inline std::vector<float> train_plainly(const pb::Experiment& experiment) {
  const pb::Train& train = experiment.train();
  const auto objective = must(parts().make<Objective>(train.objective()));
  std::vector<float> initial(objective->dimension());
  objective->initialize(experiment.seed(), initial);
  pb::ModelState state;
  state.set_parameters(std::string(bytes_of(initial)));
  Model model = must(Model::restore(parts(), experiment, state));

  for (std::uint64_t generation = 0; generation < train.generations(); ++generation) {
    Rewards results;
    objective->evaluate(Population({*model.parameters().values, experiment.seed(), generation,
                                    static_cast<float>(train.sigma())},
                                   0, train.population()),
                        results);
    std::vector<double> rewards;
    for (const auto& result : results) {
      rewards.push_back(must(result));
    }
    pb::Update update;
    update.set_generation(generation);
    update.set_lr(model.base_step_size().lr);
    for (const float weight :
         pair_weights(rewards, train.shaping(), train.sigma()).value_or(std::vector<float>())) {
      update.add_weights(weight);
    }
    must(model.apply(update));
  }
  return *model.parameters().values;
}

}  // namespace troupe::testing
