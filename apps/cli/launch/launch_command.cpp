#include <nlohmann/json.hpp>

#include "actors/base/machine.hpp"
#include "actors/base/text.hpp"
#include "actors/experiment/run_record.hpp"
#include "actors/net/sockets.hpp"
#include "apps/cli/commands.hpp"
#include "apps/cli/embedded_run.hpp"
#include "apps/cli/launch/joining_launcher.hpp"
#include "apps/cli/launch/paddle.hpp"
#include "apps/cli/run_follower.hpp"
#include "apps/reports/context_report.hpp"

namespace troupe {
namespace {

constexpr int most_at_once = 1000;

/// The listening socket, if this launcher owns the endpoint.
Result<Fd> claim_endpoint(const LaunchEndpoint& rendezvous) {
  const Address& endpoint = rendezvous.endpoint;
  const bool here = is_this_machine(endpoint.host);
  if (!rendezvous.is_host.value_or(here)) {
    return Fd();
  }
  // A host's own name may mean a loopback address to itself, and a real one to others.
  const bool as_given = here && (endpoint.is_loopback() || endpoint.is_numeric());
  constexpr auto advice = "choose another port, or give this launcher its own --node-rank";
  auto socket = listen_on(as_given ? endpoint : Address{"::", endpoint.port}, advice);
  if (!socket && !as_given) {
    socket = listen_on({"0.0.0.0", endpoint.port}, advice);
  }
  return socket || rendezvous.is_host ? std::move(socket) : Fd();
}

class Launch {
public:
  Launch(Process& process, const LaunchFlags& flags, LaunchPlan plan, Submission submission,
         std::optional<PaddleTuner> tuner)
      : process_(process),
        flags_(flags),
        plan_(std::move(plan)),
        submission_(std::move(submission)),
        tuner_(std::move(tuner)),
        name_(submission_.request.spec().experiment().name()) {
    options_.fresh = !flags.has("resume");
    options_.detach = flags.has("detach");
    submission_.request.set_on_change(options_.fresh ? pb::Submit::FRESH : pb::Submit::ACCEPT);
    submission_.request.set_wait_for_nodes(flags.has("wait-for-nodes"));
  }

  Result<int> on_a_cluster() {
    const EndpointOptions endpoint{flags_.get("coordinator"), flags_.get("key-file")};
    CoordinatorClient& client = *TRY(process_.start());
    if (!options_.detach) {
      client.yield_to_nodes();
    }
    TRY(connect(client, endpoint));
    const auto archive = coordinator_archive(client);
    std::string name = name_;
    for (int copy = 2; options_.fresh && archive->find(name).map(is_active).value_or(false);) {
      name = fmt::format("{}-{}", name_, copy++);
    }
    submission_.request.mutable_spec()->mutable_experiment()->set_name(name);
    mention_checkpoint(archive->find(name));
    return follow_run(process_, client, endpoint, options_, std::move(submission_),
                      {.reach = [] { return Result<>(); },
                       .on_trials = std::bind_front(&Launch::keep_history, this),
                       .to_resume = resume_hint});
  }

  Result<int> here() {
    const double lease = TRY(parse_lease(flags_.get("lease", "60s")));
    Fd socket = plan_.rendezvous ? TRY(claim_endpoint(*plan_.rendezvous)) : Fd();
    CoordinatorClient& client = *TRY(process_.start(
        plan_.signals, plan_.rendezvous ? plan_.rendezvous->link_timeout : std::nullopt));
    const Path key_file = flags_.get("key-file", default_launch_key());
    if (plan_.rendezvous && !socket) {
      return join_launch(process_, client, *TRY(become_node(default_node_folder("launch"))), plan_,
                         *plan_.rendezvous, submission_.request.spec(), key_file);
    }
    plan_.node.mutable_launch()->set_node_rank(0);
    const Path folder = TRY(take_a_folder(lease));
    options_.folder = folder;
    submission_.request.mutable_spec()->mutable_experiment()->set_name(name_);
    submission_.request.set_versions_taken(last_version_nearby(folder, submission_.request.spec()));
    mention_checkpoint(folder_archive({folder}, process_.registry())->find(name_));
    TRY(serve_embedded_run(process_, {flags_.get("http")}, client, folder));
    WorkerNode& node = *TRY(become_node(folder / "node"));
    if (socket) {
      TRY(make_folders(std::filesystem::absolute(key_file).parent_path()));
      TRY(process_.coordinator().listen(std::move(socket),
                                        TRY(ClusterKey::load_or_create(key_file))));
    }
    // Only an embedded node may join before the coordinator is open.
    const auto join_if = [&node](bool now) {
      return [&node, now] { return now ? node.join() : Result<>(); };
    };
    return follow_run(process_, client, {}, options_, std::move(submission_),
                      {.reach = join_if(!plan_.rendezvous),
                       .opened = join_if(plan_.rendezvous.has_value()),
                       .on_signal = [this](Signal signal) { plan_.own->signal = signal.number; },
                       .on_trials = std::bind_front(&Launch::keep_history, this),
                       .quiet = true,
                       .to_resume = resume_hint});
  }

private:
  static constexpr const char* resume_hint = "the same command with --resume";

  Result<WorkerNode*> become_node(const Path& folder) {
    pb::NodeInfo info = bare_node();
    info.set_cpus(std::max<double>(info.cpus(), 2));
    info.set_local(!plan_.rendezvous);
    info.set_embedded(!plan_.rendezvous);
    *info.mutable_launch() = plan_.node.launch();
    WorkerNode* node = TRY(process_.become_node(info, folder, 0, plan_.own));
    node->set_address(flags_.get("local-addr"));
    return node;
  }

  /// Launches of one script may run side by side, and in a folder that cannot be written. One that
  /// finds its folder in use takes the name NAME-2 with the folder, so that their ids differ.
  Result<Path> take_a_folder(double lease) {
    Path first = flags_.get("dir", Path("troupe-runs") / name_);
    if (!flags_.has("dir") && !make_folders(first)) {
      first = default_node_folder("runs") / name_;
    }
    const std::string name = name_;
    for (int copy = 1;; ++copy) {
      const std::string suffix = copy == 1 ? "" : fmt::format("-{}", copy);
      Path folder = first.string() + suffix;
      name_ = name + suffix;
      const Result<> taken = process_.become_coordinator(folder, lease);
      if (taken || taken.error().fault != Fault::bad_input || flags_.has("dir") ||
          !options_.fresh || copy >= most_at_once) {
        return taken.map([&] { return folder; });
      }
    }
  }

  void keep_history(const pb::Run& run, const Trials& trials) {
    if (const Result<> written =
            tuner_ ? tuner_->write_history(run, trials.searched()) : Result<>();
        !written) {
      process_.console().say("warning: " + written.error().message);
    }
  }

  void mention_checkpoint(const Result<pb::Run>& earlier) {
    if (!options_.fresh || !earlier || earlier->status() == pb::Run::SUCCEEDED) {
      return;
    }
    const pb::JobContext& context = earlier->job().context();
    if (context.has_checkpoint() || context.mirrored()) {
      process_.console().say(fmt::format(
          "troupe: this is a new run. {} stopped with {}; --resume would have gone on from there",
          earlier->id(),
          context.has_checkpoint()
              ? fmt::format("a checkpoint of step {}, in {}", context.checkpoint().step(),
                            checkpoint_of(*earlier))
              : "a copy of its checkpoint folder"));
    }
  }

  Process& process_;
  const LaunchFlags& flags_;
  LaunchPlan plan_;
  Submission submission_;
  std::optional<PaddleTuner> tuner_;
  std::string name_;
  RunOptions options_;
};

}  // namespace

Result<int> launch(Process& process, const LaunchFlags& flags) {
  if (flags.has("help")) {
    process.console().print_result({{"text", launch_help()}}, launch_help());
    return 0;
  }
  LaunchPlan plan = TRY(plan_launch(flags));
  const bool standing = flags.has("coordinator");
  std::optional<PaddleTuner> tuner;
  if (flags.has("auto-tuner-json")) {
    plan.experiment.children.push_back(
        tuner.emplace(TRY(PaddleTuner::read(flags.get("auto-tuner-json")))).tune());
  }
  Result<Submission> read = read_submission(
      {.file = flags.script.front() + (flags.has("module") ? ".py" : ""),
       .overrides = flags.has("set") ? flags.values.at("set") : std::vector<std::string>(),
       .standing = standing,
       .content = plan.experiment,
       .notes_inputs = !flags.has("dry-run")},
      process.registry());
  if (!read) {
    return Failure(tuner ? tuner->in_own_terms(read.error()) : read.error());
  }
  Submission& submission = *read;
  *submission.request.mutable_spec()->mutable_launch() = plan.launch;
  std::ranges::copy(plan.warnings, std::back_inserter(submission.warnings));
  if (tuner) {
    TRY(tuner->add_history(*submission.request.mutable_spec(), !flags.has("dry-run")));
    std::ranges::copy(tuner->warnings(), std::back_inserter(submission.warnings));
  }
  for (const std::string& warning : submission.warnings) {
    process.console().say("warning: " + warning);
  }
  if (flags.has("dry-run")) {
    return show_settings(process, submission.request.spec());
  }
  Launch one(process, flags, std::move(plan), std::move(submission), std::move(tuner));
  return standing ? one.on_a_cluster() : one.here();
}

}  // namespace troupe
