// What `troupe.Study` talks to: a search in an embedded run's folder, whose trials a program runs
// in a loop of its own. No actor is needed, as only that program ever acts.

#include <unistd.h>

#include <nlohmann/json.hpp>

#include <cmath>
#include <deque>

#include "actors/base/machine.hpp"
#include "actors/base/text.hpp"
#include "actors/experiment/run_record.hpp"
#include "actors/experiment/settings.hpp"
#include "actors/experiment/sweep.hpp"
#include "actors/net/frames.hpp"
#include "actors/store/run_store.hpp"
#include "actors/tuner/study.hpp"
#include "apps/cli/embedded_run.hpp"
#include "apps/reports/run_report.hpp"
#include "apps/reports/search_report.hpp"

namespace troupe {
namespace {

/// What the request describes. A study that exists keeps its job, and all else that the request
/// leaves out.
Result<Submission> read_study(Process& process, const Json& request, const Path& folder) {
  Result<pb::Run> earlier = fail("it starts afresh");
  const std::unique_ptr<Archive> archive = folder_archive({folder}, process.registry());
  if (!request.at("fresh")) {
    earlier = archive->find(request.at("experiment").at("name"));
  }
  TRY(earlier ? archive->complete(*earlier) : Result<>());
  Submission submission;

  if (request.at("experiment").contains("tune")) {
    submission = TRY(read_submission(
        {.file = "troupe.Study()",
         .content = TRY(yaml::parse(request.at("experiment").dump(), "troupe.Study()")),
         .own_loop = true},
        process.registry()));
    TRY(import_trials(submission, [&](const std::string& name) {
      return find_search(*runs_around(process, folder), name);
    }));
  } else if (!earlier) {
    return bad_input("{}; a new study needs a space", earlier.error().message);
  }
  pb::RunSpec& spec = *submission.request.mutable_spec();
  if (earlier && is_search(earlier->spec())) {
    pb::RunSpec asked = std::exchange(spec, earlier->spec());
    if (asked.has_experiment()) {
      spec.mutable_experiment()->mutable_tune()->Swap(asked.mutable_experiment()->mutable_tune());
      spec.mutable_implied_goals()->Swap(asked.mutable_implied_goals());
      spec.mutable_experiment()->set_seed(asked.experiment().has_seed() ? asked.experiment().seed()
                                                                        : spec.experiment().seed());
    }
    spec.set_own_loop(true);
    spec.set_trial_count(max_searched);
    spec.clear_best();
    spec.mutable_experiment()->mutable_tune()->clear_run_best();
  }
  if (const pb::Tune& tune = spec.experiment().tune(); tune.has_budget() || tune.metric().empty()) {
    return bad_input(
        "a Study takes a search with a metric and no budget; use troupe.tune, which keeps "
        "checkpoints");
  }
  pb::Submit& submit = submission.request;
  submit.set_on_change(request.at("fresh")            ? pb::Submit::FRESH
                       : request.at("accept_changes") ? pb::Submit::ACCEPT
                                                      : pb::Submit::REFUSE);
  submit.set_continues(true);
  submit.set_retry_failed(request.at("retry_failed"));
  submit.set_resolved(settings_as_json(list_settings(spec.experiment(), process.registry())));
  submit.set_versions_taken(last_version_nearby(folder, spec));
  return submission;
}

class OwnLoop {
public:
  OwnLoop(std::unique_ptr<RunStore> store, pb::OpenedRun opened, Study study)
      : store_(std::move(store)),
        run_(opened.admission().run()),
        study_(std::move(study)),
        statuses_(std::move(*opened.mutable_statuses())) {
    run_.set_status(pb::Run::RUNNING);
    for (pb::TrialRecord& record : *opened.mutable_records()) {
      if (record.has_trial()) {
        record.mutable_trial()->set_status(pb::Run::QUEUED);
        *untold_.add_trials() = record.trial();
        queue_.push_back(record.index());
        unfinished_[record.index()].record.Swap(&record);
      }
    }
    std::ranges::sort(queue_);
  }

  Result<> recall() {
    pb::ListTrials unread;
    unread.set_run(run_.id());
    unread.set_whole(true);
    for (bool more = true; more;) {
      const pb::TrialPage page = TRY(store_->list_trials(unread));
      study_.recall(page);
      *unread.mutable_after() = page.next();
      more = page.more();
    }
    return save({});
  }

  Result<Json> answer(const Json& request) {
    if (request.contains("tell")) {
      return tell(request);
    }
    if (request.contains("ask")) {
      return ask();
    }
    TRY(trials_.update(run_,
                       [this](const pb::ListTrials& rows) { return store_->list_trials(rows); }));
    return Json::parse(whole_run_as_json(run_, trials_, Json::object()));
  }

  /// The trials that were asked for and not told are handed out first when it is opened again.
  Result<> close() {
    run_.set_status(unfinished_.empty() ? pb::Run::SUCCEEDED : pb::Run::INTERRUPTED);
    std::ranges::replace_if(
        statuses_,
        [](char status) { return status == pb::Run::QUEUED || status == pb::Run::RUNNING; },
        pb::Run::INTERRUPTED);
    count_statuses(statuses_, *run_.mutable_job());
    run_.set_ended(wall_time());
    return store_->close(run_);
  }

private:
  struct Unfinished {
    pb::TrialRecord record;
    Instant asked;
  };

  Result<Json> ask() {
    pb::SaveTrials::Changes changes;
    if (queue_.empty()) {
      untold_.set_wants_trial(true);
      const pb::TunerAdvice advice = study_.advise(std::exchange(untold_, {}));
      if (advice.trials().empty()) {
        return advice.error().empty() ? Result<Json>(Json::object()) : fail("{}", advice.error());
      }
      for (const pb::Trial& trial : advice.trials()) {
        pb::TrialRecord& record = unfinished_[queue_.emplace_back(trial.id())].record;
        record.set_index(trial.id());
        *record.mutable_trial() = trial;
        *changes.add_records() = record;
      }
    }
    auto& [record, asked] = unfinished_.at(queue_.front());
    queue_.pop_front();
    asked = Clock::now();
    record.set_status(pb::Run::RUNNING);
    record.mutable_trial()->set_status(pb::Run::RUNNING);
    *changes.add_records() = record;
    TRY(save(std::move(changes)));
    return Json{{"id", record.index()},
                {"params", params_as_json(record.trial().point())},
                {"repeat", record.trial().repeat()}};
  }

  /// Its numbers are text, since JSON has no NaN.
  Result<Json> tell(const Json& request) {
    const std::uint64_t id = request.at("tell");
    const auto entry = unfinished_.find(id);
    if (entry == unfinished_.end() || entry->second.record.status() != pb::Run::RUNNING) {
      return bad_input("trial {} has been told already, or has not been asked for", id);
    }
    pb::TrialRecord record = entry->second.record;
    pb::Trial& trial = *record.mutable_trial();
    trial.clear_values();
    trial.set_error(request.value("error", ""));
    auto& figures = *trial.mutable_recorded();
    for (const auto& figure : request.at("figures").items()) {
      figures[figure.key()] = parse_number(figure.value().get<std::string>()).value_or(NAN);
    }
    pb::SaveTrials::Changes changes;
    for (const pb::Metric& metric : run_.spec().experiment().tune().metric()) {
      if (!trial.error().empty()) {
        break;
      }
      if (!figures.contains(metric.name())) {
        return bad_input("tell was given no value of {}", quote(metric.name()));
      }
      const double value = figures.at(metric.name());
      figures.erase(metric.name());
      trial.add_values(value);
      trial.set_error(std::isfinite(value) ? ""
                                           : fmt::format("its {} was {}", metric.name(), value));
      pb::Scalar& scalar = *changes.add_scalars();
      scalar.set_trial(id);
      scalar.set_time(wall_time());
      scalar.set_name(metric.name());
      scalar.set_value(value);
    }
    if (!trial.error().empty()) {
      trial.clear_values();
      changes.clear_scalars();
    }
    record.set_status(has_value(trial) ? pb::Run::SUCCEEDED : pb::Run::FAILED);
    trial.set_status(record.status());
    trial.set_seconds(to_seconds(Clock::now() - entry->second.asked));
    *changes.add_records() = record;
    TRY(save(std::move(changes)));
    *untold_.add_trials() = trial;
    unfinished_.erase(entry);
    return Json::object();
  }

  Result<> save(pb::SaveTrials::Changes changes) {
    pb::SaveTrials all;
    const pb::SaveTrials::Changes& saved = (*all.mutable_runs())[run_.id()] = std::move(changes);
    TRY(store_->save_trials(all));
    for (const pb::TrialRecord& record : saved.records()) {
      statuses_.resize(std::max<std::size_t>(statuses_.size(), record.index() + 1));
      statuses_[record.index()] = static_cast<char>(record.status());
    }
    count_statuses(statuses_, *run_.mutable_job());
    return store_->save_summary(brief_of(run_));
  }

  std::unique_ptr<RunStore> store_;
  pb::Run run_;
  Study study_;
  std::string statuses_;
  std::map<std::uint64_t, Unfinished> unfinished_;
  /// Those of them that have not been handed out.
  std::deque<std::uint64_t> queue_;
  pb::TunerQuestion untold_;
  Trials trials_;
};

}  // namespace

Result<int> run_study_helper(Process& process) {
  std::string text;
  if (!receive_frame(STDIN_FILENO, text)) {
    return bad_input("this command is for Troupe's own use");
  }
  const Json request = Json::parse(text);
  const Path folder = std::filesystem::absolute(request.at("dir").get<std::string>());
  Submission submission = TRY(read_study(process, request, folder));
  std::unique_ptr<RunStore> store = TRY(
      open_disk_store(folder, process.registry(), "close the other Study, or choose another name"));
  pb::OpenRun opening;
  *opening.mutable_submit() = submission.request;
  opening.mutable_imported()->ParseFromString(submission.attachments["imported"]);
  pb::OpenedRun opened = TRY(store->open(opening));
  const pb::RunSpec spec = opened.admission().run().spec();
  submission.warnings.insert(submission.warnings.end(), opened.admission().warnings().begin(),
                             opened.admission().warnings().end());
  Json greeting{{"id", opened.admission().run().id()}, {"warnings", submission.warnings}};
  for (const pb::Metric& metric : spec.experiment().tune().metric()) {
    greeting["metrics"].push_back(metric.name());
  }
  OwnLoop loop(std::move(store), std::move(opened), TRY(Study::of(spec, process.registry())));
  TRY(loop.recall());
  for (Json reply = greeting;
       send_frame(STDIN_FILENO, json_text(reply)) && receive_frame(STDIN_FILENO, text);) {
    const Result<Json> answer = without_throwing([&] { return loop.answer(Json::parse(text)); });
    reply = answer ? *answer : Json{{"refused", answer.error().message}};
  }
  TRY(loop.close());
  return 0;
}

}  // namespace troupe
