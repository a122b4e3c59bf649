#pragma once

#include <memory>
#include <string>
#include <vector>

#include "actors/base/files.hpp"
#include "actors/worker/kernels/strategy.hpp"
#include "messages/wire.pb.h"
#include "troupe/registry.hpp"

namespace troupe {

/// The parameters with their strategy and optimizer. The trainer has the original. When they are
/// too large to send, each worker process keeps a replica, and applies the same updates to get the
/// same bits.
class Model {
public:
  /// A strategy or an optimizer starts afresh if `state` was saved by another type. `object` is for
  /// a state that is `stored`. With no parameters, the objective chooses where to start.
  static Result<Model> restore(const Registry& registry, const pb::Experiment& experiment,
                               pb::ModelState state, const Fd& object = {});

  [[nodiscard]] const Parameters& parameters() const { return parameters_; }
  [[nodiscard]] std::uint64_t fingerprint() const;

  [[nodiscard]] StepSize base_step_size() const { return optimizer_->base(); }

  /// It works in place, unless someone else still holds the parameters. Fails if the result would
  /// not be finite. The model is then of no further use.
  Result<> apply(const pb::Update& update, const Directions& directions);
  /// The number of threads does not change the bits.
  Result<> apply(const pb::Update& update, std::size_t threads = 1) {
    optimizer_->allow_threads(threads);
    return apply(update, NoiseDirections(seed_, threads));
  }
  void save(pb::ModelState& state) const;
  /// Writes the large fields to `object` instead, as actors/base/stored_model.hpp reads them.
  Result<> save(pb::ModelState& state, const Fd& object) const;

private:
  Model() = default;

  void describe(pb::ModelState& state) const;

  std::uint64_t seed_ = 0;
  Parameters parameters_;
  std::string optimizer_type_;
  std::unique_ptr<Optimizer> optimizer_;
  std::string strategy_type_;
  std::unique_ptr<Strategy> strategy_;
};

}  // namespace troupe
