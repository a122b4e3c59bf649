#include <nlohmann/json.hpp>

#include <csignal>

#include "actors/base/hash.hpp"
#include "actors/base/policy_file.hpp"
#include "actors/base/settings.hpp"
#include "actors/base/text.hpp"
#include "actors/coordinator/submission.hpp"
#include "apps/node/commands.hpp"
#include "apps/node/progress_display.hpp"
#include "apps/node/run_report.hpp"

namespace troupe {
namespace {

std::string describe_work(const pb::RunSpec& spec) {
  return spec.experiment().has_actor() ? "the driver " + quote(spec.experiment().actor().type())
                                       : count_of(spec.dimension(), "parameter");
}

int show_settings(Process& process, const pb::RunSpec& spec) {
  Json settings = Json::object();
  std::string text;
  for (const auto& [key, value] : list_settings(spec.experiment(), process.registry())) {
    settings[key] = Json::parse(value);
    text += fmt::format("{}: {}\n", key, value);
  }
  process.console().print_result(
      {{"name", spec.experiment().name()}, {"dimension", spec.dimension()}, {"settings", settings}},
      text + fmt::format("# valid: {}\n", describe_work(spec)));
  return 0;
}

/// Submits one experiment and follows it to its end.
class RunCommand {
public:
  RunCommand(Process& process, Host& host, EndpointOptions endpoint, const RunOptions& options,
             Submission submission)
      : process_(process),
        console_(process.console()),
        host_(host),
        endpoint_(std::move(endpoint)),
        options_(options),
        request_(std::move(submission.request)),
        blobs_(std::make_shared<Blobs>(std::move(submission.blobs))),
        needs_port_(submission.uses_other_nodes),
        folder_(options.folder.empty() ? Path("troupe-runs") / request_.spec().experiment().name()
                                       : Path(options.folder)),
        display_(console_, request_.spec().experiment().train()) {}

  Result<int> run() {
    TRY(embedded() ? embed_coordinator() : connect(host_, endpoint_));
    TRY(submit());
    while (run_.status() == pb::Run::RUNNING) {
      Event event = process_.inbox().next();
      if (const auto* progress = std::get_if<pb::Progress>(&event)) {
        *run_.mutable_train()->mutable_totals() = progress->totals();
        if (!options_.scoring) {
          display_.show(*progress, Clock::now());
        }
      } else if (const auto* notice = std::get_if<pb::Notice>(&event)) {
        console_.say(notice->text());
      } else if (const auto* ended = std::get_if<pb::RunEnded>(&event)) {
        // Nobody here interrupted it, so its coordinator is restarting: wait for the link to drop.
        if (embedded() || ended->run().status() != pb::Run::INTERRUPTED) {
          run_ = ended->run();
        }
      } else {
        const auto* signal = std::get_if<Signal>(&event);
        signal_ = signal != nullptr ? *signal : TRY(rejoin());
        if (signal_ && !embedded()) {
          return detach(*signal_);
        }
        host_.shut_down_coordinator();
      }
    }
    return conclude();
  }

private:
  [[nodiscard]] bool embedded() const { return endpoint_.coordinator.empty(); }

  Result<> embed_coordinator() {
    TRY(host_.become_coordinator(folder_));
    if (needs_port_) {
      const auto opened =
          open_port(host_, CoordinatorKind::embedded, options_.listen, folder_, endpoint_.key_file);
      if (!opened) {
        return fail(opened.error().fault,
                    "{}. To use a standing coordinator, add --coordinator HOST:PORT",
                    opened.error().message);
      }
      console_.say(fmt::format("Listening on {}. Join a worker with:\n  {}", opened->address.text(),
                               join_command(*opened)));
    }
    return {};
  }

  Result<> submit() {
    const pb::Admission admission = TRY(host_.submit(request_, blobs_));
    run_ = admission.run();
    // Should the link drop, the next submission means this run, and no new version.
    request_.set_rejoin(run_.id());
    request_.set_on_change(pb::Submit::REFUSE);
    for (const std::string& warning : admission.warnings()) {
      console_.say("warning: " + warning);
    }
    const pb::TrainTotals& totals = run_.train().totals();
    evaluations_before_ = totals.evaluations();
    const std::string where = fmt::format("on the {} pool", run_.spec().experiment().pool().type());
    if (admission.kind() == pb::Admission::STARTED) {
      console_.say(fmt::format("Starting {}: {} {}", run_.id(), describe_work(run_.spec()), where));
    } else if (admission.kind() == pb::Admission::ATTACHED) {
      console_.say(fmt::format("Following {}, which is already running {}", run_.id(), where));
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
    console_.say("lost the coordinator; the run resumes when it is back");
    return keep_trying(
        process_.inbox(),
        [this] { return connect(host_, endpoint_).and_then([this] { return submit(); }); },
        [](const Error& error) { return error.fault != Fault::unreachable; });
  }

  int detach(Signal signal) {
    console_.print_result(run_as_json(run_), "");
    console_.say(
        fmt::format("Detached; {} goes on at the coordinator. Run {} to follow it again, or "
                    "`troupe cancel {}` to stop it.",
                    run_.id(), same_command(), shell_word(run_.spec().experiment().name())));
    return exit_status_for(signal);
  }

  /// A standing coordinator's folder may be on another machine.
  void bring_here(std::string& file, const std::string& sha, const std::string& blob) {
    if (file.empty() || sha256_of_file(file).map(to_hex).value_or("") == sha) {
      return;
    }
    // Not where an embedded run of this name would keep its own.
    const Path copy = std::filesystem::absolute(folder_ / "fetched" / Path(run_.id()).filename() /
                                                Path(file).filename());
    const auto brought =
        host_.fetch_parameters(blob).and_then([&](const auto& content) -> Result<> {
          if (to_hex(sha256({content})) != sha) {
            return fail("the file has changed since the run ended");
          }
          TRY(make_folders(copy.parent_path()));
          return replace_file(copy, {content});
        });
    if (brought) {
      file = copy.string();
    } else {
      console_.say(fmt::format("warning: {} is on the coordinator's machine only: {}", file,
                               brought.error().message));
    }
  }

  int conclude() {
    if (pb::TrainResult& train = *run_.mutable_train(); !embedded()) {
      bring_here(*train.mutable_parameters_file(), train.parameters_sha256(), run_.id());
      bring_here(*train.mutable_best_file(), train.best_sha256(),
                 run_.id() + std::string(best_blob_suffix));
    }
    const std::uint64_t evaluations = run_.train().totals().evaluations();
    console_.print_result(
        run_as_json(run_),
        run_as_text(run_, evaluations - std::min(evaluations, evaluations_before_)));
    if (run_.status() == pb::Run::SUCCEEDED) {
      return 0;
    }
    if (!run_.error().empty()) {
      console_.say("error: " + run_.error());
    }
    if (!options_.scoring &&
        (run_.status() != pb::Run::FAILED || run_.train().totals().has_reward())) {
      console_.say(fmt::format("To resume, run {}.", same_command()));
    }
    return run_.status() == pb::Run::INTERRUPTED
               ? exit_status_for(signal_.value_or(Signal{SIGTERM}))
               : 1;
  }

  [[nodiscard]] std::string same_command() const {
    return options_.fresh ? "the same command without --fresh" : "the same command again";
  }

  Process& process_;
  Console& console_;
  Host& host_;
  EndpointOptions endpoint_;
  const RunOptions& options_;
  pb::Submit request_;
  std::shared_ptr<const Blobs> blobs_;
  bool needs_port_;
  Path folder_;
  ProgressDisplay display_;
  pb::Run run_;
  std::uint64_t evaluations_before_ = 0;
  std::optional<Signal> signal_;
};

}  // namespace

Result<int> run_experiment(Process& process, const EndpointOptions& endpoint,
                           const RunOptions& options) {
  const bool standing = !endpoint.coordinator.empty();
  Submission submission = TRY(read_submission(
      {options.file, options.overrides, standing, options.scoring}, process.registry()));
  for (const std::string& warning : submission.warnings) {
    process.console().say("warning: " + warning);
  }
  if (!options.listen.empty()) {
    TRY(Address::parse(options.listen));
    if (standing || !submission.uses_other_nodes) {
      return bad_input(
          "--listen is for a run that embeds its coordinator and whose pool uses other nodes");
    }
  }
  if (options.dry_run) {
    return show_settings(process, submission.request.spec());
  }
  if (options.fresh || options.accept_changes) {
    submission.request.set_on_change(options.fresh ? pb::Submit::FRESH : pb::Submit::ACCEPT);
  }
  Host& host = *TRY(process.start_host());
  return RunCommand(process, host, endpoint, options, std::move(submission)).run();
}

}  // namespace troupe
