#include "actors/worker/evaluator.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <cmath>

#include "actors/base/floats.hpp"
#include "actors/base/policy_file.hpp"
#include "actors/base/text.hpp"
#include "actors/process/workplace.hpp"

namespace troupe {
namespace {

constexpr std::size_t max_output_per_batch = std::size_t{64} << 10;
/// Past this, a batch reports what it has and gives the rest back, which bounds a result's size.
constexpr int max_failures_per_batch = 32;
constexpr std::size_t max_observed_per_batch = std::size_t{1} << 16;
constexpr int max_figures_per_batch = 8192;
constexpr std::size_t max_figure_names = 100;
constexpr std::size_t max_figure_name_size = 100;

/// `known` holds the names that have passed, and gains this one.
Result<> check_figure(const Figure& figure, std::set<std::string>& known) {
  const std::string& name = figure.name;
  if (const bool is_count = figure.value >= 0 && figure.value < 1e15;
      name == "steps" && !is_count) {
    return fail("the figure 'steps' is {}, and must be a count", figure.value);
  }
  if (known.contains(name)) {
    return {};
  }
  if (name.empty() || name.size() > max_figure_name_size ||
      std::ranges::any_of(name, [](unsigned char c) { return c < ' '; })) {
    return fail("the figure {} needs a name of 1 to {} bytes, on one line", quote(name),
                max_figure_name_size);
  }
  if (is_one_of(name, {"generation", "time", "seconds", "evaluations", "reward", "reward_min",
                       "reward_max", "lr", "failed", "validation"})) {
    return fail("the run's metrics have a column {} already; give the figure another name",
                quote(name));
  }
  if (known.size() >= max_figure_names) {
    return fail("the objective has returned figures under more than {} names, such as {}",
                max_figure_names, quote(name));
  }
  known.insert(name);
  return {};
}

/// The unperturbed parameters, as the only candidate.
class Center final : public Candidates {
public:
  Center(std::span<const float> values, std::uint32_t seed) : values_(values), seed_(seed) {}

  [[nodiscard]] std::size_t size() const override { return 1; }
  [[nodiscard]] std::uint32_t seed(std::size_t /*index*/) const override { return seed_; }
  void fill(std::size_t /*index*/, std::size_t offset, std::span<float> out) const override {
    std::ranges::copy(values_.subspan(offset, out.size()), out.begin());
  }

private:
  std::span<const float> values_;
  std::uint32_t seed_;
};

Result<double> finite(std::string_view what, Result<double> value) {
  if (value && !std::isfinite(*value)) {
    return fail("the {} is {}", what, std::isnan(*value) ? "NaN" : "infinite");
  }
  return value;
}

void add_failure(pb::BatchResult& result, const Error& error) {
  pb::Failure& failure = *result.add_failures();
  failure.set_offset(static_cast<std::uint32_t>(result.rewards_size()));
  failure.set_lost(error.fault == Fault::lost);
  failure.set_cause(error.message);
  failure.set_detail(error.detail);
  result.add_rewards(0);
}

void add_reward(pb::BatchResult& result, const Result<double>& reward) {
  if (reward && std::isfinite(*reward)) {
    result.add_rewards(*reward);
  } else {
    add_failure(result, finite("reward", reward).error());
  }
}

}  // namespace

Evaluator::Evaluator(const Registry& registry, const SharedParameters& shared,
                     std::function<Instant()> now, pb::WorkerParams params)
    : registry_(registry), shared_(shared), now_(std::move(now)), params_(std::move(params)) {
  workplace_.print = [this](std::string_view text) { keep_output(text); };
  workplace_.note_interpreter = [this](std::string_view file) {
    prepared_.set_interpreter(std::string(file));
  };
}

Result<pb::Prepared> Evaluator::prepare() {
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
  return prepared.map([this] { return prepared_; });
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
  objective_->normalizer().use(moments_from(batch.observations()));
  if (batch.report()) {
    report(*parameters->values, result);
  } else {
    score(batch, *parameters, result);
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

Result<> Evaluator::load_model_copy(pb::ModelState copy, const Fd& object) {
  replica_.reset();
  replica_ = TRY(Model::restore(registry_, params_.experiment(), std::move(copy), object));
  return {};
}

std::optional<Parameters> Evaluator::parameters_for(const pb::Batch& batch) {
  if (auto shared = shared_.find(params_.training())) {
    return shared;
  }
  if (!batch.parameters().empty()) {
    const auto unpack = [](const std::string& bytes) {
      return bytes.empty() ? nullptr : std::make_shared<std::vector<float>>(floats_from(bytes));
    };
    return Parameters{batch.version(), unpack(batch.parameters()), batch.sigma(),
                      unpack(batch.spread()), batch.antithetic()};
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
  if (changed && batch.fingerprint() != 0 && replica.fingerprint() != batch.fingerprint()) {
    spdlog::warn("this worker's parameters differ from the trainer's; fetching them again");
    return false;
  }
  return replica.parameters().version >= batch.version();
}

void Evaluator::score(const pb::Batch& batch, const Parameters& parameters,
                      pb::BatchResult& result) {
  const std::size_t observation_size = objective_->observation_size();
  result.mutable_rewards()->Reserve(static_cast<int>(batch.count()));
  for (std::size_t done = 0; done < batch.count() && !workplace_.cancellation.requested();) {
    rewards_.clear();
    Result<> ran = without_throwing([&] { return attempt(batch, parameters, done); });
    if (observation_size > 0) {
      if (Result<> observed = take_observations(result); ran) {
        ran = std::move(observed);
      }
    }
    if (!ran) {
      rewards_.assign(1, Failure(std::move(ran.error())));
    }
    if (observation_size > 0 && !rewards_.back()) {
      // How far it got is chance, and its next try will see it all.
      result.mutable_observations()->rbegin()->Clear();
    }
    take_figures(result);
    for (const Result<double>& reward : rewards_) {
      add_reward(result, reward);
    }
    done += rewards_.size();
    // After a crash or a timeout, other workers need not wait while this one recovers.
    if (result.failures_size() >= max_failures_per_batch ||
        done * observation_size >= max_observed_per_batch ||
        result.figures_size() >= max_figures_per_batch ||
        (!rewards_.back() && rewards_.back().error().fault == Fault::lost)) {
      return;
    }
  }
}

Result<> Evaluator::attempt(const pb::Batch& batch, const Parameters& parameters,
                            std::size_t index) {
  const Population::Generation generation{parameters, params_.experiment().seed(),
                                          batch.generation()};
  objective_->set_validating(!batch.evaluations().empty() &&
                             batch.evaluations(static_cast<int>(index)).has_center_seed());
  if (batch.evaluations().empty()) {
    // Observations are told apart by evaluation, so that their sum does not depend on the batches.
    const std::size_t count = objective_->observation_size() > 0 ? 1 : batch.count() - index;
    objective_->evaluate(Population(generation, batch.first() + index, count), rewards_);
  } else {
    TRY(perform(batch.evaluations(static_cast<int>(index)), generation));
  }
  return rewards_.empty() ? fail("the objective gave no reward") : Result<>();
}

Result<> Evaluator::perform(const pb::Evaluation& evaluation,
                            const Population::Generation& generation) {
  const std::vector<float>& center = *generation.parameters.values;
  if (!evaluation.has_item()) {
    objective_->evaluate(Center(center, evaluation.center_seed()), rewards_);
  } else if (evaluation.has_baseline()) {
    const double baseline = TRY(finite("baseline", objective_->baseline(evaluation.item())));
    rewards_.push_back(baseline < 0 ? fail("the baseline is negative: {}", baseline)
                                    : Result<double>(baseline));
  } else if (evaluation.has_center_seed()) {
    rewards_.push_back(
        finite("cost", objective_->cost(center, evaluation.item(), evaluation.center_seed())));
  } else {
    const Population one(generation, evaluation.candidate(), 1);
    candidate_.resize(center.size());
    one.fill(0, 0, candidate_);
    rewards_.push_back(
        finite("cost", objective_->cost(candidate_, evaluation.item(), one.seed(0))));
  }
  return {};
}

Result<> Evaluator::take_observations(pb::BatchResult& result) {
  const Moments seen = objective_->normalizer().take_recorded();
  pb::Observations& sent = *result.add_observations();
  if (seen.count > 0 && seen.mean.size() != objective_->observation_size()) {
    return fail("an observation has {}, and the objective declares {}",
                count_of(seen.mean.size(), "value"), objective_->observation_size());
  }
  if (!std::ranges::all_of(seen.deviation, [](double value) { return std::isfinite(value); })) {
    return fail("an observation is not finite");
  }
  sent = as_message(seen);
  return {};
}

void Evaluator::take_figures(pb::BatchResult& result) {
  for (auto& [candidate, figure] : objective_->take_figures()) {
    if (candidate >= rewards_.size() || !rewards_[candidate]) {
      continue;
    }
    if (Result<> fit = check_figure(figure, figure_names_); !fit) {
      rewards_[candidate] = Failure(std::move(fit.error()));
    } else if (std::isfinite(figure.value)) {
      pb::EvaluationFigure& sent = *result.add_figures();
      sent.set_offset(static_cast<std::uint32_t>(result.rewards_size() + candidate));
      sent.set_name(std::move(figure.name));
      sent.set_value(figure.value);
    }
  }
}

void Evaluator::report(std::span<const float> parameters, pb::BatchResult& result) {
  objective_->set_validating(true);
  const auto figures = without_throwing([&] { return objective_->report(parameters); });
  objective_->take_figures();
  if (!figures) {
    add_failure(result, figures.error());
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
