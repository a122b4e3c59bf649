#include "actors/worker/evaluator.hpp"

#include <spdlog/spdlog.h>

#include <cmath>

#include "actors/base/floats.hpp"
#include "actors/base/text.hpp"
#include "actors/runtime/process/workplace.hpp"
#include "actors/worker/kernels/population.hpp"

namespace troupe {
namespace {

constexpr std::size_t max_output_per_batch = std::size_t{64} << 10;
/// Past this, a batch reports what it has and gives the rest back, which bounds a result's size.
constexpr int max_mishaps_per_batch = 32;

void add_mishap(pb::BatchResult& result, const Error& error) {
  pb::Mishap& mishap = *result.add_mishaps();
  mishap.set_offset(static_cast<std::uint32_t>(result.rewards_size()));
  mishap.set_lost(error.fault == Fault::lost);
  mishap.set_cause(error.message);
  mishap.set_detail(error.detail);
  result.add_rewards(0);
}

void add_reward(pb::BatchResult& result, const Result<double>& reward) {
  if (!reward) {
    add_mishap(result, reward.error());
  } else if (!std::isfinite(*reward)) {
    add_mishap(result, {Fault::failed,
                        std::isnan(*reward) ? "the reward is NaN" : "the reward is infinite"});
  } else {
    result.add_rewards(*reward);
  }
}

}  // namespace

Evaluator::Evaluator(const Registry& registry, const SharedParameters& shared,
                     std::function<Instant()> now, pb::WorkerParams params)
    : registry_(registry), shared_(shared), now_(std::move(now)), params_(std::move(params)) {
  workplace_.print = [this](std::string_view text) { keep_output(text); };
}

Result<> Evaluator::prepare() {
  objective_ = TRY(registry_.make<Objective>(params_.experiment().train().objective()));
  TRY(furnish(workplace_, params_));
  Result<> prepared = objective_->prepare(workplace_);
  if (const std::string printed = prepared ? "" : take_output();
      !trim(printed).empty() &&
      prepared.error().detail.find(last_line(printed)) == std::string::npos) {
    // No batch will ever carry this to the run's log.
    constexpr std::size_t shown = 2000;
    prepared.error().detail +=
        "\nIt had printed:\n" +
        indent(printed.substr(printed.size() - std::min(printed.size(), shown)));
  }
  return prepared;
}

std::optional<pb::BatchResult> Evaluator::evaluate(const pb::Batch& batch) {
  const std::optional<Parameters> parameters = parameters_for(batch);
  if (!parameters) {
    return std::nullopt;
  }
  pb::BatchResult result = decline(batch);
  if (parameters->version != batch.version()) {
    return result;
  }
  const Instant start = now_();
  if (batch.report()) {
    report(*parameters->values, result);
  } else {
    score(batch, *parameters->values, result);
  }
  result.set_seconds(to_seconds(now_() - start));
  result.set_output(take_output());
  return result;
}

pb::BatchResult Evaluator::decline(const pb::Batch& batch) {
  pb::BatchResult result;
  result.set_id(batch.id());
  result.set_worker(batch.worker());
  if (replica_) {
    result.set_replica_version(replica_->parameters().version);
  }
  return result;
}

Result<> Evaluator::load_snapshot(const std::string& snapshot) {
  pb::ModelState state;
  if (!state.ParseFromString(snapshot)) {
    return fail("the snapshot of the parameters is damaged");
  }
  replica_ = TRY(Model::restore(registry_, params_.experiment(), state));
  return {};
}

std::optional<Parameters> Evaluator::parameters_for(const pb::Batch& batch) {
  if (auto shared = shared_.find(params_.training())) {
    return shared;
  }
  if (!batch.parameters().empty()) {
    return Parameters{batch.version(),
                      std::make_shared<std::vector<float>>(floats_from(batch.parameters()))};
  }
  if (!advance_replica(batch)) {
    replica_.reset();
  }
  return replica_ ? std::optional(replica_->parameters()) : std::nullopt;
}

bool Evaluator::advance_replica(const pb::Batch& batch) {
  if (!replica_) {
    return false;
  }
  Model& replica = *replica_;
  bool changed = false;
  for (const pb::Update& update : batch.updates()) {
    if (update.from_version() == replica.parameters().version) {
      changed = true;
      if (!replica.apply(update)) {
        return false;
      }
    }
  }
  if (changed && replica.fingerprint() != batch.fingerprint()) {
    spdlog::warn("this worker's parameters differ from the trainer's; fetching them again");
    return false;
  }
  return replica.parameters().version >= batch.version();
}

void Evaluator::score(const pb::Batch& batch, std::span<const float> center,
                      pb::BatchResult& result) {
  const pb::Experiment& experiment = params_.experiment();
  const Population::Generation generation{center, experiment.seed(), batch.generation(),
                                          static_cast<float>(experiment.train().sigma())};
  result.mutable_rewards()->Reserve(static_cast<int>(batch.count()));
  for (std::size_t done = 0; done < batch.count() && !workplace_.cancellation.requested();) {
    rewards_.clear();
    Result<> ran = without_throwing([&]() -> Result<> {
      objective_->evaluate(Population(generation, batch.first() + done, batch.count() - done),
                           rewards_);
      return rewards_.empty() ? fail("the objective gave no reward") : Result<>();
    });
    if (!ran) {
      rewards_.assign(1, Failure(std::move(ran.error())));
    }
    for (const Result<double>& reward : rewards_) {
      add_reward(result, reward);
    }
    done += rewards_.size();
    // After a crash or a timeout, other workers need not wait while this one recovers.
    if (result.mishaps_size() >= max_mishaps_per_batch ||
        (!rewards_.back() && rewards_.back().error().fault == Fault::lost)) {
      return;
    }
  }
}

void Evaluator::report(std::span<const float> parameters, pb::BatchResult& result) {
  const auto figures = without_throwing([&] { return objective_->report(parameters); });
  if (!figures) {
    add_mishap(result, figures.error());
    return;
  }
  result.add_rewards(0);
  for (const Figure& figure : *figures) {
    pb::Figure& sent = *result.add_report();
    sent.set_name(figure.name);
    sent.set_value(figure.value);
  }
}

std::string Evaluator::take_output() {
  const std::scoped_lock lock(output_mutex_);
  return std::exchange(output_, {});
}

void Evaluator::keep_output(std::string_view text) {
  const std::scoped_lock lock(output_mutex_);
  if (output_.size() >= max_output_per_batch) {
    return;
  }
  output_ += text.substr(0, max_output_per_batch - output_.size());
  if (output_.size() >= max_output_per_batch) {
    output_ += "\n[troupe: the rest of this batch's output was dropped]\n";
  }
}

}  // namespace troupe
