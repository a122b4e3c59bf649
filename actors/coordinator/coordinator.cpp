#include "actors/coordinator/coordinator.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <optional>

#include "actors/base/text.hpp"
#include "actors/pool/pool.hpp"
#include "actors/runtime/spawner.hpp"
#include "actors/runtime/transfer.hpp"
#include "actors/scheduler/scheduler.hpp"
#include "actors/store/admission.hpp"
#include "actors/store/store.hpp"
#include "actors/trainer/trainer.hpp"
#include "actors/worker/agent.hpp"
#include "actors/worker/worker.hpp"

namespace troupe {
namespace {

constexpr Patience store_patience{.deadline = 30min, .tries = 1};
constexpr Patience pool_patience{.deadline = 10s, .tries = 1};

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
    /// Null while the run is being opened, and again while it is being closed.
    Trainer trainer;
    Pool pool;
    std::vector<Watcher> watchers;
    std::optional<pb::StopRun> stop;
    std::vector<Answer<pb::RunEnded>> awaiting_end;
    /// Submissions of the same name that came while it had no trainer.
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
          if (const ActiveRun* run = find(ready.ticket().run()); run != nullptr && run->pool) {
            return delegate(run->pool, ready, spawner);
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
        [this](const pb::RunEnded& ended) { close(ended.run()); },
    };
  }

  void release() override {
    const auto end = [this](const auto& actor) {
      send_exit(actor, caf::exit_reason::user_shutdown);
    };
    for (const auto& [series, run] : std::exchange(runs_, {})) {
      end(run.trainer);
      end(run.pool);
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
      if (entry->second.trainer) {
        answer(follow(entry->second, request, client));
      } else {
        entry->second.deferred.emplace_back([=, this] { submit(request, client, answer); });
      }
      return;
    }
    const auto opened = [=, this](Result<pb::OpenedRun> run) {
      answer(run.and_then([&](pb::OpenedRun& stored) { return start(stored, request, client); }));
      if (!runs_.at(series).trainer) {
        forget(series, fail("{} is not running", series));
      }
    };
    if (request.spec().experiment().train().has_initial()) {
      download(*this, client, "initial", [=, this](Result<std::string> initial) {
        if (initial) {
          open(request, std::move(*initial), opened);
        } else {
          opened(Failure(initial.error()));
        }
      });
    } else {
      open(request, "", opened);
    }
  }

  void open(const pb::Submit& request, std::string initial, Answer<pb::OpenedRun> then) {
    pb::OpenRun message;
    *message.mutable_submit() = request;
    message.set_initial(std::move(initial));
    ask<pb::OpenedRun>(store_, store_patience, std::move(then), std::move(message));
  }

  Result<pb::Admission> follow(ActiveRun& run, const pb::Submit& request, const Client& client) {
    const auto changes = list_changes(run.record.spec(), request.spec(), services().registry);
    if (request.on_change() == pb::Submit::FRESH || !changes.empty() ||
        request.spec().experiment().train().generations() !=
            run.record.spec().experiment().train().generations()) {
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

  Result<pb::Admission> start(pb::OpenedRun& opened, const pb::Submit& request,
                              const Client& client) {
    if (opened.admission().kind() == pb::Admission::ALREADY_ENDED) {
      return opened.admission();
    }
    const pb::Run& record = opened.admission().run();
    PoolSetup pool = TRY(plan_pool(record, request));
    spdlog::info("{} started on the {} pool", record.id(), pool.settings.type());

    ActiveRun& run = runs_.at(series_of(record.spec()));
    run.record = record;
    add_watcher(run, client);
    run.trainer = spawn_trainer(
        services(), {record, std::move(*opened.mutable_checkpoint()), store_, handle()});
    pool.user = run.trainer;
    run.pool = spawn_pool(services(), std::move(pool));
    const auto on_crash = [this, record](const Error& error) {
      pb::Run failed = record;
      failed.set_status(pb::Run::FAILED);
      failed.set_error(error.message);
      close(failed);
    };
    watch(run.trainer, on_crash);
    watch(run.pool, on_crash);
    if (run.stop) {
      send(run.trainer, *run.stop);
    }
    for (const auto& submission : std::exchange(run.deferred, {})) {
      submission();
    }
    return opened.admission();
  }

  Result<PoolSetup> plan_pool(const pb::Run& record, const pb::Submit& request) {
    const pb::Experiment& experiment = record.spec().experiment();
    pb::WorkerParams worker;
    worker.set_training(training_id(record));
    *worker.mutable_experiment() = experiment;
    worker.set_folder(record.spec().folder());
    *worker.mutable_environment() = request.environment();

    PoolSetup pool;
    pool.ticket.set_run(record.id());
    pool.ticket.set_attempt(record.attempt());
    pool.settings = experiment.pool();
    pool.most_useful = experiment.train().population();
    pool.manager = TRY(services().registry.make<PoolManager>(experiment.pool()));
    pool.member.set_type(worker_type);
    pool.member.set_params(worker.SerializeAsString());
    pool.watcher = handle();
    pool.scheduler = scheduler_;
    pool.agent = agent_;
    pool.spawner = spawner_;
    return pool;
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
    if (run.trainer) {
      send(run.trainer, *run.stop);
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

  /// Stops the workers while the end is being stored, and announces it once both are done.
  void close(const pb::Run& record) {
    ActiveRun* run = find(record.id());
    if (run == nullptr || !run->trainer || run->record.attempt() != record.attempt()) {
      return;
    }
    run->record = record;
    send_exit(std::exchange(run->trainer, nullptr), caf::exit_reason::user_shutdown);
    const auto step_done = [this, run, steps = std::make_shared<int>(2)] {
      if (--*steps == 0) {
        announce_end(*run);
      }
    };
    ask<pb::Done>(
        std::exchange(run->pool, nullptr), pool_patience,
        [step_done](const Result<pb::Done>&) { step_done(); }, pb::StopPool());
    pb::CloseRun request;
    *request.mutable_run() = record;
    ask<pb::Done>(
        store_, store_patience,
        [run, step_done](const Result<pb::Done>& stored) {
          // A success that is not on disk is none.
          if (!stored && run->record.status() == pb::Run::SUCCEEDED) {
            run->record.set_status(pb::Run::FAILED);
            run->record.set_error(stored.error().message);
          }
          step_done();
        },
        std::move(request));
  }

  void announce_end(const ActiveRun& run) {
    pb::RunEnded ended;
    *ended.mutable_run() = run.record;
    spdlog::info("{} {}{}{}", run.record.id(),
                 lower_case(pb::Run::Status_Name(run.record.status())),
                 run.record.error().empty() ? "" : ": ", run.record.error());
    relay(run.record.id(), ended);
    forget(series_of(run.record.spec()), ended);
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
