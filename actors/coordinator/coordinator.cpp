#include "actors/coordinator/coordinator.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <optional>

#include "actors/base/machine.hpp"
#include "actors/base/text.hpp"
#include "actors/coordinator/active_run.hpp"
#include "actors/coordinator/admission.hpp"
#include "actors/coordinator/housekeeping.hpp"
#include "actors/coordinator/stored_runs.hpp"
#include "actors/experiment/resources.hpp"
#include "actors/experiment/run_record.hpp"
#include "actors/job/job_manager.hpp"
#include "actors/scheduler/autoscaler/autoscaler.hpp"
#include "actors/scheduler/scheduler.hpp"
#include "actors/store/artifact_store.hpp"
#include "actors/store/resumption.hpp"
#include "actors/store/store.hpp"
#include "actors/tuner/tuner.hpp"

namespace troupe {
namespace {

/// Within this time of its start, a coordinator has heard from the nodes that were redialling it.
constexpr Duration joining_time = 3s;
constexpr Duration summary_interval = 250ms;
constexpr const char* shutting_down = "the coordinator is shutting down";

class CoordinatorActor final : public Actor<Coordinator> {
public:
  CoordinatorActor(caf::actor_config& config, Services& node, const CoordinatorSetup& setup)
      : Actor(config, node),
        store_(spawn_store(node, setup.runs)),
        artifacts_(spawn_artifact_store(node, setup.folder)),
        scheduler_(spawn_scheduler(node)),
        setup_(setup) {}

  const char* name() const override { return "coordinator"; }

private:
  // NOLINTNEXTLINE(readability-function-size): it is a table, with one entry for each message.
  Behavior make_behavior() override {
    start_job_manager(std::exchange(setup_, {}));
    return {
        [this](pb::Submit& request, const Client& client) -> Later<pb::Admission> {
          take_submission(request, client, answer_later<pb::Admission>());
          return {};
        },
        [this](const pb::StopRun& request) -> Later<pb::RunEnded> {
          once_open(request.user().empty(), [=, this, answer = answer_later<pb::RunEnded>()] {
            stop_by_name(request, answer);
          });
          return {};
        },
        [this](const pb::CancelTrial& request) { return delegate(job_manager_, request); },
        [this](const pb::AttachService& request, const Service& service) -> Later<pb::Done> {
          pass_on(request, service, answer_later<pb::Done>());
          return {};
        },
        [this](pb::ServiceRequest& request) { send(job_manager_, std::move(request)); },
        [this](const pb::TakeCheckpoint& request) { return delegate(job_manager_, request); },
        [this](pb::SaveProgress& request) { return delegate(job_manager_, std::move(request)); },
        [this](const pb::DescribePool& request, const ManagerOwner& owner) {
          return delegate(autoscaler_of(request.run()), request, owner);
        },
        [this](const pb::PlaceWorker& request) {
          return delegate(autoscaler_of(request.run()), request);
        },
        [this](const pb::Open& request) -> Later<pb::Done> {
          open(request.recover(), answer_later<pb::Done>());
          return {};
        },
        [this](const pb::Shutdown&) -> Later<pb::Done> {
          shut_down(answer_later<pb::Done>());
          return {};
        },
        [this](const pb::Join& join, const Client& link,
               const NodeAgent& node_agent) -> Later<pb::Welcome> {
          pass_on(join, link, node_agent, answer_later<pb::Welcome>());
          return {};
        },
        [this](const pb::ListRuns& request) -> Later<pb::RunList> {
          once_open(false, [=, this, answer = answer_later<pb::RunList>()] {
            list_runs(*this, store_, runs_, request, answer);
          });
          return {};
        },
        [this](const pb::ListActors& request) -> Later<pb::ActorList> {
          once_open(false, [=, this, answer = answer_later<pb::ActorList>()] {
            list_actors(*this, job_manager_, runs_, request, answer);
          });
          return {};
        },
        [this](const pb::RemoveRun& request) -> Later<pb::Done> {
          once_open(false, [=, this, answer = answer_later<pb::Done>()] {
            remove_run(*this, store_, runs_, request, answer);
          });
          return {};
        },
        [this](const pb::Tidy&) -> Later<pb::Done> {
          housekeeping_.tidy(answer_later<pb::Done>());
          return {};
        },
        [this](const pb::Drain& request) -> Later<pb::NodeList> {
          drain_durably(*this, store_, scheduler_, request, answer_later<pb::NodeList>());
          return {};
        },
        [this](const pb::Leave& leave, const Client& link) {
          return delegate(scheduler_, leave, link);
        },
        [this](const pb::ListNodes& list) { return delegate(scheduler_, list); },
        [this](const pb::ListTrials& request) { return delegate(store_, request); },
        [this](const pb::Renew& renewal) { return delegate(job_manager_, renewal); },
        [this](pb::AssignmentNews& news) { send(job_manager_, std::move(news)); },
        [this](pb::WriteFiles& request) {
          request.set_run_is_active(find(request.run()) != nullptr);
          request.clear_link();
          return delegate(artifacts_, std::move(request));
        },
        [this](const pb::ListFiles& request) { return delegate(artifacts_, request); },
        [this](const pb::ReadFile& request) { return delegate(artifacts_, request); },
        [this](const pb::PutChunks& request) -> Later<pb::Digests> {
          housekeeping_.put(request, answer_later<pb::Digests>());
          return {};
        },
        [this](const pb::Digests& request) { return delegate(artifacts_, request); },
        [this](const pb::KeepChunks& request) { return delegate(artifacts_, request); },
        [this](const pb::Progress& progress) { note_progress(progress); },
        [this](const pb::Notice& notice) { note(notice); },
        [this](const pb::RunEnded& ended) { announce_end(ended); },
        [this](const pb::Listening& listening) { listening_ = listening; },
    };
  }

  void release() override {
    const auto end = [this](const auto&... actors) {
      (send_exit(actors, caf::exit_reason::user_shutdown), ...);
    };
    for (const auto& [series, run] : std::exchange(runs_, {})) {
      end(run.autoscaler);
    }
    end(job_manager_, store_, artifacts_, scheduler_);
    shutdown_.clear();
    before_open_.clear();
  }

  // ---- Opening

  void start_job_manager(const CoordinatorSetup& setup) {
    const auto tuner = [&node = services(), store = store_](const pb::Run& run) {
      return spawn_tuner(node, run, store);
    };
    const auto host = [start = setup.host_service,
                       self = caf::actor_cast<caf::actor>(this)](pb::ProcessSetup process) {
      return start(std::move(process)).map([&](const Service& service) {
        caf::anon_send(service, pb::Connect(), self);
        return service;
      });
    };
    job_manager_ =
        spawn_job_manager(services(), {setup.lease_seconds, setup.first_token, setup.folder,
                                       scheduler_, store_, artifacts_, handle(), tuner, host});
    watch(job_manager_, [this](const Error& error) { quit(to_caf(error)); });
  }

  /// These two wait until the job manager knows every stored run, or it would refuse what it should
  /// adopt.
  void pass_on(const pb::AttachService& request, const Service& service,
               const Answer<pb::Done>& answer) {
    const ActiveRun* run = find(request.main().run());
    once_open(run != nullptr && run->started,
              [=, this] { ask<pb::Done>(job_manager_, store_policy, answer, request, service); });
  }

  void pass_on(const pb::Join& join, const Client& link, const NodeAgent& agent,
               const Answer<pb::Welcome>& answer) {
    once_open(join.node().embedded(), [=, this] {
      is_wanted(runs_, join.node())
          ? ask<pb::Welcome>(job_manager_, store_policy, answer, join, link, agent)
          : answer(fail("the run that this worker was started for has ended"));
    });
  }

  void once_open(bool at_once, std::function<void()> callback) {
    at_once || opened_ ? callback() : before_open_.push_back(std::move(callback));
  }

  void open(bool recover, const Answer<pb::Done>& answer) {
    const auto finish = [this, answer] {
      opened_ = now();
      housekeeping_.start();
      std::ranges::for_each(std::exchange(before_open_, {}),
                            [](const auto& callback) { callback(); });
      answer(pb::Done());
    };
    if (!recover) {
      finish();
      return;
    }
    recall_runs(*this, store_, scheduler_, [=, this](Result<pb::Recalled> recalled) {
      if (!recalled) {
        answer(Failure(recalled.error()));
        return;
      }
      take_up_all(
          *this, store_, std::move(*recalled),
          [this](const pb::OpenRun& request, const Answer<pb::Admission>& then) {
            take_up(request, then);
          },
          [=](const Result<>& taken_up) {
            taken_up ? finish() : answer(Failure(taken_up.error()));
          });
    });
  }

  /// Of several stored versions of one name, only the latest goes on.
  void take_up(const pb::OpenRun& request, const Answer<pb::Admission>& then) {
    const std::string series = series_of(request.submit().rejoin());
    if (const auto [entry, fresh] = runs_.try_emplace(series); fresh) {
      store_and_start(series, request, Client(), then);
    } else if (entry->second.record.id().empty()) {
      entry->second.deferred.emplace_back([=, this] { take_up(request, then); });
    } else {
      then(pb::Admission());
    }
  }

  // ---- Starting runs

  void take_submission(const pb::Submit& request, const Client& client,
                       const Answer<pb::Admission>& answer) {
    if (const auto then = housekeeping_.spare_until_answered(request.upload(), answer)) {
      once_open(is_embedded(request.spec()) && !request.only_watch(),
                [=, this] { submit(request, client, *then); });
    } else {
      answer(Failure(then.error()));
    }
  }

  void submit(const pb::Submit& request, const Client& client,
              const Answer<pb::Admission>& answer) {
    if (!shutdown_.empty()) {
      answer(fail(Fault::unreachable, shutting_down));
      return;
    }
    if (request.only_watch()) {
      answer(runs_.empty() ? fail(Fault::unreachable, "its job has ended")
                           : follow(runs_.begin()->second, request, client));
      return;
    }
    const std::string series = series_of(request.spec());
    const auto [entry, fresh] = runs_.try_emplace(series);
    if (!fresh) {
      if (!entry->second.record.id().empty() && !entry->second.stop) {
        answer(follow(entry->second, request, client));
      } else {
        entry->second.deferred.emplace_back([=, this] { submit(request, client, answer); });
      }
      return;
    }
    const auto wait_for_joins = [this](std::function<void()> again) {
      const bool early = now() - opened_.value_or(now()) < joining_time;
      early ? after(50ms, std::move(again)) : void();
      return early;
    };
    Admission::take({*this, store_, artifacts_, scheduler_, services().registry, wait_for_joins},
                    request, client, [=, this](Result<pb::OpenRun> complete) {
                      store_and_start(series, std::move(complete), client, answer);
                    });
  }

  void store_and_start(const std::string& series, Result<pb::OpenRun> request, const Client& client,
                       const Answer<pb::Admission>& answer) {
    const auto setup = std::make_shared<RunStart>();
    const auto then = [=, this](Result<pb::OpenedRun> opened) {
      const Result<pb::Admission> admission =
          opened.map([](const auto& stored) { return stored.admission(); });
      if (admission && admission->kind() != pb::Admission::ALREADY_ENDED) {
        *setup->job.mutable_opened() = std::move(*opened);
        admit(series, setup, client);
      } else {
        forget(series, fail("{} is not running", series));
      }
      answer(admission);
    };
    if (!request) {
      then(Failure(request.error()));
      return;
    }
    *setup->job.mutable_environment() = request->submit().environment();
    *setup->job.mutable_passed_env() = request->submit().passed_env();
    for (const auto& [digest, library] : request->libraries()) {
      setup->libraries.emplace(digest, library);
    }
    ask<pb::OpenedRun>(store_, store_policy, then, std::move(*request));
  }

  Result<pb::Admission> follow(ActiveRun& run, const pb::Submit& request, const Client& client) {
    TRY(check_followable(run.record, request, services().registry));
    add_watcher(run, client);
    pb::Admission admission;
    admission.set_kind(pb::Admission::ATTACHED);
    *admission.mutable_run() = run.record;
    return admission;
  }

  void admit(const std::string& series, const std::shared_ptr<RunStart>& setup,
             const Client& client) {
    ActiveRun& run = runs_.at(series);
    run.record = setup->job.opened().admission().run();
    run.setup = setup;
    spdlog::info("{} {} on the {} pool", run.record.id(), client ? "started" : "goes on",
                 run.record.spec().experiment().pool().type());
    if (client) {
      add_watcher(run, client);
    }
    if (setup->job.opened().has_stop()) {
      run.stop = setup->job.opened().stop();
    }
    const auto deferred = std::exchange(run.deferred, {});
    // A job that may have assignments out there has done its waiting, and must be there to adopt
    // them.
    if (run.record.spec().after().empty() ||
        !setup->job.opened().assigned_nodes().nodes().empty()) {
      start(run);
    } else {
      await_predecessors(run);
    }
    if (run.stop) {
      stop(series, run.stop->status(), std::string(run.stop->error()));
    }
    std::ranges::for_each(deferred, [](const auto& submission) { submission(); });
  }

  void link_inputs(const ActiveRun& run) {
    pb::WriteFiles request;
    request.set_run(run.record.id());
    *request.mutable_link() = run.record.spec().pinned_inputs();
    ask<pb::Done>(
        artifacts_, {.deadline = 24h, .tries = 1},
        [this, id = run.record.id()](const Result<pb::Done>& linked) {
          if (ActiveRun* waiting = find(id); waiting != nullptr && waiting->setup) {
            linked ? start(*waiting)
                   : end_unstarted(*waiting, pb::Run::FAILED, linked.error().message);
          }
        },
        std::move(request));
  }

  void await_predecessors(const ActiveRun& run) {
    const auto proceed = [this, id = run.record.id()](const Result<std::string>& awaited) {
      ActiveRun* waiting = find(id);
      if (waiting == nullptr || !waiting->setup) {
        return;
      }
      if (!awaited) {
        end_unstarted(*waiting, pb::Run::FAILED, awaited.error().message);
      } else if (awaited->empty() && !waiting->record.spec().pinned_inputs().empty()) {
        link_inputs(*waiting);
      } else if (awaited->empty()) {
        start(*waiting);
      } else {
        pb::Progress progress;
        progress.set_run(id);
        progress.set_queued(true);
        progress.set_waiting("it runs after " + *awaited);
        note_progress(progress);
      }
    };
    const auto& others = run.record.spec().after();
    if (is_embedded(run.record.spec())) {
      // They are in other folders, so its command watches them, and then opens this coordinator.
      proceed(fmt::format("{}", fmt::join(others, ", ")));
      once_open(false, [proceed] { proceed(""); });
    } else {
      find_awaited(*this, store_, {others.begin(), others.end()}, proceed);
    }
  }

  void start(ActiveRun& run) {
    const auto setup = std::exchange(run.setup, nullptr);
    run.started = true;
    run.record.clear_waiting();
    run.autoscaler = spawn_autoscaler(services(), run.record, listening_, setup->libraries,
                                      scheduler_, handle());
    if (!run.record.spec().experiment().has_job()) {
      run.record.set_status(pb::Run::RUNNING);
    }
    send(job_manager_, std::move(setup->job));
  }

  // ---- Watching them

  ActiveRun* find(const std::string& id) { return find_by_id(runs_, id); }

  /// Null once the run has ended. A request to that is not answered, and its sender is being
  /// stopped.
  Autoscaler autoscaler_of(const std::string& id) {
    const ActiveRun* run = find(id);
    return run == nullptr ? Autoscaler() : run->autoscaler;
  }

  void add_watcher(ActiveRun& run, const Watcher& watcher) {
    run.watchers.push_back(watcher);
    watch(watcher, [this, watcher, id = run.record.id()](const Error&) {
      if (ActiveRun* watched = find(id)) {
        std::erase(watched->watchers, watcher);
      }
    });
  }

  void note(const pb::Notice& notice) {
    if (ActiveRun* run = find(notice.run()); run != nullptr && notice.has_place()) {
      note_place(*run->record.mutable_places(), notice.place());
    } else if (run != nullptr && notice.has_machine_delay()) {
      run->machine_delay = notice.machine_delay();
      save_summary_soon(*run);
    } else if (run != nullptr && notice.fatal()) {
      run->stop ? void() : stop(series_of(notice.run()), pb::Run::FAILED, notice.text());
    } else if (run != nullptr) {
      spdlog::info("{}: {}", notice.run(), notice.text());
      run->pending_reason =
          notice.pending_reason().empty() ? run->pending_reason : notice.pending_reason();
      run->relay(*this, notice);
    }
  }

  void note_progress(const pb::Progress& progress) {
    ActiveRun* run = find(progress.run());
    if (run == nullptr) {
      return;
    }
    run->follow(progress);
    run->relay(*this, progress);
    save_summary_soon(*run);
  }

  void save_summary_soon(ActiveRun& run) {
    if (is_embedded(run.record.spec()) && !std::exchange(run.summary_due, true)) {
      after(summary_interval,
            [this, id = run.record.id()] { save_summary(*this, store_, find(id)); });
    }
  }

  // ---- Ending them

  void stop_by_name(const pb::StopRun& request, const Answer<pb::RunEnded>& answer) {
    if (!shutdown_.empty()) {
      answer(fail(Fault::unreachable, shutting_down));
    } else if (const Result<std::string> series = find_by_name(runs_, request)) {
      runs_.at(*series).awaiting_end.push_back(answer);
      stop(*series, request.status(), request.error());
    } else {
      answer(Failure(series.error()));
    }
  }

  void stop(const std::string& series, pb::Run::Status status, const std::string& error = "") {
    ActiveRun& run = runs_.at(series);
    pb::StopRun order;
    order.set_run(run.record.id());
    order.set_status(status);
    order.set_error(error);
    run.stop = order;
    const pb::RunSpec& spec = run.record.spec();
    if (status == pb::Run::INTERRUPTED && spec.experiment().has_job() && !is_embedded(spec)) {
      // Its nodes carry on, and the next coordinator adopts it.
      forget(series, fail(Fault::unreachable, shutting_down));
    } else if (run.started && status != pb::Run::INTERRUPTED && !is_embedded(spec)) {
      stop_durably(*this, store_, job_manager_, runs_, order);
    } else if (run.started) {
      send(job_manager_, order);
    } else if (run.setup) {
      end_unstarted(run, status, error);
    }
  }

  void end_unstarted(ActiveRun& run, pb::Run::Status status, const std::string& error) {
    run.setup = nullptr;
    close_unstarted(*this, store_, run.record, status, error,
                    [this](const pb::RunEnded& ended) { announce_end(ended); });
  }

  void shut_down(Answer<pb::Done> answer) {
    shutdown_.push_back(std::move(answer));
    for (auto run = runs_.begin(); run != runs_.end();) {
      stop(std::string((run++)->first), pb::Run::INTERRUPTED);
    }
    finish_shutdown_if_idle();
  }

  void finish_shutdown_if_idle() {
    if (runs_.empty() && !shutdown_.empty()) {
      ask<pb::Done>(
          job_manager_, {.tries = 1},
          [this](const Result<pb::Done>&) {
            std::ranges::for_each(std::exchange(shutdown_, {}),
                                  [](const auto& answer) { answer(pb::Done()); });
            quit();
          },
          pb::Shutdown());
    }
  }

  void announce_end(const pb::RunEnded& ended) {
    const pb::Run& record = ended.run();
    ActiveRun* run = find(record.id());
    if (run == nullptr || run->record.attempt() != record.attempt()) {
      return;
    }
    if (run->started && !record.spec().node_group().empty()) {
      run->started = false;
      run->stop = run->stop.value_or(pb::StopRun());
      give_back_machines(*this, run->autoscaler, record, [this, ended] { announce_end(ended); });
      return;
    }
    spdlog::info("{} {}{}{}", record.id(), lower_case(pb::Run::Status_Name(record.status())),
                 record.error().empty() ? "" : ": ", record.error());
    run->relay(*this, ended);
    forget(series_of(record.spec()), ended);
    for (auto& [series, other] : runs_) {
      if (other.setup && std::ranges::count(other.record.spec().after(), record.id()) > 0) {
        await_predecessors(other);
      }
    }
  }

  void forget(const std::string& series, const Result<pb::RunEnded>& outcome) {
    const auto entry = runs_.extract(series);
    send_exit(entry.mapped().autoscaler, caf::exit_reason::user_shutdown);
    for (const auto& answer : entry.mapped().awaiting_end) {
      answer(outcome);
    }
    for (const auto& submission : entry.mapped().deferred) {
      submission();
    }
    finish_shutdown_if_idle();
  }

  Store store_;
  ArtifactStore artifacts_;
  Scheduler scheduler_;
  Housekeeping housekeeping_{*this, store_, artifacts_};
  /// Until the job manager has been started.
  CoordinatorSetup setup_;
  JobManager job_manager_;
  pb::Listening listening_;
  std::optional<Instant> opened_;
  std::vector<std::function<void()>> before_open_;
  ActiveRuns runs_;
  /// Whoever has asked for a shutdown, and waits for it.
  std::vector<Answer<pb::Done>> shutdown_;
};

}  // namespace

Coordinator spawn_coordinator(Services& services, const CoordinatorSetup& setup) {
  return services.system.spawn<CoordinatorActor>(services, setup);
}

}  // namespace troupe
