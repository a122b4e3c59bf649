// `troupe trial`: what each trial of a search around `train` runs. It is a trainer and its workers,
// and tells its node of its results as a script does with `troupe.report`.

#include <nlohmann/json.hpp>

#include "actors/base/machine.hpp"
#include "actors/experiment/run_record.hpp"
#include "actors/experiment/submission/submission.hpp"
#include "actors/experiment/sweep.hpp"
#include "actors/net/sockets.hpp"
#include "actors/process/python/channel.hpp"
#include "actors/service/hosting.hpp"
#include "actors/service/trial_host.hpp"
#include "actors/store/store.hpp"
#include "apps/cli/commands.hpp"

namespace troupe {
namespace {

/// As apps/python/troupe/_node.py sends it.
nlohmann::json report_of(const pb::TrainResult& result) {
  const pb::TrainTotals& totals = result.totals();
  nlohmann::json report{{"step", totals.generations()}, {"sent", 0}};
  const auto add = [&](const std::string& name, bool known, double value) {
    if (known) {
      report["metrics"][name] = fmt::format("{}", value);
    }
  };
  add("generations", true, static_cast<double>(totals.generations()));
  add("steps", totals.steps() > 0, static_cast<double>(totals.steps()));
  for (const pb::Figure& figure : totals.figures()) {
    add(figure.name(), true, figure.value());
  }
  for (const pb::Figure& figure : totals.validation().figures()) {
    add("validation_" + figure.name(), true, figure.value());
  }
  add("reward", totals.has_reward(), totals.reward());
  add("validation", totals.validation().has_reward(), totals.validation().reward());
  add("best", totals.best().has_reward(), totals.best().reward());
  for (const pb::Figure& figure : result.report()) {
    add(figure.name(), true, figure.value());
  }
  return report;
}

/// Starts the training that is stored in `folder`, or else a new one.
Result<HostedService> start_training(Process& process, Submission submission, const Path& folder) {
  Runtime& runtime = process.runtime();
  const Store store =
      spawn_store(runtime.services(), TRY(open_disk_store(folder, process.registry())));
  pb::OpenRun request;
  (*request.mutable_submit() = submission.request).set_on_change(pb::Submit::ACCEPT);
  // A trial with a budget trains on, perhaps with other values.
  request.mutable_submit()->set_continues(true);
  request.mutable_start()->ParseFromString(submission.attachments["start"]);
  pb::ProcessSetup main;
  const pb::Run& run = *main.mutable_run() =
      TRY(runtime.call<pb::OpenedRun>(store, store_policy, std::move(request))).admission().run();
  main.mutable_id()->set_run(run.id());
  main.set_folder(run.spec().folder());
  HostedService hosted = TRY(host_service(runtime, main));

  for (const pb::FileDigest& file : run.spec().plugins()) {
    pb::Plugin& plugin = *main.add_plugins();
    plugin.set_name(file.path());
    plugin.set_library(std::move(submission.attachments[file.sha256()]));
  }
  const pb::NodeInfo node = is_scarce(run.spec().experiment().pool().resources())
                                ? TRY(describe_this_node({}))
                                : bare_node();
  const auto service = caf::actor_cast<caf::actor>(hosted.service);
  const Client watcher = spawn_client(runtime.services(), service, [&process](Event event) {
    process.inbox().push(std::move(event));
  });
  caf::anon_send(hosted.service, pb::Connect(),
                 caf::actor_cast<caf::actor>(
                     spawn_trial_host(runtime.services(), main, node, store, watcher)));
  process.before_exit([service] { caf::anon_send_exit(service, caf::exit_reason::user_shutdown); });
  return hosted;
}

}  // namespace

Result<int> run_trial(Process& process, const RunOptions& options) {
  const std::optional<std::string> text = environment_variable(trial_variable);
  if (!text) {
    return bad_input("this command is for Troupe's own use");
  }
  Submission submission = TRY(read_submission({.file = "train",
                                               .overrides = options.overrides,
                                               .content = TRY(yaml::parse(*text, "the trial"))},
                                              process.registry()));
  const PythonChannel node(
      TRY(connect_locally(environment_variable("TROUPE_CHANNEL").value_or(""))));
  TRY(process.start());
  const HostedService hosted = TRY(start_training(process, std::move(submission), options.folder));
  pb::Run run;
  nlohmann::json reported;
  std::optional<Signal> signal;
  while (is_active(run)) {
    const Event event = process.inbox().next().value_or(Disconnected());
    if (const auto* progress = std::get_if<pb::Progress>(&event)) {
      apply_progress(*progress, run);
    } else if (const auto* notice = std::get_if<pb::Notice>(&event)) {
      notice->text().empty() ? void() : process.console().say(notice->text());
    } else if (const auto* ended = std::get_if<pb::RunEnded>(&event)) {
      run = ended->run();
    } else if (const auto* received = std::get_if<Signal>(&event)) {
      signal = *received;
      pb::ServiceOrder order;
      order.mutable_stop()->set_status(pb::Run::INTERRUPTED);
      caf::anon_send(hosted.service, order);
    } else {
      return fail("the trainer stopped unexpectedly");
    }
    if (has_learnt(run.train().totals()) &&
        std::exchange(reported, report_of(run.train())) != reported) {
      node.send(reported);
    }
  }
  if (run.status() == pb::Run::FAILED) {
    return fail("{}", run.error());
  }
  return signal && run.status() != pb::Run::SUCCEEDED ? exit_status_for(*signal) : 0;
}

}  // namespace troupe
