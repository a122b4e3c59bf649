#include "actors/tuner/study.hpp"

#include <algorithm>
#include <cmath>

#include "actors/base/text.hpp"
#include "actors/experiment/sweep.hpp"
#include "actors/experiment/trial_rows.hpp"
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
    study.judge_.emplace(study.tune(), TRY(registry.make<EarlyStop>(study.tune().early_stop())));
  }
  return study;
}

void Study::recall(const pb::TrialPage& page) {
  for (const pb::TrialRecord& row : page.records()) {
    // A trial that has been given another chance still holds the status that it ended with.
    if (is_finished(row.trial()) && row.status() == row.trial().status()) {
      take(row.trial());
    }
  }
}

pb::TunerAdvice Study::advise(const pb::TunerQuestion& question) {
  pb::TunerAdvice advice;
  for (const pb::Trial& trial : question.trials()) {
    take(trial);
    if (trial.status() == pb::Run::RUNNING && unreadable_.contains(trial.id())) {
      advice.add_stop(trial.id());
    }
  }
  if (judge_) {
    for (const std::uint64_t trial : judge_->find_stops()) {
      advice.add_stop(trial);
    }
    for (std::string& note : judge_->take_notes()) {
      advice.add_notes(std::move(note));
    }
  }
  const bool in_time = !tune().has_time() || question.seconds() < tune().time() || trials_.empty();
  const auto may_go_on = [&] {
    return !used_up_ && in_time && trials_.size() < spec_.trial_count() && hopelessness().empty();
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

void Study::take(const pb::Trial& trial) {
  const std::size_t id = trial.id();
  if (id >= trials_.size()) {
    unfinished_ += id + 1 - trials_.size();
    trials_.resize(id + 1);
    as_due_.resize(id + 1);
  }
  unfinished_ += (is_finished(trials_[id]) ? 1 : 0) - (is_finished(trial) ? 1 : 0);
  as_due_[id] = packed(trial);
  trials_[id] = as_due_[id];
  // Clearing would keep the memory.
  std::string().swap(*trials_[id].mutable_packed());
  std::string().swap(*as_due_[id].mutable_error());
  if (spoils_the_search(trial) ||
      (trial.status() != pb::Run::QUEUED &&
       std::ranges::count(trial.readings(), "", &pb::Reading::refusal) < trial.readings_size())) {
    unreadable_.insert(id);
  } else {
    unreadable_.erase(id);
  }
  if (!judge_) {
    return;
  }
  judge_->take(trial);
  // How far it got after its stop was due is a matter of timing, which must not steer a sequential
  // search.
  if (const std::optional<double> value = judge_->value_when_due(id);
      value && (trial.status() == pb::Run::STOPPED || trial.status() == pb::Run::SUCCEEDED)) {
    as_due_[id].set_status(pb::Run::STOPPED);
    if (!std::isfinite(*value)) {
      as_due_[id].clear_values();
    } else if (!as_due_[id].values().empty()) {
      as_due_[id].set_values(0, *value);
    }
  }
}

/// Running out of memory is an answer, and says nothing against the command.
std::string Study::hopelessness() const {
  if (const auto spoilt = std::ranges::find_if(
          unreadable_, [this](std::uint64_t id) { return spoils_the_search(trials_[id]); });
      spoilt != unreadable_.end()) {
    return trials_[*spoilt].error();
  }
  // The other trials will print the same, unless one has already been read.
  if (!unreadable_.empty() &&
      std::ranges::all_of(trials_, [](const pb::Trial& trial) { return trial.values().empty(); })) {
    const pb::Trial& trial = trials_[*unreadable_.begin()];
    return fmt::format("in trial {}, {}", trial.id(), trial.error());
  }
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
    winner.MergeFromString(as_due_[winner.id()].packed());
    winner.clear_time_limit();
    proposer_->complete(winner, true);
    winner.mutable_args()->MergeFrom(spec_.best_args());
  }
}

}  // namespace troupe
