#include "actors/trainer/training_loop.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "actors/base/machine.hpp"
#include "actors/base/policy_file.hpp"
#include "actors/base/text.hpp"
#include "actors/experiment/run_record.hpp"
#include "actors/trainer/rewards.hpp"
#include "actors/worker/kernels/population.hpp"

namespace troupe {
namespace {

/// A round of baselines is filled up to this many, since each round ends with workers waiting.
constexpr std::size_t baselines_at_once = 256;
/// If this many baselines all fail, the items are not to blame.
constexpr std::size_t outage_size = 16;
/// Over a corpus, one such generation may only have drawn bad items.
constexpr std::uint64_t max_barren_generations = 5;
/// Fewer flat generations in a row may be chance, where rewards take few values.
constexpr std::uint64_t flat_generations_told = 5;
constexpr std::size_t max_items_told = 20;
/// A result must fit in one message.
constexpr std::size_t max_listed_bytes = std::size_t{8} << 20;

bool failed(double value) { return std::isnan(value); }

void set_means(const std::map<std::string, Round::Sum>& sums,
               google::protobuf::RepeatedPtrField<pb::Figure>& figures) {
  figures.Clear();
  for (const auto& [name, sum] : sums) {
    pb::Figure& figure = *figures.Add();
    figure.set_name(name);
    figure.set_value(sum.total / static_cast<double>(sum.count));
  }
}

}  // namespace

TrainingLoop::TrainingLoop(const pb::Run& run, Subject subject)
    : spec_(run.spec()),
      train_(spec_.experiment().train()),
      subject_(std::move(subject)),
      totals_(run.train().totals()),
      earlier_seconds_(totals_.seconds()),
      best_tracker_(spec_, totals_),
      failures_(train_.population(), has_learnt(totals_)) {}

// ---- Saving

void TrainingLoop::restore(pb::Checkpoint& checkpoint) {
  corpus_ = Corpus(std::move(*checkpoint.mutable_corpus()));
  if (static_cast<std::size_t>(checkpoint.observations().mean_size()) ==
      subject_.observation_size) {
    observations_ = checkpoint.observations();
  }
  best_tracker_.restore(checkpoint.best());
  checkpoint.clear_best();
}

void TrainingLoop::save(pb::Checkpoint& checkpoint) const {
  if (before_barren_) {
    checkpoint = *before_barren_;
    if (totals_.has_best()) {
      *checkpoint.mutable_totals()->mutable_best() = totals_.best();
    }
    return;
  }
  *checkpoint.mutable_totals() = totals_;
  *checkpoint.mutable_corpus() = corpus_.state();
  *checkpoint.mutable_observations() = observations_;
  checkpoint.set_layout(subject_.layout);
  checkpoint.set_objective_hash(spec_.objective_hash());
}

void TrainingLoop::take_metrics(pb::SaveProgress& progress) {
  progress.mutable_metrics()->Swap(unsaved_.mutable_metrics());
  progress.mutable_validations()->Swap(unsaved_.mutable_validations());
}

void TrainingLoop::fill_result(pb::TrainResult& result) const {
  result.MergeFrom(result_);
  pb::TrainTotals& totals = *result.mutable_totals() = totals_;
  if (!round_concluded_ && round_.purpose == Purpose::generation && failures_.hopeless()) {
    // The failures that end a run show in its result, though their generation will be repeated.
    totals.set_evaluations(totals.evaluations() + round_.failures.size());
    totals.set_failed_evaluations(totals.failed_evaluations() + round_.failures.size());
  }
  if (spec_.has_scoring()) {
    return;
  }
  std::size_t listed_bytes = 0;
  for (const pb::CorpusItem& item : corpus_.state().items()) {
    if (!item.trouble().empty()) {
      result.set_set_aside(result.set_aside() + 1);
      listed_bytes += item.ByteSizeLong();
      if (listed_bytes < max_listed_bytes) {
        *result.add_items() = item;
      }
    }
  }
}

// ---- Planning

Result<const Round*> TrainingLoop::next_round(const Parameters& parameters, double seconds) {
  parameters_ = parameters;
  totals_.set_seconds(earlier_seconds_ + seconds);
  if (!unsaved_.metrics().empty() && unsaved_.metrics().rbegin()->seconds() == 0) {
    unsaved_.mutable_metrics()->rbegin()->set_seconds(totals_.seconds());
  }
  std::optional<Round> round = TRY(plan());
  if (!round) {
    return nullptr;
  }
  round_ = std::move(*round);
  round_has_success_ = false;
  round_concluded_ = false;
  return &round_;
}

Result<std::optional<Round>> TrainingLoop::plan() {
  if (spec_.has_scoring()) {
    if (!scored_) {
      return plan_center(Purpose::scoring);
    }
  } else if (best_tracker_.validation_due()) {
    return plan_center(Purpose::validation);
  } else if (const std::string_view reason = best_tracker_.stop_reason(); reason.empty()) {
    const std::uint64_t barren =
        before_barren_ ? totals_.generations() - before_barren_->totals().generations() : 0;
    if (!corpus_.empty() && (corpus_.training().empty() || barren >= max_barren_generations)) {
      return fail("{}", failures_.verdict());
    }
    if (train_.stop().has_steps() && totals_.has_reward() && totals_.steps() == 0) {
      return fail(
          "train.stop.steps is set, but the objective counts no steps; have it return a figure "
          "named 'steps'");
    }
    return plan_generation();
  } else if (totals_.generations() > 0 && !has_learnt(totals_)) {
    return fail("{}", failures_.lack_of_score(totals_.failed_evaluations(), totals_.evaluations()));
  } else {
    result_.set_stopped_by(std::string(reason));
  }
  if (subject_.has_report && !reported_) {
    return Round::plain(Purpose::report, 1);
  }
  return std::nullopt;
}

Round TrainingLoop::plan_generation() {
  if (corpus_.empty()) {
    return Round::plain(Purpose::generation, train_.population());
  }
  const bool whole = train_.corpus().whole();
  const std::size_t groups =
      whole ? 1 : group_of(train_.population() - 1, parameters_.antithetic) + 1;
  const Corpus::Items items = whole
                                  ? corpus_.training()
                                  : corpus_.sample(spec_.experiment().seed(), totals_.generations(),
                                                   groups, train_.corpus().buckets());
  if (auto baselines = plan_baselines(items)) {
    return std::move(*baselines);
  }
  const std::size_t each = items.size() / groups;
  std::vector<Round::Evaluation> evaluations;
  evaluations.reserve(train_.population() * each);
  for (std::uint32_t candidate = 0; candidate < train_.population(); ++candidate) {
    const std::size_t group = whole ? 0 : group_of(candidate, parameters_.antithetic);
    for (const std::uint32_t item : std::span(items).subspan(group * each, each)) {
      evaluations.push_back({candidate, item});
    }
  }
  return Round::of(Purpose::generation, std::move(evaluations), corpus_);
}

Corpus::Items TrainingLoop::scored_items() const {
  if (!spec_.has_scoring()) {
    return corpus_.members(pb::CorpusItem::VALIDATION);
  }
  const pb::Scoring& scoring = spec_.scoring();
  return corpus_.members(scoring.has_split() ? std::optional(scoring.split()) : std::nullopt);
}

/// The seeds are the same each time, so that scores compare.
Round TrainingLoop::plan_center(Purpose purpose) const {
  const auto seed = [&](std::uint32_t number) {
    return draw_seed(spec_.experiment().seed(),
                     purpose == Purpose::scoring ? Stream::scoring_seed : Stream::validation_seed,
                     number);
  };
  std::vector<Round::Evaluation> evaluations;
  if (corpus_.empty()) {
    evaluations.resize(purpose == Purpose::scoring ? spec_.scoring().episodes()
                                                   : train_.validation().episodes());
    for (std::uint32_t episode = 0; episode < evaluations.size(); ++episode) {
      evaluations[episode] = {seed(episode)};
    }
  }
  const Corpus::Items items = scored_items();
  if (auto baselines = plan_baselines(items)) {
    return std::move(*baselines);
  }
  for (const std::uint32_t item : items) {
    if (corpus_.usable(item)) {
      // As in validation, so that scoring the best policy on those items gives its reward again.
      evaluations.push_back(
          {draw_seed(spec_.experiment().seed(), Stream::validation_seed, item), item});
    }
  }
  return Round::of(purpose, std::move(evaluations), corpus_);
}

std::optional<Round> TrainingLoop::plan_baselines(std::span<const std::uint32_t> wanted) const {
  Corpus::Items items = corpus_.without_baseline(wanted);
  if (items.empty()) {
    return std::nullopt;
  }
  if (!spec_.has_scoring()) {
    const Corpus::Items others = corpus_.without_baseline(corpus_.training());
    const std::size_t added = std::min(others.size(), baselines_at_once);
    for (std::size_t i = 0; i < added; ++i) {
      items.push_back(others[i * others.size() / added]);
    }
  }
  std::vector<Round::Evaluation> evaluations;
  std::ranges::transform(corpus_.without_baseline(items), std::back_inserter(evaluations),
                         [](std::uint32_t item) { return Round::Evaluation{0, item}; });
  return Round::of(Purpose::baselines, std::move(evaluations), corpus_);
}

void TrainingLoop::describe(pb::Batch& batch) const {
  batch.set_generation(totals_.generations());
  round_.describe(batch, corpus_);
  // A baseline must not depend on when it is computed.
  if (observations_.count() > 0 && round_.purpose != Purpose::baselines) {
    *batch.mutable_observations() = observations_;
  }
}

// ---- While a round runs

void TrainingLoop::note_result(const pb::BatchResult& result, std::uint32_t first) {
  if (!result.report().empty()) {
    *result_.mutable_report() = result.report();
  }
  round_.note_figures(result, first);
  for (const pb::Observations& seen : result.observations()) {
    if (seen.count() > 0) {
      round_.observed.try_emplace(first, moments_from(seen));
    }
    ++first;
  }
}

Result<> TrainingLoop::note_news(Dispatcher::News news) {
  round_has_success_ |= news.rewarded;
  for (auto& [failure, final, evaluation] : news.failed_tries) {
    const Error error{Fault::failed, failure.cause(), failure.detail()};
    if (round_.purpose == Purpose::report && final) {
      notices_.push_back("the objective's report failed: " + error.text());
    } else if (final) {
      // Only items are explained later, and a round may have a great many failures.
      round_.failures[evaluation] =
          round_.failures.size() < 1000 ? error : Error{.message = error.message};
    }
    if (const auto item =
            round_.evaluations.empty() ? std::nullopt : round_.evaluations[evaluation].item) {
      failure.set_item(corpus_[*item].name());
    }
  }
  if (round_.purpose == Purpose::report) {
    return {};
  }
  // A baseline's failure is told when its item is set aside.
  if (round_.purpose != Purpose::baselines) {
    std::ranges::move(failures_.explain(news), std::back_inserter(notices_));
  }
  // Failures that follow the items, or the validation's seeds, say nothing about the objective.
  if (news.rewarded || round_.evaluations.empty() ||
      (corpus_.empty() && !failures_.ever_rewarded())) {
    failures_.count(news);
  }
  return failures_.hopeless() ? fail("{}", failures_.verdict()) : Result<>();
}

// ---- Conclusions

Result<std::optional<pb::Update>> TrainingLoop::conclude(std::span<const double> values) {
  round_concluded_ = true;
  switch (round_.purpose) {
    case Purpose::generation: {
      std::optional<pb::Update> update = conclude_generation(values);
      // The learner may then change them in place.
      parameters_.values.reset();
      return update;
    }
    case Purpose::baselines:
      TRY(conclude_baselines(values));
      break;
    case Purpose::validation:
      conclude_validation(values);
      break;
    case Purpose::scoring:
      TRY(conclude_scoring(values));
      break;
    case Purpose::report:
      reported_ = true;
      break;
  }
  return std::nullopt;
}

Result<> TrainingLoop::conclude_baselines(std::span<const double> costs) {
  if (!round_has_success_ && (costs.size() >= outage_size || !failures_.ever_rewarded())) {
    const auto& [evaluation, trouble] = *round_.failures.begin();
    return Failure(Error{Fault::failed,
                         fmt::format("every baseline failed; for {}: {}",
                                     corpus_[round_.item(evaluation)].name(), trouble.message),
                         trouble.detail});
  }
  for (std::uint32_t evaluation = 0; evaluation < costs.size(); ++evaluation) {
    if (failed(costs[evaluation])) {
      set_aside(round_.item(evaluation), round_.failures[evaluation]);
    } else {
      corpus_.set_baseline(round_.item(evaluation), costs[evaluation]);
    }
  }
  // What the baselines saw is the first guess at what the policy will.
  if (!spec_.has_scoring()) {
    learn_observations(costs);
  }
  ++revision_;
  return {};
}

std::optional<pb::Update> TrainingLoop::conclude_generation(std::span<const double> values) {
  if (round_has_success_) {
    before_barren_.reset();
    ++revision_;
  } else if (!before_barren_) {
    pb::Checkpoint state;
    save(state);
    before_barren_ = std::move(state);
  }
  pb::Update update;
  update.set_generation(totals_.generations());
  if (corpus_.empty()) {
    update.mutable_rewards()->Assign(values.begin(), values.end());
  } else {
    std::vector<Tally> tallies(train_.population());
    for (std::uint32_t evaluation = 0; evaluation < values.size(); ++evaluation) {
      tallies[round_.evaluations[evaluation].subject].add(values[evaluation],
                                                          corpus_[round_.item(evaluation)]);
    }
    for (const Tally& tally : tallies) {
      update.add_rewards(std::isfinite(tally.reward()) ? tally.reward()
                                                       : std::numeric_limits<double>::quiet_NaN());
    }
    count_failures_against_items(values);
  }

  const std::span<const double> rewards(update.rewards().data(), train_.population());
  pb::GenerationMetrics& metrics = *unsaved_.add_metrics() =
      summarize(totals_.generations(), rewards);
  const bool usable = enough_survive(rewards, parameters_.antithetic);
  totals_.set_generations(totals_.generations() + 1);
  totals_.set_evaluations(totals_.evaluations() + rewards.size());
  metrics.set_evaluations(totals_.evaluations());
  auto sums = round_.sum_figures(values);
  if (const auto steps = sums.extract("steps")) {
    totals_.set_steps(totals_.steps() + std::llround(steps.mapped().total));
  }
  metrics.set_steps(totals_.steps());
  set_means(sums, *metrics.mutable_figures());
  *totals_.mutable_figures() = metrics.figures();
  metrics.set_time(wall_time());
  totals_.set_failed_evaluations(totals_.failed_evaluations() + metrics.failed());
  totals_.set_skipped_generations(totals_.skipped_generations() + (usable ? 0 : 1));
  if (usable && earns_score(rewards.size() - metrics.failed(), rewards.size())) {
    totals_.set_reward(metrics.reward_mean());
    best_tracker_.note_generation(rewards, metrics, parameters_, observations_);
  } else {
    best_tracker_.note_unscored_generation();
  }
  if (usable) {
    latest_mean_ = metrics.reward_mean();
    note_flatness(metrics);
    learn_observations(values);
    return update;
  }
  if (round_has_success_ && !std::exchange(told_of_skipping_, true)) {
    notices_.push_back(
        fmt::format("generation {} leaves the parameters as they are, as will any other in which "
                    "fewer than 40% "
                    "of the {} succeed",
                    totals_.generations(), parameters_.antithetic ? "pairs" : "evaluations"));
  }
  return std::nullopt;
}

void TrainingLoop::note_flatness(const pb::GenerationMetrics& metrics) {
  const bool flat = metrics.reward_min() == metrics.reward_max();
  totals_.set_flat_generations(flat ? totals_.flat_generations() + 1 : 0);
  if (totals_.flat_generations() >= std::min(flat_generations_told, train_.generations()) &&
      !std::exchange(told_of_flatness_, true)) {
    notices_.push_back(fmt::format(
        "warning: the reward is flat: for {}, no candidate has differed from another. Unless "
        "{:.6g} "
        "is the most, raise train.sigma, or check that the objective uses its parameters",
        count_of(totals_.flat_generations(), "generation"), metrics.reward_max()));
  }
}

void TrainingLoop::conclude_validation(std::span<const double> values) {
  std::optional<double> reward;
  if (corpus_.empty()) {
    if (const Survivors survivors(values, false);
        earns_score(survivors.values.size(), values.size())) {
      reward = mean_of(survivors.values);
    }
  } else {
    count_failures_against_items(values);
    // An item that was set aside counts as its baseline, so that earlier scores still compare. Any
    // other failure leaves no score: a policy must not win by breaking its worst item.
    Tally tally;
    const Corpus::Items items = scored_items();
    std::size_t usable = 0;
    for (const std::uint32_t item : items) {
      tally.add(corpus_.usable(item) ? 0 : corpus_[item].baseline(), corpus_[item]);
      usable += corpus_.usable(item) ? 1 : 0;
    }
    for (std::uint32_t evaluation = 0; evaluation < values.size(); ++evaluation) {
      tally.cost += corpus_.usable(round_.item(evaluation)) ? values[evaluation] : 0;
    }
    if (earns_score(usable, items.size()) && std::isfinite(tally.reward())) {
      reward = tally.reward();
    }
  }
  if (!reward && (!totals_.has_validation() || totals_.validation().has_reward())) {
    notices_.push_back(fmt::format("the validation after {} has no score, as too much of it failed",
                                   count_of(totals_.generations(), "generation")));
  }
  best_tracker_.note_validation(reward, parameters_, observations_);
  set_means(round_.sum_figures(values), *totals_.mutable_validation()->mutable_figures());
  *unsaved_.add_validations() = totals_.validation();
  ++revision_;
}

Result<> TrainingLoop::conclude_scoring(std::span<const double> values) {
  scored_ = true;
  if (!round_has_success_) {
    return fail("{}", failures_.verdict());
  }
  set_means(round_.sum_figures(values), *totals_.mutable_figures());
  const Survivors survivors(values, false);
  const Corpus::Items items = scored_items();
  totals_.set_evaluations(corpus_.empty() ? values.size() : items.size());
  totals_.set_failed_evaluations(totals_.evaluations() - survivors.values.size());
  if (!earns_score(survivors.values.size(), totals_.evaluations())) {
    return fail("{}", failures_.lack_of_score(totals_.failed_evaluations(), totals_.evaluations()));
  }
  if (corpus_.empty()) {
    totals_.set_reward(mean_of(survivors.values));
    return {};
  }
  Tally tally;
  std::size_t listed_bytes = 0;
  // The evaluations are the usable items, from the last to the first.
  auto evaluation = static_cast<std::uint32_t>(values.size());
  for (const std::uint32_t number : items) {
    pb::CorpusItem item = corpus_[number];
    if (corpus_.usable(number) && failed(values[--evaluation])) {
      item.set_trouble(round_.failures[evaluation].message);
    } else if (corpus_.usable(number)) {
      item.set_cost(values[evaluation]);
      tally.add(values[evaluation], item);
    }
    listed_bytes += item.ByteSizeLong();
    if (listed_bytes < max_listed_bytes) {
      *result_.add_items() = std::move(item);
    }
  }
  totals_.set_reward(tally.reward());
  result_.set_cost(tally.cost);
  result_.set_baseline(tally.baseline);
  return {};
}

void TrainingLoop::count_failures_against_items(std::span<const double> costs) {
  // A barren generation is taken back if it turns out to be an outage, but a validation is not.
  if (!round_has_success_ && round_.purpose != Purpose::generation) {
    return;
  }
  for (const auto& [evaluation, trouble] : round_.failures) {
    corpus_.note_failure(round_.item(evaluation));
  }
  for (std::uint32_t evaluation = 0; evaluation < costs.size(); ++evaluation) {
    if (!failed(costs[evaluation])) {
      corpus_.note_success(round_.item(evaluation));
    }
  }
  for (const auto& [evaluation, trouble] : round_.failures) {
    const std::uint32_t item = round_.item(evaluation);
    if (corpus_.usable(item) && corpus_[item].failures() >= Corpus::max_failures) {
      set_aside(item, trouble);
    }
  }
}

void TrainingLoop::set_aside(std::uint32_t item, const Error& trouble) {
  corpus_.set_aside(item, trouble.message);
  failures_.note_cause(trouble.message);
  if (++told_of_items_ <= max_items_told) {
    notices_.push_back(fmt::format("{} is set aside: {}", corpus_[item].name(), trouble.text()));
  } else if (told_of_items_ == max_items_told + 1) {
    notices_.emplace_back("more items are set aside; the result of --json lists them all");
  }
}

/// Only from training items, so that nothing held out shapes the policy.
void TrainingLoop::learn_observations(std::span<const double> values) {
  if (round_.observed.empty()) {
    return;
  }
  Moments moments = moments_from(observations_);
  for (const auto& [evaluation, seen] : round_.observed) {
    if (!failed(values[evaluation]) &&
        (corpus_.empty() || corpus_[round_.item(evaluation)].split() == pb::CorpusItem::TRAIN)) {
      moments.merge(seen);
    }
  }
  observations_ = as_message(moments);
}

}  // namespace troupe
