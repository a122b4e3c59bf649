#pragma once

#include <memory>
#include <optional>
#include <string>

#include "actors/trainer/model_copies.hpp"
#include "actors/worker/kernels/model.hpp"
#include "troupe/schedule.hpp"

namespace troupe {

class HostAccess;

/// The experiment's schedule, attached to its optimizer, or null if it has none.
Result<std::unique_ptr<Schedule>> make_schedule(const Registry& registry, const pb::Train& train,
                                                std::vector<std::string>* warnings = nullptr);

/// The part of a trainer that computes or blocks: the model and its schedule. All of it but
/// `cancel` runs on one thread at a time.
class Learner {
public:
  /// The model as loading or a step leaves it.
  struct Stepped {
    Parameters parameters;
    /// 0 unless workers keep replicas.
    std::uint64_t fingerprint = 0;
    /// What led here, with its step size filled in.
    std::optional<pb::Update> update = {};
    /// What the schedule printed.
    std::string output = {};
  };

  struct State {
    /// Workers in this process wait for an update, so it may have their cores.
    std::size_t idle_threads = 0;
    /// Workers elsewhere repeat it themselves.
    bool has_others = true;
  };

  /// Up to this many parameters travel within messages, and more in an object.
  static constexpr std::size_t max_inline_dimension = 65'536;

  /// `host` is null where there are no objects, as in a simulation.
  Learner(const Registry& registry, pb::WorkerParams params, std::unique_ptr<Schedule> schedule,
          std::shared_ptr<ActorPool> pool, std::shared_ptr<HostAccess> host);

  /// Without parameters in `checkpoint`, the objective chooses where to start.
  Result<Stepped> load(pb::Checkpoint checkpoint);
  /// Applies the update at the scheduled step size, then advances the schedule.
  Result<Stepped> step(pb::Update update, double mean_reward, State state);

  /// The checkpoint is of use only while what this returns is held.
  Result<Hold> save(pb::Checkpoint& checkpoint);
  [[nodiscard]] Result<ModelCopy> model_copy() const;

  void cancel() { workplace_.cancellation.request(); }

private:
  Result<> start_schedule(const pb::Checkpoint& checkpoint);
  Stepped describe(std::optional<pb::Update> update, State state);

  const Registry& registry_;
  pb::WorkerParams params_;
  std::shared_ptr<ActorPool> pool_;
  std::shared_ptr<HostAccess> host_;
  std::string output_;
  Workplace workplace_;
  std::unique_ptr<Schedule> schedule_;
  std::unique_ptr<Model> model_;
  StepSize step_size_;
};

}  // namespace troupe
