#include "actors/tuner/study.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "actors/base/sweep.hpp"
#include "actors/base/text.hpp"
#include "actors/tuner/ranking.hpp"

namespace troupe {
namespace {

constexpr std::size_t failures_to_give_up = 8;

}  // namespace

Result<Study> Study::of(const pb::RunSpec& spec, const Registry& registry) {
  Study study;
  study.spec_ = spec;
  study.proposer_ = TRY(make_proposer(spec, registry));
  if (study.tune().has_early_stop()) {
    study.early_stop_ = TRY(registry.make<EarlyStop>(study.tune().early_stop()));
  }
  return study;
}

pb::TunerAdvice Study::advise(const pb::TunerQuestion& question) {
  pb::TunerAdvice advice;
  for (const pb::Trial& trial : question.trials()) {
    if (take(trial)) {
      advice.add_stop(trial.id());
    }
  }
  const bool in_time = !tune().has_time() || question.seconds() < tune().time() || trials_.empty();
  const auto may_go_on = [&] {
    return !used_up_ && in_time && trials_.size() < spec_.units() && hopelessness().empty();
  };
  for (bool wanted = question.wants_trial(); wanted && may_go_on();) {
    std::optional<pb::Trial> trial = proposer_->next(as_due_);
    used_up_ = !trial;
    if (trial) {
      trial->set_id(trials_.size());
      if (tune().has_trial_time() && !trial->has_time_limit()) {
        trial->set_time_limit(tune().trial_time());
      }
      proposer_->complete(*trial, false);
      take(*trial);
      wanted = is_finished(*trial);
      *advice.add_trials() = std::move(*trial);
    }
  }
  advice.set_exhausted(!may_go_on());
  if (advice.exhausted() && unfinished_ == 0) {
    conclude(advice);
  }
  return advice;
}

bool Study::take(const pb::Trial& trial) {
  const std::size_t id = trial.id();
  if (id >= trials_.size()) {
    unfinished_ += id + 1 - trials_.size();
    trials_.resize(id + 1);
    as_due_.resize(id + 1);
    curves_.resize(id + 1);
    stops_.resize(id + 1);
  }
  unfinished_ += (is_finished(trials_[id]) ? 1 : 0) - (is_finished(trial) ? 1 : 0);
  trials_[id] = trial;
  trials_[id].clear_readings();
  as_due_[id] = trials_[id];
  const std::optional<std::size_t> stop = early_stop_ ? find_stop(trial) : std::nullopt;
  // How far it got after that is a matter of timing, which must not steer a sequential search.
  if (stop && is_finished(trial) &&
      (trial.status() == pb::Run::STOPPED ||
       (trial.status() == pb::Run::SUCCEEDED && tune().parallel() == 1))) {
    const double value = trial.readings(0).values(static_cast<int>(*stop));
    as_due_[id].set_status(pb::Run::STOPPED);
    if (!std::isfinite(value)) {
      as_due_[id].clear_values();
    } else if (!as_due_[id].values().empty()) {
      as_due_[id].set_values(0, value);
    }
  }
  return stop && trial.status() == pb::Run::RUNNING;
}

std::optional<std::size_t> Study::find_stop(const pb::Trial& trial) {
  const pb::Reading& reading =
      trial.readings().empty() ? pb::Reading::default_instance() : trial.readings(0);
  Curve& curve = curves_[trial.id()];
  std::optional<std::size_t>& stop = stops_[trial.id()];
  if (trial.status() == pb::Run::QUEUED || reading.steps_size() < std::ssize(curve.steps)) {
    curve = {};
    stop.reset();
  }
  // One that has ended by itself among others that run is only compared with, and never judged.
  const bool judged = trial.status() != pb::Run::SUCCEEDED || tune().parallel() == 1;
  stop = judged ? stop : std::nullopt;
  while (!stop && trial.status() != pb::Run::QUEUED &&
         std::ssize(curve.steps) < reading.steps_size()) {
    const std::size_t point = curve.steps.size();
    const double value = reading.values(static_cast<int>(point));
    curve.steps.push_back(reading.steps(static_cast<int>(point)));
    curve.losses.push_back(std::isfinite(value) ? loss_of(tune().metric(0), value)
                                                : std::numeric_limits<double>::max());
    if (judged && early_stop_->stops(curve, point, curves_)) {
      stop = point;
    }
  }
  return stop;
}

/// Running out of memory is an answer, and says nothing against the command.
std::string Study::hopelessness() const {
  std::size_t failures = 0;
  const pb::Trial* first = nullptr;
  for (const pb::Trial& trial : trials_) {
    if (trial.status() == pb::Run::SUCCEEDED || !trial.values().empty() ||
        (!is_finished(trial) && failures < failures_to_give_up)) {
      return "";
    }
    if (trial.status() == pb::Run::FAILED && !trial.out_of_memory()) {
      ++failures;
      first = first != nullptr ? first : &trial;
    }
  }
  return failures < failures_to_give_up || first == nullptr
             ? ""
             : fmt::format("the first {} all failed; in trial {}, {}",
                           count_of(trials_.size(), "trial"), first->id(), first->error());
}

void Study::conclude(pb::TunerAdvice& advice) const {
  advice.set_concluded(true);
  const std::vector<const pb::Trial*> ranked = rank_trials(tune(), trials_);
  const auto failed = [](const pb::Trial& trial) { return trial.status() == pb::Run::FAILED; };
  if (const std::string why = hopelessness(); !why.empty()) {
    advice.set_error(why);
  } else if (const auto first = std::ranges::find_if(trials_, failed);
             first != trials_.end() && ranked.empty()) {
    advice.set_error(fmt::format("{} of {} failed; in trial {}, {}",
                                 std::ranges::count_if(trials_, failed),
                                 count_of(trials_.size(), "trial"), first->id(), first->error()));
  } else if (ranked.empty() && !tune().metric().empty()) {
    advice.set_error("no trial succeeded");
  } else if (spec_.has_best()) {
    pb::Trial& winner = *advice.mutable_winner() = *ranked.front();
    winner.clear_time_limit();
    proposer_->complete(winner, true);
    winner.mutable_args()->MergeFrom(spec_.best_args());
  }
}

}  // namespace troupe
