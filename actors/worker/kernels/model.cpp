#include "actors/worker/kernels/model.hpp"

#include "actors/base/floats.hpp"
#include "actors/base/hash.hpp"
#include "actors/worker/kernels/kernels.hpp"

namespace troupe {

Result<Model> Model::restore(const Registry& registry, const pb::Experiment& experiment,
                             pb::ModelState state) {
  Model model;
  model.seed_ = experiment.seed();
  model.parameters_ = {state.version(),
                       std::make_shared<std::vector<float>>(floats_from(state.parameters()))};
  // Before the optimizer makes its own copies.
  std::string().swap(*state.mutable_parameters());
  model.optimizer_type_ = experiment.train().optimizer().type();
  model.optimizer_ = TRY(registry.make<Optimizer>(experiment.train().optimizer()));
  if (state.optimizer_type() == model.optimizer_type_) {
    model.optimizer_->restore(state.optimizer_state());
  }
  model.strategy_type_ = experiment.train().strategy().type();
  model.strategy_ = TRY(registry.make<Strategy>(experiment.train().strategy()));
  model.strategy_->start(experiment.train(), *model.parameters_.values,
                         state.strategy_type() == model.strategy_type_
                             ? std::string_view(state.strategy_state())
                             : "");
  model.strategy_->ask(model.parameters_);
  return model;
}

std::uint64_t Model::fingerprint() const {
  return troupe::fingerprint(bytes_of(*parameters_.values)) +
         troupe::fingerprint(bytes_of({&parameters_.sigma, 1})) +
         (parameters_.spread ? troupe::fingerprint(bytes_of(*parameters_.spread)) : 0);
}

Result<> Model::apply(const pb::Update& update, const Directions& directions) {
  // Workers in this process may still be reading the old vector.
  auto next = std::make_shared<std::vector<float>>(*parameters_.values);
  strategy_->tell(
      {.number = update.generation(),
       .rewards = {update.rewards().data(), static_cast<std::size_t>(update.rewards_size())},
       .directions = directions,
       .optimizer = *optimizer_,
       .step_size = {update.lr(), update.has_momentum() ? std::optional(update.momentum())
                                                        : optimizer_->base().momentum}},
      *next);
  if (!kernels::all_finite(*next)) {
    return fail("the parameters overflowed in generation {}; {}", update.generation() + 1,
                strategy_->traits().uses_optimizer
                    ? "lower the learning rate, or use `shaping: rank`"
                    : "the reward seems to grow without bound");
  }
  parameters_ = {parameters_.version + 1, std::move(next)};
  strategy_->ask(parameters_);
  return {};
}

void Model::save(pb::ModelState& state) const {
  state.set_version(parameters_.version);
  state.set_parameters(std::string(bytes_of(*parameters_.values)));
  state.set_optimizer_type(optimizer_type_);
  state.set_optimizer_state(optimizer_->save());
  state.set_strategy_type(strategy_type_);
  state.set_strategy_state(strategy_->save());
}

}  // namespace troupe
