#include "actors/coordinator/coordinator.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <optional>

#include "actors/base/text.hpp"

#include "actors/coordinator/supervisor.hpp"
#include "actors/runtime/spawner.hpp"
#include "actors/runtime/transfer.hpp"
#include "actors/scheduler/scheduler.hpp"
#include "actors/store/admission.hpp"
#include "actors/store/store.hpp"

#include "actors/worker/agent.hpp"

namespace troupe {
namespace {

class CoordinatorActor final : public Actor<Coordinator> {
public:
  CoordinatorActor(caf::actor_config& config, Services& node, std::shared_ptr<RunStore> runs,
                   std::shared_ptr<Launcher> launcher)
      : Actor(config, node),
        store_(spawn_store(node, std::move(runs))),
        scheduler_(spawn_scheduler(node)),
        spawner_(spawn_spawner(node)),
        agent_(spawn_agent(node, std::move(launcher))) {}

  const char* name() const override { return "coordinator"; }

private:
  /// A run from its submission until its end is stored.
  struct ActiveRun {
    pb::Run record;
    /// Null while the run is being opened.
    Supervisor supervisor;
    std::vector<Watcher> watchers;
    std::optional<pb::StopRun> stop;
    std::vector<Answer<pb::RunEnded>> awaiting_end;
    /// Submissions of the same name that came while it was being opened or stopped.
    std::vector<std::function<void()>> deferred;
  };

  Behavior make_behavior() override {
    return {
        [this](pb::Submit& request, const Client& client) -> Later<pb::Admission> {
          submit(request, client, answer_later<pb::Admission>());
          return {};
        },
        [this](const pb::StopRun& request) -> Later<pb::RunEnded> {
          stop_by_name(request, answer_later<pb::RunEnded>());
          return {};
        },
        [this](const pb::ProcessReady& ready, const Spawner& spawner) -> Later<pb::Done> {
          if (const ActiveRun* run = find(ready.ticket().run());
              run != nullptr && run->supervisor) {
            return delegate(run->supervisor, ready, spawner);
          }
          answer_later<pb::Done>()(fail(Fault::rejected, "this worker's run has ended"));
          return {};
        },
        [this](const pb::Shutdown&) -> Later<pb::Done> {
          shut_down(answer_later<pb::Done>());
          return {};
        },
        [this](const pb::Join& join, const Agent& agent) {
          return delegate(scheduler_, join, agent);
        },
        [this](const pb::Leave& leave, const Agent& agent) {
          return delegate(scheduler_, leave, agent);
        },
        [this](const pb::ListNodes& list) { return delegate(scheduler_, list); },
        [this](const pb::Fetch& fetch) { return delegate(store_, fetch); },
        [this](const pb::Progress& progress) { relay(progress.run(), progress); },
        [this](const pb::Notice& notice) {
          spdlog::info("{}: {}", notice.run(), notice.text());
          relay(notice.run(), notice);
        },
        [this](const pb::RunEnded& ended) { announce_end(ended); },
        [this](const pb::Listening& listening) {
          join_command_.assign(listening.join_command().begin(), listening.join_command().end());
        },
    };
  }

  void release() override {
    const auto end = [this](const auto& actor) {
      send_exit(actor, caf::exit_reason::user_shutdown);
    };
    for (const auto& [series, run] : std::exchange(runs_, {})) {
      end(run.supervisor);
    }
    end(store_);
    end(scheduler_);
    end(spawner_);
    end(agent_);
    shutdown_.clear();
  }

  // ---- Starting runs

  void submit(const pb::Submit& request, const Client& client,
              const Answer<pb::Admission>& answer) {
    if (!shutdown_.empty()) {
      answer(fail(Fault::unreachable, "the coordinator is shutting down"));
      return;
    }
    const std::string series = series_of(request.spec());
    const auto [entry, fresh] = runs_.try_emplace(series);
    if (!fresh) {
      if (entry->second.supervisor && !entry->second.stop) {
        answer(follow(entry->second, request, client));
      } else {
        entry->second.deferred.emplace_back([=, this] { submit(request, client, answer); });
      }
      return;
    }
    auto setup = std::make_shared<SupervisorSetup>();
    setup->request = request;
    fetch_and_open(setup, client, [=, this](Result<pb::OpenedRun> opened) {
      answer(opened.map(
          [&](pb::OpenedRun& stored) { return start(setup, std::move(stored), client); }));
      if (!runs_.at(series).supervisor) {
        forget(series, fail("{} is not running", series));
      }
    });
  }

  /// Fetches all that the run needs from its client, so that the client may then go, and opens it.
  void fetch_and_open(const std::shared_ptr<SupervisorSetup>& setup, const Client& client,
                      const Answer<pb::OpenedRun>& then) {
    const pb::RunSpec& spec = setup->request.spec();
    const auto missing = std::ranges::find_if(spec.plugins(), [&](const pb::FileDigest& plugin) {
      return !setup->libraries.contains(plugin.sha256());
    });
    const bool last = missing == spec.plugins().end();
    if (last && !spec.experiment().train().has_initial() && spec.corpus_sha256().empty()) {
      open(setup->request, "", then);
      return;
    }
    const std::string blob = last ? "start" : missing->sha256();
    download(*this, client, blob, [=, this](Result<std::string> bytes) {
      if (!bytes) {
        then(Failure(bytes.error()));
      } else if (last) {
        open(setup->request, *bytes, then);
      } else {
        setup->libraries.emplace(blob, std::move(*bytes));
        fetch_and_open(setup, client, then);
      }
    });
  }

  void open(const pb::Submit& request, const std::string& start, Answer<pb::OpenedRun> then) {
    pb::OpenRun message;
    *message.mutable_submit() = request;
    if (!message.mutable_start()->ParseFromString(start)) {
      then(fail("what the run starts from arrived damaged"));
      return;
    }
    ask<pb::OpenedRun>(store_, store_patience, std::move(then), std::move(message));
  }

  Result<pb::Admission> follow(ActiveRun& run, const pb::Submit& request, const Client& client) {
    const auto changes = list_changes(run.record.spec(), request.spec(), services().registry);
    if (request.on_change() == pb::Submit::FRESH || !changes.empty() ||
        raises_budget(run.record.spec(), request.spec())) {
      return bad_input(
          "{} is running, and cannot be changed or restarted meanwhile; stop it with "
          "`troupe cancel {}`, or choose another name",
          run.record.id(), shell_word(run.record.spec().experiment().name()));
    }
    add_watcher(run, client);
    pb::Admission admission;
    admission.set_kind(pb::Admission::ATTACHED);
    *admission.mutable_run() = run.record;
    return admission;
  }

  pb::Admission start(const std::shared_ptr<SupervisorSetup>& setup, pb::OpenedRun opened,
                      const Client& client) {
    pb::Admission admission = opened.admission();
    if (admission.kind() == pb::Admission::ALREADY_ENDED) {
      return admission;
    }
    ActiveRun& run = runs_.at(series_of(admission.run().spec()));
    run.record = admission.run();
    spdlog::info("{} started on the {} pool", run.record.id(),
                 run.record.spec().experiment().pool().type());
    add_watcher(run, client);

    setup->opened = std::move(opened);
    setup->join_command = join_command_;
    setup->watcher = handle();
    setup->store = store_;
    setup->scheduler = scheduler_;
    setup->agent = agent_;
    setup->spawner = spawner_;
    run.supervisor = spawn_supervisor(services(), setup);
    watch(run.supervisor, [this, record = run.record](const Error& error) {
      pb::RunEnded ended;
      pb::Run& failed = *ended.mutable_run() = record;
      failed.set_status(pb::Run::FAILED);
      failed.set_error(error.message);
      announce_end(ended);
    });
    if (run.stop) {
      send(run.supervisor, *run.stop);
    }
    for (const auto& submission : std::exchange(run.deferred, {})) {
      submission();
    }
    return admission;
  }

  // ---- Watching them

  ActiveRun* find(const std::string& id) {
    const auto found = runs_.find(series_of(id));
    return found != runs_.end() && found->second.record.id() == id ? &found->second : nullptr;
  }

  void add_watcher(ActiveRun& run, const Watcher& watcher) {
    run.watchers.push_back(watcher);
    watch(watcher, [this, watcher, id = run.record.id()](const Error&) {
      if (ActiveRun* watched = find(id)) {
        std::erase(watched->watchers, watcher);
      }
    });
  }

  template <class Message>
  void relay(const std::string& id, const Message& message) {
    if (const ActiveRun* run = find(id)) {
      for (const Watcher& watcher : run->watchers) {
        send(watcher, message);
      }
    }
  }

  // ---- Ending them

  void stop_by_name(const pb::StopRun& request, const Answer<pb::RunEnded>& answer) {
    const std::string series = series_of(request.run());
    for (const std::string& owner : {request.user() + "/", std::string()}) {
      const auto found = runs_.find(owner + series);
      if (found != runs_.end() &&
          (series == request.run() || found->second.record.id() == owner + request.run())) {
        found->second.awaiting_end.push_back(answer);
        stop(found->second, request.status());
        return;
      }
    }
    std::vector<std::string> running;
    running.reserve(runs_.size());
    for (const auto& [other, run] : runs_) {
      running.push_back(other);
    }
    answer(bad_input(
        "{} is not running; {}", quote(request.run()),
        running.empty() ? "nothing is" : fmt::format("these are: {}", fmt::join(running, ", "))));
  }

  void stop(ActiveRun& run, pb::Run::Status status) {
    run.stop.emplace().set_status(status);
    if (run.supervisor) {
      send(run.supervisor, *run.stop);
    }
  }

  void shut_down(Answer<pb::Done> answer) {
    shutdown_.push_back(std::move(answer));
    for (auto& [series, run] : runs_) {
      stop(run, pb::Run::INTERRUPTED);
    }
    finish_shutdown_if_idle();
  }

  void finish_shutdown_if_idle() {
    if (runs_.empty() && !shutdown_.empty()) {
      for (const auto& answer : shutdown_) {
        answer(pb::Done());
      }
      quit();
    }
  }

  void announce_end(const pb::RunEnded& ended) {
    const pb::Run& record = ended.run();
    if (const ActiveRun* run = find(record.id());
        run == nullptr || run->record.attempt() != record.attempt()) {
      return;
    }
    spdlog::info("{} {}{}{}", record.id(), lower_case(pb::Run::Status_Name(record.status())),
                 record.error().empty() ? "" : ": ", record.error());
    relay(record.id(), ended);
    forget(series_of(record.spec()), ended);
  }

  void forget(const std::string& series, const Result<pb::RunEnded>& outcome) {
    const auto entry = runs_.extract(series);
    for (const auto& answer : entry.mapped().awaiting_end) {
      answer(outcome);
    }
    for (const auto& submission : entry.mapped().deferred) {
      submission();
    }
    finish_shutdown_if_idle();
  }

  Store store_;
  Scheduler scheduler_;
  Spawner spawner_;
  Agent agent_;
  std::vector<std::string> join_command_;
  /// By series, since only one version of a name runs at a time.
  std::map<std::string, ActiveRun> runs_;
  /// Whoever has asked for a shutdown, and waits for it.
  std::vector<Answer<pb::Done>> shutdown_;
};

}  // namespace

Coordinator spawn_coordinator(Services& services, std::shared_ptr<RunStore> runs,
                              std::shared_ptr<Launcher> launcher) {
  return services.system.spawn<CoordinatorActor>(services, std::move(runs), std::move(launcher));
}

}  // namespace troupe
