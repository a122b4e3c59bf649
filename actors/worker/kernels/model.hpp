#pragma once

#include <memory>
#include <string>
#include <vector>

#include "actors/runtime/shared_parameters.hpp"
#include "messages/wire.pb.h"
#include "troupe/optimizer.hpp"
#include "troupe/registry.hpp"

namespace troupe {

/// The parameters with their optimizer. The trainer has the original. When they are too large to
/// send, each worker process keeps a replica, and applies the same updates to get the same bits.
class Model {
public:
  /// The optimizer starts afresh if `state` was saved by another type.
  static Result<Model> restore(const Registry& registry, const pb::Experiment& experiment,
                               const pb::ModelState& state);

  [[nodiscard]] const Parameters& parameters() const { return parameters_; }
  [[nodiscard]] std::uint64_t fingerprint() const;

  [[nodiscard]] StepSize base_step_size() const { return optimizer_->base(); }

  /// Fails if the result would not be finite. The model is then of no further use.
  Result<> apply(const pb::Update& update);
  void save(pb::ModelState& state) const;

private:
  Model() = default;

  std::uint64_t seed_ = 0;
  Parameters parameters_;
  std::string optimizer_type_;
  std::unique_ptr<Optimizer> optimizer_;
  std::vector<float> gradient_;
};

}  // namespace troupe
