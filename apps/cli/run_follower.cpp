#include "apps/cli/run_follower.hpp"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include <algorithm>
#include <csignal>

#include "actors/base/text.hpp"
#include "actors/experiment/run_record.hpp"
#include "actors/experiment/settings.hpp"
#include "actors/experiment/submission/edit_watch.hpp"
#include "actors/experiment/sweep.hpp"
#include "actors/store/run_folders.hpp"
#include "apps/cli/embedded_run.hpp"
#include "apps/cli/fetch_results.hpp"
#include "apps/cli/progress_display.hpp"
#include "apps/cli/search_display.hpp"
#include "apps/reports/archive.hpp"
#include "apps/reports/job_report.hpp"
#include "apps/reports/run_report.hpp"
#include "apps/reports/search_report.hpp"

namespace troupe {
namespace {

constexpr Duration poll_interval = 100ms;
constexpr Duration between_looks_for_edits = 200ms;

std::string describe_work(const pb::RunSpec& spec) {
  const pb::Experiment& experiment = spec.experiment();
  if (experiment.has_job()) {
    if (is_search(spec) && spec.trial_count() == max_searched) {
      return "a search";
    }
    if (const pb::Tune& tune = experiment.tune(); tune.budget().has_step()) {
      return fmt::format("a population of {}", tune.trials());
    }
    return experiment.has_tune()
               ? count_of(spec.trial_count(), experiment.tune().repeats() > 1 ? "repeat" : "trial")
               : "a job";
  }
  return experiment.has_actor() ? "the driver " + quote(experiment.actor().type())
                                : count_of(spec.dimension(), "parameter");
}

/// Such as ", to maximize accuracy". A goal may have been implied, so the user should see it first.
std::string describe_goals(const pb::Tune& tune) {
  std::string text;
  for (const pb::Metric& metric : tune.metric()) {
    text += fmt::format("{} {} {}", text.empty() ? ", to" : " and",
                        lower_case(pb::Metric::Goal_Name(metric.goal())), metric.name());
  }
  return text;
}

class Follower {
public:
  Follower(Process& process, CoordinatorClient& client, EndpointOptions endpoint,
           const RunOptions& options, Submission submission, FollowHooks hooks)
      : process_(process),
        console_(process.console()),
        client_(client),
        endpoint_(std::move(endpoint)),
        options_(options),
        request_(std::move(submission.request)),
        attachments_(std::move(submission.attachments)),
        snapshot_(std::move(submission.snapshot)),
        hooks_(std::move(hooks)),
        folder_(folder_for(options, request_.spec())),
        display_(console_, request_.spec().experiment().train()),
        search_display_(console_, hooks_.quiet) {}

  Result<int> run() {
    if (!options_.detach) {
      client_.yield_to_nodes();
    }
    TRY(hooks_.reach());
    if (snapshot_) {
      TRY(client_.upload(*snapshot_));
    }
    TRY(submit());
    if (embedded()) {
      is_active(run_) ? open_when_due() : void();
      TRY(hooks_.opened());
    } else if (options_.detach) {
      TRY(read_trials());
      print_run(console_, run_, trials_, run_.id() + '\n');
      return 0;
    }
    for (Instant next_poll = Clock::now() + poll_interval; is_active(run_);) {
      if (const std::optional<Event> event = process_.inbox().next(next_poll)) {
        TRY(take(*event));
      }
      if (signal_ && !embedded()) {
        return detach(*signal_);
      }
      if (Clock::now() >= next_poll) {
        const bool more = poll();
        next_poll = Clock::now() + (more ? 0s : poll_interval);
      }
    }
    return conclude();
  }

private:
  [[nodiscard]] bool embedded() const { return endpoint_.coordinator.empty(); }

  /// Set apart from the job's own stderr, where that shares the console.
  void say(const std::string& text) { console_.say((hooks_.quiet ? "troupe: " : "") + text); }

  Result<> take(const Event& event) {
    if (const auto* progress = std::get_if<pb::Progress>(&event)) {
      show(*progress);
    } else if (const auto* notice = std::get_if<pb::Notice>(&event)) {
      say(notice->text());
    } else if (const auto* ended = std::get_if<pb::RunEnded>(&event)) {
      // Nobody here interrupted it, so its coordinator is restarting: wait for the link to drop.
      if (embedded() || ended->run().status() != pb::Run::INTERRUPTED) {
        run_ = ended->run();
      }
    } else {
      const auto* signal = std::get_if<Signal>(&event);
      signal_ = signal != nullptr ? *signal : TRY(rejoin());
      if (embedded() && signal_) {
        hooks_.on_signal(*signal_);
        stop(pb::Run::INTERRUPTED);
      }
    }
    return {};
  }

  /// The run's end arrives as an event.
  void stop(pb::Run::Status status, const std::string& error = "") {
    pb::StopRun request;
    request.set_run(run_.id());
    request.set_status(status);
    request.set_error(error);
    std::ignore = client_.stop_run(request);
  }

  void show(const pb::Progress& progress) {
    apply_progress(progress, run_);
    hooks_.on_progress(run_);
    const pb::Experiment& experiment = run_.spec().experiment();
    // An embedded run first waits for those that it comes after, even if they have all ended.
    const bool is_over =
        embedded() && !run_.spec().after().empty() && told_waiting_.empty() && !held_back_;
    if ((progress.queued() || progress.job().has_best()) && !progress.waiting().empty() &&
        std::exchange(told_waiting_, progress.waiting()) != progress.waiting() && !is_over) {
      say("waiting: " + progress.waiting());
    }
    if (progress.has_totals() && !options_.scoring && !hooks_.quiet) {
      display_.show(progress, Clock::now());
    } else if (is_search(run_.spec())) {
      search_changed_ = true;
    } else if (experiment.has_tune() && console_.columns()) {
      console_.set_status(trial_counts(run_));
    } else if (experiment.has_tune() && Clock::now() - last_line_ > 10s) {
      last_line_ = Clock::now();
      console_.say(trial_counts(run_));
    }
  }

  Result<bool> read_trials() {
    return trials_.update(run_, trials_at(client_), [this](const pb::Trial& trial) {
      search_display_.tell_end(run_, trial);
    });
  }

  void show_search() {
    if (read_trials().value_or(false)) {
      hooks_.on_trials(run_, trials_);
      search_changed_ = true;
    }
    if (std::exchange(search_changed_, false)) {
      search_display_.show(run_, trials_.searched());
    }
  }

  /// An embedded run that comes after others starts when its coordinator is opened.
  void open_when_due() {
    const Result<bool> due = predecessors_done(process_, folder_, run_.spec());
    held_back_ = due && !*due;
    if (!due) {
      stop(pb::Run::FAILED, due.error().message);
    } else if (*due) {
      std::ignore = process_.coordinator().open(false);
    }
  }

  /// Returns whether more of the job's output is waiting.
  bool poll() {
    if (held_back_ && is_active(run_)) {
      open_when_due();
    }
    if (embedded() && is_active(run_) && !cancelled_ && path_exists(cancel_request_of(run_))) {
      cancelled_ = true;
      stop(pb::Run::CANCELLED);
    }
    stop_if_edited();
    if (is_search(run_.spec())) {
      show_search();
    }
    if (!logs_ || !printer_ || LogPrinter::closed()) {
      return false;
    }
    // While the link is down, it waits.
    return !LogPrinter::has_room() || logs_
                                          ->poll(client_.artifacts(),
                                                 [this](const LogName& log, std::string_view text) {
                                                   printer_->print(log, text);
                                                 })
                                          .value_or(false);
  }

  Result<> submit() {
    const pb::Admission admission = TRY(client_.submit(request_, attachments_));
    run_ = admission.run();
    hooks_.admitted(admission);
    // Should the link drop, the next submission means this run, and no new version.
    request_.set_rejoin(run_.id());
    request_.set_on_change(pb::Submit::REFUSE);
    *request_.mutable_spec()->mutable_after() = run_.spec().after();
    *request_.mutable_spec()->mutable_pinned_inputs() = run_.spec().pinned_inputs();
    attachments_.erase("imported");
    if (admission.kind() == pb::Admission::ALREADY_ENDED && request_.unless_done() && !edits_ &&
        !logs_) {
      console_.say(fmt::format("{} has succeeded, and nothing has changed since", run_.id()));
      return trials_.update(run_, trials_at(client_)).map([](bool) {});
    }
    for (const std::string& warning : admission.warnings()) {
      console_.say("warning: " + warning);
    }
    const pb::Experiment& experiment = run_.spec().experiment();
    if (experiment.has_tune() && !edits_) {
      if (is_search(run_.spec()) && admission.kind() != pb::Admission::STARTED) {
        // Those that ended before this command began get no line.
        TRY(trials_.update(run_, trials_at(client_)));
      }
      edits_.emplace(run_.spec(), process_.registry());
    }
    if ((!experiment.has_tune() || run_.spec().has_best()) && !logs_ && !hooks_.quiet) {
      const LogFilter filter{.trial = JobId{.best = experiment.has_tune()},
                             .after_attempt = admission.earlier_attempts()};
      logs_.emplace(run_, filter);
      printer_.emplace(run_, filter);
    }
    const pb::TrainTotals& totals = run_.train().totals();
    evaluations_before_ = totals.evaluations();
    const std::string where = fmt::format("on the {} pool{}", experiment.pool().type(),
                                          describe_goals(experiment.tune()));
    if (hooks_.quiet) {
      return {};
    }
    if (admission.kind() == pb::Admission::STARTED) {
      console_.say(fmt::format("Starting {}: {} {}", run_.id(), describe_work(run_.spec()), where));
    } else if (admission.kind() == pb::Admission::ATTACHED) {
      console_.say(fmt::format("Following {}, which is already running {}", run_.id(), where));
    } else if (admission.kind() != pb::Admission::ALREADY_ENDED && experiment.has_job()) {
      console_.say(fmt::format("Resuming {} {}{}", run_.id(), where,
                               experiment.has_tune() ? ": " + trial_counts(run_) : ""));
    } else if (admission.kind() != pb::Admission::ALREADY_ENDED) {
      console_.say(fmt::format(
          "{} {} from {} {}", admission.kind() == pb::Admission::RESUMED ? "Resuming" : "Extending",
          run_.id(),
          run_.spec().experiment().has_actor() ? "its checkpoint"
                                               : fmt::format("generation {}", totals.generations()),
          where));
    }
    return {};
  }

  /// Waits for a standing coordinator to come back, unless a signal comes first.
  Result<std::optional<Signal>> rejoin() {
    if (embedded()) {
      return fail("the coordinator stopped unexpectedly; run the same command to resume");
    }
    console_.set_status("");
    console_.say("lost the coordinator; the run goes on when it is back");
    return keep_trying(
        process_.inbox(),
        [this] { return connect(client_, endpoint_).and_then([this] { return submit(); }); },
        [](const Error& error) {
          return error.fault != Fault::unreachable && error.fault != Fault::lost;
        });
  }

  int detach(Signal signal) {
    // While the coordinator is away, the trials are as they were last read.
    std::ignore = read_trials();
    print_run(console_, run_, trials_, "");
    console_.say(
        fmt::format("Detached; {} goes on at the coordinator. Run {} to follow it again, or "
                    "`troupe cancel {}` to stop it.",
                    run_.id(), hooks_.to_resume, shell_word(run_.spec().experiment().name())));
    return exit_status_for(signal);
  }

  /// Without `files`, each trial reads the source as it is when that trial starts. Those that are
  /// running stop too, since they may still import more.
  void stop_if_edited() {
    const Instant began = Clock::now();
    if (!edits_ || began < next_look_ || !is_active(run_) || signal_ || run_.job().has_best()) {
      return;
    }
    std::vector<std::string> edited = edits_->edited();
    // A large project or a slow file system is looked at less often.
    next_look_ =
        began + std::clamp<Duration>(20 * (Clock::now() - began), between_looks_for_edits, 5s);
    std::erase_if(edited, [this](const std::string& path) { return edits_->may_be_output(path); });
    if (!edited.empty()) {
      stopped_for_edits_ = true;
      stop(pb::Run::FAILED,
           fmt::format(
               "{}{} changed while {} was running. Undo the edit and run the same command "
               "again, or add --accept-changes to carry on with it, or --fresh to start over",
               edited.front(),
               edited.size() > 1 ? " and " + count_of(edited.size() - 1, "other file") : "",
               run_.id()));
    }
  }

  /// For those that came too late to stop the run, or that it may have made itself.
  void mention_edits() {
    if (!edits_ || (stopped_for_edits_ && run_.status() == pb::Run::FAILED)) {
      return;
    }
    if (const auto edited = edits_->edited(); !edited.empty()) {
      say(fmt::format(
          "warning: {} changed while {} was running, so its trials may have run different code",
          fmt::join(edited, ", "), run_.id()));
    }
  }

  Result<int> conclude() {
    bool cut_short = false;
    while (!signal_ && poll()) {
      signal_ = process_.signal();
      cut_short = signal_.has_value();
    }
    if (printer_) {
      printer_->finish();
    }
    TRY(read_trials());
    hooks_.on_trials(run_, trials_);
    if (!embedded()) {
      fetch_results(client_, console_, folder_, run_);
    }
    hooks_.on_progress(run_);
    mention_edits();
    const bool search = is_search(run_.spec());
    if (hooks_.quiet && search) {
      console_.say(trim(job_as_text(run_, trials_)));
    }
    const std::uint64_t evaluations = run_.train().totals().evaluations();
    print_run(console_, run_, trials_,
              hooks_.quiet ? ""
                           : run_as_text(run_, trials_,
                                         evaluations - std::min(evaluations, evaluations_before_)));
    if (search && !is_active(run_) && !hooks_.quiet &&
        trials_with(run_.job(), pb::Run::FAILED) > 0 &&
        std::ranges::any_of(trials_.searched(), [](const pb::Trial& one) {
          return has_value(one) || !one.stages().empty();
        })) {
      console_.say("To run the trials that failed again, add --retry-failed.");
    }
    if (run_.status() == pb::Run::SUCCEEDED || options_.for_script) {
      return cut_short && signal_ ? exit_status_for(*signal_) : 0;
    }
    if (!run_.error().empty()) {
      console_.say("error: " + run_.error());
    }
    if (run_.status() == pb::Run::FAILED &&
        (stopped_for_edits_ || (search && !run_.job().has_best()))) {
      return 1;
    }
    if (run_.spec().experiment().has_tune() && !search && run_.status() == pb::Run::FAILED) {
      console_.say(fmt::format("To rerun only those that failed, run {}.", hooks_.to_resume));
    } else if (run_.spec().has_launch() && !search
                   ? run_.job().context().has_checkpoint() || run_.job().context().mirrored()
                   : !options_.scoring &&
                         (run_.status() != pb::Run::FAILED || has_learnt(run_.train().totals()))) {
      console_.say(fmt::format("To resume, run {}.", hooks_.to_resume));
    }
    return run_.status() == pb::Run::INTERRUPTED
               ? exit_status_for(signal_.value_or(Signal{SIGTERM}))
               : 1;
  }

  Process& process_;
  Console& console_;
  CoordinatorClient& client_;
  EndpointOptions endpoint_;
  const RunOptions& options_;
  pb::Submit request_;
  Attachments attachments_;
  std::optional<Snapshot> snapshot_;
  FollowHooks hooks_;
  Path folder_;
  ProgressDisplay display_;
  SearchDisplay search_display_;
  pb::Run run_;
  Trials trials_;
  bool search_changed_ = false;
  std::uint64_t evaluations_before_ = 0;
  std::optional<Signal> signal_;
  std::optional<LogReader> logs_;
  std::optional<LogPrinter> printer_;
  bool held_back_ = false;
  bool cancelled_ = false;
  std::optional<EditWatch> edits_;
  Instant next_look_ = Clock::now();
  bool stopped_for_edits_ = false;
  std::string told_waiting_;
  Instant last_line_ = Clock::now();
};

}  // namespace

Path folder_for(const RunOptions& options, const pb::RunSpec& spec) {
  return options.folder.empty() ? Path("troupe-runs") / spec.experiment().name()
                                : Path(options.folder);
}

Result<int> follow_run(Process& process, CoordinatorClient& client, const EndpointOptions& endpoint,
                       const RunOptions& options, Submission submission, FollowHooks hooks) {
  return Follower(process, client, endpoint, options, std::move(submission), std::move(hooks))
      .run();
}

int show_settings(Process& process, const pb::RunSpec& spec, const std::string& machines) {
  Json settings = Json::object();
  std::string text;
  for (const auto& [key, value] : list_settings(spec.experiment(), process.registry())) {
    settings[key] = Json::parse(value);
    text += fmt::format("{}: {}\n", key, value);
  }
  Json json{
      {"name", spec.experiment().name()}, {"dimension", spec.dimension()}, {"settings", settings}};
  const bool wanted = process.console().owes_json() || traits_of(spec).tunes_layouts();
  if (const auto points = spec.experiment().has_tune() && wanted
                              ? list_candidates(spec, process.registry())
                              : std::nullopt) {
    Json& listed = json["tune"]["candidates"] = Json::array();
    for (const pb::Point& point : *points) {
      listed.push_back(params_as_json(point));
      text += process.console().owes_json() ? "" : fmt::format("# {}\n", params_as_text(point));
    }
  }
  if (!machines.empty()) {
    json["pool"]["submission"] = machines;
    text += "# The pool would submit:\n" + machines;
  }
  process.console().print_result(json, text + fmt::format("# valid: {}\n", describe_work(spec)));
  return 0;
}

}  // namespace troupe
