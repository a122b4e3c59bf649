#include "actors/worker/kernels/model.hpp"

#include <atomic>
#include <memory>

#include "actors/base/floats.hpp"
#include "actors/base/hash.hpp"
#include "actors/base/stored_model.hpp"
#include "actors/worker/kernels/kernels.hpp"

namespace troupe {

namespace {

Result<std::vector<float>> take_parameters(const Registry& registry,
                                           const pb::Experiment& experiment, pb::ModelState& state,
                                           const Fd& object) {
  // Huge pages would fill sooner on bare metal. But a virtual machine may have given its free ones
  // back to its host, and they then take eight times as long as ordinary ones.
  std::vector<float> values(state.stored().parameters_size() / sizeof(float));
  if (state.has_stored()) {
    TRY(read_exactly_at(object, 0, std::as_writable_bytes(std::span(values))));
  } else if (state.parameters().empty()) {
    const auto objective = TRY(registry.make<Objective>(experiment.train().objective()));
    values.resize(objective->dimension());
    objective->initialize(experiment.seed(), values);
  } else {
    values = floats_from(state.parameters());
    std::string().swap(*state.mutable_parameters());
  }
  return values;
}

}  // namespace

Result<Model> Model::restore(const Registry& registry, const pb::Experiment& experiment,
                             pb::ModelState state, const Fd& object) {
  Model model;
  model.seed_ = experiment.seed();
  TRY(state.has_stored() ? read_stored_states(object, state) : Result<>());
  model.optimizer_type_ = experiment.train().optimizer().type();
  model.optimizer_ = TRY(registry.make<Optimizer>(experiment.train().optimizer()));
  if (state.optimizer_type() == model.optimizer_type_) {
    model.optimizer_->restore(state.optimizer_state());
  }
  // Each part may be gigabytes, so one is freed before the next is read.
  std::string().swap(*state.mutable_optimizer_state());
  model.parameters_ = {state.version(), std::make_shared<std::vector<float>>(TRY(
                                            take_parameters(registry, experiment, state, object)))};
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
  // A worker in this process may still be reading the vector, or it may be the best so far.
  const bool shared = parameters_.values.use_count() > 1;
  std::atomic_thread_fence(std::memory_order_acquire);
  auto next = shared ? std::make_shared<std::vector<float>>(*parameters_.values)
                     : std::const_pointer_cast<std::vector<float>>(parameters_.values);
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

void Model::describe(pb::ModelState& state) const {
  state.set_version(parameters_.version);
  state.set_optimizer_type(optimizer_type_);
  state.set_strategy_type(strategy_type_);
}

void Model::save(pb::ModelState& state) const {
  describe(state);
  state.set_parameters(std::string(bytes_of(*parameters_.values)));
  state.set_optimizer_state(optimizer_->save());
  state.set_strategy_state(strategy_->save());
}

Result<> Model::save(pb::ModelState& state, const Fd& object) const {
  describe(state);
  const auto write = [&](const std::vector<std::string_view>& pieces) -> Result<std::uint64_t> {
    std::uint64_t size = 0;
    for (const std::string_view piece : pieces) {
      if (!write_all(object.get(), piece)) {
        return system_failure("cannot copy the parameters to shared memory");
      }
      size += piece.size();
    }
    return size;
  };
  pb::StoredModel& stored = *state.mutable_stored();
  stored.set_parameters_size(TRY(write({bytes_of(*parameters_.values)})));
  const std::vector<std::string_view> in_place = optimizer_->state_in_place();
  stored.set_optimizer_size(TRY(in_place.empty() ? write({optimizer_->save()}) : write(in_place)));
  stored.set_strategy_size(TRY(write({strategy_->save()})));
  return {};
}

}  // namespace troupe
