#include "actors/worker/kernels/model.hpp"

#include "actors/base/floats.hpp"
#include "actors/base/hash.hpp"
#include "actors/worker/kernels/kernels.hpp"
#include "actors/worker/kernels/population.hpp"

namespace troupe {

Result<Model> Model::restore(const Registry& registry, const pb::Experiment& experiment,
                             const pb::ModelState& state) {
  Model model;
  model.seed_ = experiment.seed();
  model.parameters_ = {state.version(),
                       std::make_shared<std::vector<float>>(floats_from(state.parameters()))};
  model.optimizer_type_ = experiment.train().optimizer().type();
  model.optimizer_ = TRY(registry.make<Optimizer>(experiment.train().optimizer()));
  if (state.optimizer_type() == model.optimizer_type_) {
    model.optimizer_->restore(state.optimizer_state());
  }
  return model;
}

std::uint64_t Model::fingerprint() const {
  return troupe::fingerprint(bytes_of(*parameters_.values));
}

Result<> Model::apply(const pb::Update& update) {
  gradient_.resize(parameters_.values->size());
  combine_noise(seed_, update.generation(),
                {update.weights().data(), static_cast<std::size_t>(update.weights_size())},
                gradient_);
  // Workers in this process may still be reading the old vector.
  auto next = std::make_shared<std::vector<float>>(*parameters_.values);
  optimizer_->step(*next, gradient_,
                   {update.lr(), update.has_momentum() ? std::optional(update.momentum())
                                                       : optimizer_->base().momentum});
  if (!kernels::all_finite(*next)) {
    return fail(
        "the parameters overflowed in generation {}; lower the learning rate, or use "
        "`shaping: rank`",
        update.generation() + 1);
  }
  parameters_ = {parameters_.version + 1, std::move(next)};
  return {};
}

void Model::save(pb::ModelState& state) const {
  state.set_version(parameters_.version);
  state.set_parameters(std::string(bytes_of(*parameters_.values)));
  state.set_optimizer_type(optimizer_type_);
  state.set_optimizer_state(optimizer_->save());
}

}  // namespace troupe
