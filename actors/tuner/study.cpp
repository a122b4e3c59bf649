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

/// Makes the row ready for another stage, which starts from the output that it has now.
void begin_stage(pb::Trial& row, double budget) {
  row.mutable_origin()->set_trial(row.id());
  row.mutable_origin()->set_attempt(row.attempt());
  row.set_budget(budget);
  row.set_status(pb::Run::QUEUED);
  row.clear_values();
  row.clear_recorded();
}

}  // namespace

Result<Study> Study::of(const pb::RunSpec& spec, const Registry& registry) {
  Study study;
  study.spec_ = spec;
  study.proposer_ = TRY(make_proposer(spec, registry));
  if (study.tune().has_early_stop()) {
    study.judge_.emplace(study.tune(), TRY(registry.make<EarlyStop>(study.tune().early_stop())));
  }
  if (study.tune().has_budget()) {
    study.scheduler_ = TRY(registry.make<BudgetScheduler>(study.tune().scheduler()));
    study.space_ = TRY(Space::of(study.tune()));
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
  BudgetScheduler::Plan next = plan(in_time);
  const auto has_work = [&] { return !next.moves.empty() || next.new_trials > 0; };
  for (bool wanted = question.wants_trial(); wanted && has_work(); next = plan(in_time)) {
    carry_out(next.moves, advice);
    wanted = next.moves.empty();
    for (std::size_t i = 0; i < next.new_trials && may_start(in_time); ++i) {
      wanted = !propose(advice) && wanted;
    }
  }
  find_spent(advice);
  advice.set_exhausted(!has_work());
  if (advice.exhausted() && unfinished_ == 0) {
    conclude(advice, in_time);
  }
  return advice;
}

// ---- Choosing what runs next

std::span<const pb::Trial> Study::points() {
  if (tune().repeats() == 1) {
    return as_due_;
  }
  return merged_ = merge_repeats(as_due_);
}

bool Study::may_start(bool in_time) const {
  // A hybrid search's count is that of its candidates.
  const std::uint64_t most = traits_of(spec_).tunes_layouts()           ? spec_.trial_count()
                             : tune().has_trials() && !spec_.own_loop() ? tune().trials()
                                                                        : max_searched;
  return !used_up_ && in_time && proposed_ < most &&
         trials_.size() + tune().repeats() <= max_searched;
}

BudgetScheduler::Plan Study::plan(bool in_time) {
  if (!hopelessness().empty()) {
    return {};
  }
  if (!scheduler_) {
    return {.new_trials = may_start(in_time) ? 1U : 0U};
  }
  return scheduler_->plan(
      {tune(), space_, spec_.experiment().seed(), points(), may_start(in_time), in_time});
}

bool Study::propose(pb::TunerAdvice& advice) {
  std::optional<pb::Trial> trial = proposer_->next(points());
  used_up_ = !trial;
  if (!trial) {
    return false;
  }
  if (tune().has_trial_time() && !trial->has_time_limit()) {
    trial->set_time_limit(tune().trial_time());
  }
  trial->set_budget(scheduler_ ? scheduler_->first_budget(tune().budget()) : 0);
  for (std::uint32_t repeat = 0; repeat < tune().repeats(); ++repeat) {
    trial->set_id(trials_.size());
    trial->set_repeat(repeat);
    issue(*trial, advice);
  }
  return !is_finished(*trial);
}

void Study::carry_out(const std::vector<BudgetScheduler::Move>& moves, pb::TunerAdvice& advice) {
  // All are worked out first, since the moves point at trials that issuing one changes.
  std::vector<pb::Trial> rows;
  std::uint64_t next_id = trials_.size();
  for (const BudgetScheduler::Move& move : moves) {
    for (std::uint32_t repeat = 0; repeat < tune().repeats(); ++repeat) {
      pb::Trial& row = rows.emplace_back(unpacked(as_due_[move.trial->id() + repeat]));
      const double reached = row.budget();
      begin_stage(row, move.budget);
      if (move.copy_values) {
        row.set_parent(row.id());
        row.set_parent_budget(reached);
        row.set_id(next_id++);
        *row.mutable_point() = *move.copy_values;
        row.clear_stages();
        row.clear_attempt();
        row.clear_seconds();
        row.clear_outside();
      }
    }
  }
  for (pb::Trial& row : rows) {
    issue(std::move(row), advice);
  }
}

void Study::issue(pb::Trial trial, pb::TunerAdvice& advice) {
  complete(trial, false);
  take(trial);
  *advice.add_trials() = std::move(trial);
}

void Study::complete(pb::Trial& trial, bool final) const {
  trial.clear_derived();
  proposer_->complete(trial, final);
  if (tune().has_repeats()) {
    *trial.mutable_derived()->add_values() = number_called("repeat", trial.repeat());
  }
  if (tune().has_budget()) {
    *trial.mutable_derived()->add_values() = number_called(tune().budget().name(), trial.budget());
  }
}

/// A trial that has failed or was cancelled still needs its origin, in case it is tried again.
void Study::find_spent(pb::TunerAdvice& advice) {
  std::set<std::pair<std::uint64_t, std::uint32_t>> needed;
  for (auto trial = trials_.begin(); !origins_.empty() && trial != trials_.end(); ++trial) {
    if (trial->has_origin() && !has_value(*trial)) {
      needed.emplace(trial->origin().trial(), trial->origin().attempt());
    }
  }
  for (auto& [origin, spent] : origins_) {
    // A trial whose copies have gone on without it has no other output.
    const bool is_latest = trials_.at(origin.first).attempt() == origin.second;
    if (!spent && !is_latest && !needed.contains(origin)) {
      spent = true;
      pb::Origin& listed = *advice.add_spent();
      listed.set_trial(origin.first);
      listed.set_attempt(origin.second);
    }
  }
}

// ---- Taking results

void Study::take(const pb::Trial& trial) {
  const std::size_t id = trial.id();
  if (id >= trials_.size()) {
    unfinished_ += id + 1 - trials_.size();
    trials_.resize(id + 1);
    as_due_.resize(id + 1);
  }
  const bool is_new = as_due_[id].packed().empty();
  proposed_ +=
      is_new && trial.repeat() == 0 && trial.source().empty() && !trial.has_parent() ? 1 : 0;
  for (const pb::Stage& stage : trial.stages()) {
    if (stage.has_origin()) {
      origins_.try_emplace({stage.origin().trial(), stage.origin().attempt()}, false);
    }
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
  if (!unreadable_.empty() && std::ranges::none_of(trials_, [](const pb::Trial& trial) {
        return has_value(trial) && trial.source().empty();
      })) {
    const pb::Trial& trial = trials_[*unreadable_.begin()];
    return fmt::format("in trial {}, {}", trial.id(), trial.error());
  }
  std::size_t failures = 0;
  const pb::Trial* first = nullptr;
  for (const pb::Trial& trial : trials_) {
    if (!trial.source().empty()) {
      continue;
    }
    if (trial.status() == pb::Run::SUCCEEDED || has_value(trial) || !trial.stages().empty() ||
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
             : fmt::format("the first {} all failed; in trial {}, {}", count_of(failures, "trial"),
                           first->id(), first->error());
}

std::string Study::failure(std::span<const pb::Trial> outcomes, const pb::Trial* best,
                           bool in_time) const {
  if (std::string why = hopelessness(); !why.empty()) {
    return why;
  }
  const auto failed = [](const pb::Trial& trial) { return trial.status() == pb::Run::FAILED; };
  if (best != nullptr) {
    const auto last = std::ranges::find_if(outcomes.rbegin(), outcomes.rend(), failed);
    return scheduler_ && in_time && best->budget() < tune().budget().max() &&
                   last != outcomes.rend()
               ? fmt::format("no trial reached {} {}; in trial {}, {}", tune().budget().name(),
                             tune().budget().max(), last->id(), last->error())
               : "";
  }
  if (const auto first = std::ranges::find_if(outcomes, failed); first != outcomes.end()) {
    return fmt::format("{} of {} failed; in trial {}, {}", std::ranges::count_if(outcomes, failed),
                       count_of(outcomes.size(), "trial"), first->id(), first->error());
  }
  if (std::ranges::any_of(outcomes, &pb::Trial::outside)) {
    return "no trial lies within the present space; raise tune.trials or tune.time to run some";
  }
  return tune().metric().empty() ? "" : "no trial succeeded";
}

void Study::conclude(pb::TunerAdvice& advice, bool in_time) const {
  advice.set_concluded(true);
  const std::vector<pb::Trial> merged =
      tune().repeats() > 1 ? merge_repeats(trials_) : std::vector<pb::Trial>();
  const std::span<const pb::Trial> outcomes = tune().repeats() > 1 ? merged : trials_;
  const std::vector<const pb::Trial*> ranked = rank_trials(tune(), outcomes);
  advice.set_error(failure(outcomes, ranked.empty() ? nullptr : ranked.front(), in_time));
  if (advice.error().empty() && spec_.has_best()) {
    pb::Trial& winner = *advice.mutable_winner() = trials_[ranked.front()->id()];
    winner.MergeFromString(as_due_[winner.id()].packed());
    winner.clear_time_limit();
    winner.set_budget(spec_.best_budget());
    complete(winner, true);
    winner.mutable_args()->MergeFrom(spec_.best_args());
  }
}

}  // namespace troupe
