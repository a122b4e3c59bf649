#include "actors/coordinator/supervisor.hpp"

#include <optional>

#include "actors/base/machine.hpp"
#include "actors/client/driver.hpp"
#include "actors/experiment/resources.hpp"
#include "actors/job/pool.hpp"
#include "actors/runtime/transfer.hpp"
#include "actors/trainer/trainer.hpp"
#include "actors/worker/actor_host.hpp"
#include "actors/worker/worker.hpp"

namespace troupe {
namespace {

constexpr RetryPolicy pool_policy{.deadline = 10s, .tries = 1};
constexpr Duration own_process_start_limit = 2min;
/// The pool counts its workers from 1.
constexpr std::uint64_t own_process = 0;
constexpr unsigned most_workers = 10'000;

class SupervisorActor final : public Actor<Supervisor> {
public:
  SupervisorActor(caf::actor_config& config, Services& node,
                  const std::shared_ptr<SupervisorSetup>& setup)
      : Actor(config, node),
        setup_(std::move(*setup)),
        run_(setup_.opened.admission().run()),
        places_(run_.places()) {}

  const char* name() const override { return "supervisor"; }

private:
  Behavior make_behavior() override {
    if (run_.spec().plugins().empty() || setup_.request.plugins_loaded()) {
      start(setup_.spawner);
    } else {
      start_own_process();
    }
    return {
        [this](const pb::StopRun& request) { stop(request); },
        [this](const pb::ProcessReady& ready, const Spawner& spawner) -> Later<pb::Done> {
          if (ready.ticket().worker() != own_process && pool_) {
            return delegate(pool_, ready, spawner);
          }
          answer_later<pb::Done>()(adopt_own_process(ready, spawner));
          return {};
        },
        [this](const pb::TakeCheckpoint&) {
          return std::move(*setup_.opened.mutable_checkpoint());
        },
        [this](pb::SaveProgress& progress) { return delegate(setup_.store, std::move(progress)); },
        [this](const pb::Progress& progress) { send(setup_.watcher, progress); },
        [this](pb::Notice& notice) {
          if (notice.has_place() && notice.place().host().empty()) {
            notice.mutable_place()->set_host(host_name());
          }
          if (!notice.has_place() || note_place(places_, notice.place())) {
            send(setup_.watcher, notice);
          }
        },
        [this](const pb::RunEnded& ended) { close(ended.run()); },
        [this](const pb::ProcessExited& exit) {
          close_as(pb::Run::FAILED,
                   "the process that runs the plugins' code for this run " + exit.how());
        },
        [this](const pb::Fetch& request) {
          return cut_chunk(setup_.libraries[request.blob()], request.offset());
        },
    };
  }

  /// The spawner and the agent end what they started for this actor.
  void release() override {
    send_exit(pool_, caf::exit_reason::user_shutdown);
    pool_ = nullptr;
    owner_ = nullptr;
    setup_ = {};
  }

  pb::StartProcess process_request() const {
    pb::StartProcess request;
    request.mutable_ticket()->set_run(run_.id());
    request.mutable_ticket()->set_attempt(run_.attempt());
    *request.mutable_plugins() = run_.spec().plugins();
    return request;
  }

  /// A standing coordinator never loads a run's plugins, so what needs them gets a process.
  void start_own_process() {
    ask<pb::Done>(
        setup_.agent, {}, [](const Result<pb::Done>&) {}, process_request(),
        ProcessOwner(handle()));
    after(own_process_start_limit, [this] {
      if (!started_) {
        close_as(pb::Run::FAILED, "the process that loads the run's plugins did not start in time");
      }
    });
  }

  Result<pb::Done> adopt_own_process(const pb::ProcessReady& ready, const Spawner& spawner) {
    if (!ready.error().empty() && ready.ticket().attempt() == run_.attempt()) {
      close_as(pb::Run::FAILED, "on the coordinator's machine: " + ready.error());
    }
    if (closing_ || ready.ticket().worker() != own_process ||
        ready.ticket().attempt() != run_.attempt()) {
      return fail(Fault::rejected, "this process is no longer wanted");
    }
    if (!started_) {
      start(spawner);
    }
    return pb::Done();
  }

  void start(const Spawner& spawner) {
    started_ = true;
    const pb::Experiment& experiment = run_.spec().experiment();
    pb::OwnerParams owner;
    *owner.mutable_run() = run_;
    pb::WorkerParams& work = *owner.mutable_work();
    work.set_training(fmt::format("{}#{}", run_.id(), run_.attempt()));
    *work.mutable_experiment() = experiment;
    work.set_folder(run_.spec().folder());
    *work.mutable_environment() = setup_.request.environment();

    PoolSetup pool;
    pool.process = process_request();
    *pool.process.mutable_files() = run_.spec().tree();
    pool.settings = experiment.pool();
    pool.requester = requester_of(run_.spec());
    pool.member_is_worker = experiment.has_train();
    pool.most_useful = experiment.has_train() && run_.spec().corpus_sha256().empty()
                           ? experiment.train().population()
                           : most_workers;
    pool.member.set_type(experiment.has_train() ? worker_type : actor_host_type);
    pool.member.set_params(experiment.has_train() ? work.SerializeAsString() : "");
    pool.watcher = handle();
    pool.libraries = handle();
    pool.scheduler = setup_.scheduler;
    pool.agent = setup_.agent;
    pool.spawner = spawner;

    spawn_child(spawner, experiment.has_train() ? trainer_type : driver_type, owner,
                [=, this](const caf::actor& spawned) { start_pool(pool, spawned); });
  }

  void spawn_child(const Spawner& spawner, const char* type,
                   const google::protobuf::Message& params,
                   const std::function<void(const caf::actor&)>& then) {
    pb::Spawn request;
    request.set_id(++children_);
    request.set_type(type);
    request.set_params(params.SerializeAsString());
    ask<caf::actor>(
        spawner, {},
        [this, then](const Result<caf::actor>& child) {
          if (!child) {
            fail_soon(child.error());
          } else if (!closing_) {
            watch(*child, [this](const Error& error) { fail_soon(error); });
            then(*child);
          }
        },
        request, caf::actor_cast<caf::actor>(this));
  }

  void start_pool(PoolSetup pool, const caf::actor& owner) {
    owner_ = caf::actor_cast<Owner>(owner);
    pool.manager = setup_.manager;
    pool.user = owner_;
    pool_ = spawn_pool(services(), std::move(pool));
    watch(pool_, [this](const Error& error) { fail_soon(error); });
  }

  void stop(const pb::StopRun& request) {
    stop_error_ = request.error();
    if (owner_) {
      send(owner_, request);
    } else {
      close_as(request.status(), "");
    }
  }

  /// If the child's process died, its exit status will say more.
  void fail_soon(const Error& error) {
    after(wait_for_exit_status, [this, error] {
      close_as(pb::Run::FAILED,
               error.fault == Fault::unreachable
                   ? "the process that runs the plugins' code for this run stopped answering"
                   : error.text());
    });
  }

  void close_as(pb::Run::Status status, const std::string& error) {
    pb::Run run = run_;
    run.set_status(status);
    run.set_error(error);
    close(run);
  }

  /// Stops the workers while the end is being stored, and announces it once both are done.
  void close(const pb::Run& run) {
    if (std::exchange(closing_, true)) {
      return;
    }
    run_ = run;
    if (run_.status() == pb::Run::FAILED && run_.error().empty()) {
      run_.set_error(stop_error_);
    }
    *run_.mutable_places() = places_;
    run_.set_ended(wall_time());
    const auto step_done = [this, steps = std::make_shared<int>(pool_ ? 2 : 1)] {
      if (--*steps == 0) {
        pb::RunEnded ended;
        *ended.mutable_run() = run_;
        send(setup_.watcher, std::move(ended));
        quit();
      }
    };
    if (pool_) {
      ask<pb::Done>(
          pool_, pool_policy, [step_done](const Result<pb::Done>&) { step_done(); },
          pb::StopPool());
    }
    pb::CloseRun request;
    *request.mutable_run() = run_;
    ask<pb::Done>(
        setup_.store, store_policy,
        [this, step_done](const Result<pb::Done>& stored) {
          // A success that is not on disk is none.
          if (!stored && run_.status() == pb::Run::SUCCEEDED) {
            run_.set_status(pb::Run::FAILED);
            run_.set_error(stored.error().message);
          }
          step_done();
        },
        std::move(request));
  }

  SupervisorSetup setup_;
  pb::Run run_;
  google::protobuf::RepeatedPtrField<pb::Location> places_;
  Owner owner_;
  Pool pool_;
  std::uint64_t children_ = 0;
  std::string stop_error_;
  bool started_ = false;
  bool closing_ = false;
};

}  // namespace

Supervisor spawn_supervisor(Services& services, std::shared_ptr<SupervisorSetup> setup) {
  return services.system.spawn<SupervisorActor>(services, std::move(setup));
}

}  // namespace troupe
