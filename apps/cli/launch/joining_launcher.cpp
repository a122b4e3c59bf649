#include "apps/cli/launch/joining_launcher.hpp"

#include <nlohmann/json.hpp>

#include <thread>

#include "actors/base/text.hpp"
#include "actors/net/sockets.hpp"
#include "apps/reports/archive.hpp"
#include "apps/reports/run_report.hpp"

namespace troupe {
namespace {

constexpr Duration redial_interval = 50ms;
/// The owner may have just written the key to a home that this host sees a little late.
constexpr Duration key_patience = 5s;

class JoiningLauncher {
public:
  JoiningLauncher(Process& process, CoordinatorClient& client, WorkerNode& node,
                  const LaunchPlan& plan, const LaunchEndpoint& rendezvous,
                  const pb::RunSpec& wanted, const Path& key_file)
      : process_(process),
        client_(client),
        node_(node),
        plan_(plan),
        rendezvous_(rendezvous),
        wanted_(wanted),
        key_file_(key_file) {}

  Result<int> run() {
    std::optional<Signal> signal = TRY(join_within(rendezvous_.join_timeout));
    while (!signal) {
      const Event event = process_.inbox().next().value_or(pb::Progress());
      if (const auto* notice = std::get_if<pb::Notice>(&event)) {
        process_.console().say("troupe: " + notice->text());
      } else if (const auto* ended = std::get_if<pb::RunEnded>(&event)) {
        return conclude(ended->run());
      } else if (std::holds_alternative<pb::Progress>(event)) {
        // The launcher at the endpoint may be gone as soon as the run has ended.
        std::ignore = trials_.update(run_, trials_at(client_));
      } else if (const auto* received = std::get_if<Signal>(&event)) {
        signal = *received;
      } else if (std::holds_alternative<Disconnected>(event)) {
        process_.console().say("troupe: lost the launcher at " + rendezvous_.endpoint.text());
        signal = TRY(join_within(rendezvous_.read_timeout));
      }
    }
    // The node stops its ranks as it leaves, and the job goes on without them if it can.
    plan_.own->signal = signal->number;
    run_.set_status(pb::Run::INTERRUPTED);
    print_result(run_);
    return exit_status_for(*signal);
  }

private:
  Result<std::optional<Signal>> join_within(double seconds) {
    const Instant start = Clock::now();
    bool told = false;
    for (;;) {
      const Result<> joined = join();
      if (joined) {
        return std::nullopt;
      }
      if (joined.error().fault != Fault::unreachable) {
        return Failure(joined.error());
      }
      if (Clock::now() - start > from_seconds(seconds)) {
        return fail("{}; gave up after {}", joined.error().message, format_seconds(seconds));
      }
      if (Clock::now() - start > 3s && !std::exchange(told, true)) {
        process_.console().say(
            fmt::format("troupe: waiting for the launcher at {}", rendezvous_.endpoint.text()));
      }
      const Duration pause = told ? 10 * redial_interval : redial_interval;
      if (const auto signal = process_.inbox().pause(pause)) {
        return signal;
      }
    }
  }

  Result<> join() {
    if (!path_exists(key_file_)) {
      if (const auto probe = connect_to(rendezvous_.endpoint, 1s); !probe) {
        return fail(Fault::unreachable, "cannot reach a launcher at {}: {}",
                    rendezvous_.endpoint.text(), probe.error().message);
      }
      for (const Instant start = Clock::now(); !path_exists(key_file_);) {
        if (Clock::now() - start > key_patience) {
          return without_the_key("there is no key in " + key_file_.string());
        }
        std::this_thread::sleep_for(redial_interval);
      }
    }
    if (const Result<> linked =
            client_.connect(rendezvous_.endpoint, TRY(ClusterKey::load(key_file_)));
        !linked) {
      return linked.error().fault == Fault::rejected ? without_the_key(linked.error().message)
                                                     : linked;
    }
    pb::Submit request;
    request.set_only_watch(true);
    run_ = TRY(client_.submit(request)).run();
    TRY(check_same_job(run_.spec()));
    return node_.join();
  }

  [[nodiscard]] Failure without_the_key(const std::string& what) const {
    return bad_input(
        "{}. All launchers need one key: copy {}:{} to this host, or give each the same "
        "--key-file on a disk that they share",
        what, rendezvous_.endpoint.host, key_file_.string());
  }

  [[nodiscard]] Result<> check_same_job(const pb::RunSpec& found) const {
    if (!found.launch().own_nodes()) {
      return bad_input("{} is a coordinator and no launcher; use --coordinator to run on it",
                       rendezvous_.endpoint.text());
    }
    const auto terms = [](const pb::RunSpec& spec) {
      const pb::Range& nodes = spec.experiment().job().nodes();
      return fmt::format("--rdzv-id {} --nnodes {}:{}", shell_word(spec.launch().run_id()),
                         nodes.min(), nodes.max());
    };
    return terms(found) == terms(wanted_)
               ? Result<>()
               : bad_input(
                     "the launcher at {} has {}, and this one {}; each job needs a port of "
                     "its own",
                     rendezvous_.endpoint.text(), terms(found), terms(wanted_));
  }

  void print_result(const pb::Run& run) {
    if (process_.console().owes_json() && !trials_.update(run, trials_at(client_))) {
      process_.console().say("warning: the endpoint has gone, so tune.trials may be out of date");
    }
    print_run(process_.console(), run, trials_, "");
  }

  int conclude(const pb::Run& run) {
    print_result(run);
    if (run.status() != pb::Run::SUCCEEDED) {
      process_.console().say(
          "error: " + (run.error().empty() ? "the job was stopped at its endpoint" : run.error()));
    }
    return run.status() == pb::Run::SUCCEEDED ? 0 : 1;
  }

  Process& process_;
  CoordinatorClient& client_;
  WorkerNode& node_;
  const LaunchPlan& plan_;
  const LaunchEndpoint& rendezvous_;
  const pb::RunSpec& wanted_;
  const Path& key_file_;
  pb::Run run_;
  Trials trials_;
};

}  // namespace

Result<int> join_launch(Process& process, CoordinatorClient& client, WorkerNode& node,
                        const LaunchPlan& plan, const LaunchEndpoint& rendezvous,
                        const pb::RunSpec& wanted, const Path& key_file) {
  return JoiningLauncher(process, client, node, plan, rendezvous, wanted, key_file).run();
}

}  // namespace troupe
