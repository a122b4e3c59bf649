#include "actors/job/job_manager.hpp"

#include "actors/base/files.hpp"
#include "actors/base/machine.hpp"
#include "actors/experiment/run_record.hpp"
#include "actors/job/job_table.hpp"
#include "actors/job/policies/service.hpp"
#include "actors/runtime/actor.hpp"

namespace troupe {
namespace {

constexpr Duration tick_interval = 100ms;
/// Outcomes that nothing waits for are gathered this long into one commit.
constexpr Duration commit_delay = 20ms;
constexpr Duration retry_delay = 1s;
constexpr int explanations_per_tick = 20;
constexpr const char* no_longer_wanted = "this process is no longer wanted";

class JobManagerActor final : public Actor<JobManager> {
public:
  JobManagerActor(caf::actor_config& config, Services& node, JobManagerSetup setup)
      : Actor(config, node),
        setup_(std::move(setup)),
        table_(setup_.lease_seconds, setup_.first_token),
        marker_(read_file(setup_.folder / "lock", 1024).value_or("")) {}

  const char* name() const override { return "job manager"; }

private:
  Behavior make_behavior() override {
    return {
        [this](pb::Join& request, const Client& link, const NodeAgent& node_agent) {
          return join(request, link, node_agent);
        },
        [this](const pb::Renew& renewal) {
          table().renew(renewal);
          act();
          return pb::Done();
        },
        [this](const pb::AssignmentNews& news) {
          table().note(news);
          act();
        },
        [this](pb::StartJob& start) {
          const std::string id = start.opened().admission().run().id();
          table().start(std::move(start));
          act();
          if (const JobRun* run = table_.find(id)) {
            explain(*run);
          }
        },
        [this](const pb::StopRun& request) {
          if (JobRun* run = table().find(request.run())) {
            run->stop(request);
            act();
          }
        },
        [this](const pb::CancelTrial& request) -> Later<pb::Done> {
          cancel_trial(request, answer_later<pb::Done>());
          return {};
        },
        [this](const pb::AttachService& request, const Service& service) -> Later<pb::Done> {
          answer_later<pb::Done>()(accept(request, service));
          return {};
        },
        [this](const pb::ServiceRequest& request) {
          if (ServicePolicy* service = service_of(request.main())) {
            service->take(request);
            act();
            if (request.start().has_resources()) {
              refuse_if_impossible(request, service->request_for(request.start()));
            }
          }
        },
        [this](const pb::ListActors& request) -> Later<pb::ActorList> {
          list_actors(request, answer_later<pb::ActorList>());
          return {};
        },
        [this](pb::TakeCheckpoint& request) { return to_store<pb::Checkpoint>(request); },
        [this](pb::SaveProgress& request) {
          if (ServicePolicy* service = service_of(request.main())) {
            service->note_progress();
          }
          return to_store<pb::Saved>(request);
        },
        [this](const pb::Shutdown&) -> Later<pb::Done> {
          shutdowns_.push_back(answer_later<pb::Done>());
          act();
          return {};
        },
        [this](const pb::AllocationGranted& grant) {
          table().use(grant);
          act();
        },
        [this](const pb::AllocationUnplaceable& news) {
          table().note_unplaceable(news.token());
          act();
        },
        [this](const pb::AllocationRevoked& revoked) {
          table().revoke(revoked);
          act();
        },
    };
  }

  /// Returns the job table, with its clock set to now.
  JobTable& table() {
    table_.set_time(now(), wall_time());
    return table_;
  }

  void release() override {
    node_agents_.clear();
    for (const auto& [run, tuner] : std::exchange(tuners_, {})) {
      send_exit(tuner, caf::exit_reason::user_shutdown);
    }
    shutdowns_.clear();
    for (const auto& [run, service] : std::exchange(services_, {})) {
      send_exit(service, caf::exit_reason::user_shutdown);
    }
    setup_ = {};
  }

  pb::Welcome join(pb::Join& request, const Client& link, const NodeAgent& node_agent) {
    const std::string node = request.incarnation();
    const std::uint64_t session = request.session();
    pb::Welcome welcome;
    welcome.set_lease_seconds(table().join(request));
    welcome.set_marker_file(setup_.folder / "lock");
    welcome.set_marker(marker_);
    welcome.set_link_timeout(to_seconds(services().link_timeout));
    Outbox outbox = table_.take_outbox();
    *welcome.mutable_orders() = std::move(outbox.orders[node]);
    outbox.orders.erase(node);
    node_agents_[node] = node_agent;
    watch(link, [this, node, session](const Error&) {
      table().disconnect(node, session);
      if (!table_.nodes().contains(node) || table_.nodes().at(node).session == 0) {
        node_agents_.erase(node);
      }
      act();
    });
    // Before any release that the node's news has led to.
    send(setup_.scheduler, std::move(request), link, AllocationHolder(handle()));
    act(std::move(outbox));
    return welcome;
  }

  void cancel_trial(const pb::CancelTrial& request, const Answer<pb::Done>& answer) {
    JobRun* run = table().find(request.run());
    const Result<> cancelled = run == nullptr || run->ending()
                                   ? bad_input("it is not running")
                                   : run->policy().cancel_trial(request.trial());
    if (!cancelled) {
      answer(bad_input("{}: {}", request.run(), cancelled.error().message));
      return;
    }
    run->once_saved(true, [answer] { answer(pb::Done()); });
    act();
  }

  /// Null unless that is the present main process of a run that goes on.
  ServicePolicy* service_of(const pb::ProcessId& main) {
    const JobRun* run = table().find(main.run());
    ServicePolicy* service = run == nullptr || run->stopping() ? nullptr : run->service();
    return service != nullptr && service->is_main(main) ? service : nullptr;
  }

  Result<pb::Done> accept(const pb::AttachService& request, const Service& service) {
    ServicePolicy* policy = service_of(request.main());
    if (policy == nullptr) {
      return fail(Fault::rejected, no_longer_wanted);
    }
    services_[request.main().run()] = service;
    watch(service, [this, main = request.main()](const Error&) {
      if (ServicePolicy* detached = service_of(main)) {
        detached->detach();
      }
    });
    policy->attach(request);
    act();
    return pb::Done();
  }

  /// A pool's workers may wait for nodes to join, but whoever spawns an actor should get an answer.
  void refuse_if_impossible(const pb::ServiceRequest& request, pb::AllocationRequest wanted) {
    pb::ExplainAllocation question;
    *question.mutable_request() = std::move(wanted);
    ask<pb::PendingReason>(
        setup_.scheduler, {},
        [this, request](const Result<pb::PendingReason>& pending) {
          if (ServicePolicy* service = service_of(request.main());
              service != nullptr && pending && pending->impossible() && !pending->no_nodes()) {
            service->refuse(request.start().number(), pending->reason());
            act();
          }
        },
        std::move(question));
  }

  void list_actors(const pb::ListActors& request, const Answer<pb::ActorList>& answer) {
    const JobRun* run = table_.find(request.run());
    pb::ActorList none;
    none.set_starting(run == nullptr || run->service() != nullptr);
    if (!services_.contains(request.run()) || !services_.at(request.run())) {
      answer(none);
      return;
    }
    ask<pb::ActorList>(
        services_.at(request.run()), {.tries = 1},
        [=](const Result<pb::ActorList>& list) { answer(list.value_or(none)); }, request);
  }

  /// A main process that has been replaced must not overwrite its successor's checkpoint.
  template <class Reply, class Request>
  Later<Reply> to_store(Request& request) {
    if (service_of(request.main()) != nullptr) {
      return delegate(setup_.store, std::move(request));
    }
    answer_later<Reply>()(fail(Fault::rejected, no_longer_wanted));
    return {};
  }

  void host(pb::ProcessSetup setup) {
    pb::StopRun failure;
    failure.set_run(setup.id().run());
    if (const Result<Service> service = setup_.host_service(std::move(setup))) {
      services_[failure.run()] = *service;
    } else {
      failure.set_status(pb::Run::FAILED);
      failure.set_error(service.error().message);
      send(handle(), std::move(failure));
    }
  }

  /// Sends and stores what the latest events have led to.
  void act() { act(table_.take_outbox()); }

  void act(Outbox outbox) {
    for (auto& [node, orders] : outbox.orders) {
      // A node without a link learns all that it needs when it joins again.
      if (const auto known = table_.nodes().find(node);
          known != table_.nodes().end() && node_agents_.contains(node)) {
        orders.set_session(known->second.session);
        send(node_agents_.at(node), std::move(orders));
      }
    }
    for (pb::NodeHealth& health : outbox.health) {
      send(setup_.scheduler, std::move(health));
    }
    for (auto& message : outbox.to_scheduler) {
      std::visit(
          [this](auto& one) { send(setup_.scheduler, std::move(one), AllocationHolder(handle())); },
          message);
    }
    for (pb::WriteFiles& request : outbox.to_artifacts) {
      // What it fails to delete, the next request will.
      ask<pb::Done>(
          setup_.artifacts, store_policy, [](const Result<pb::Done>&) {}, std::move(request));
    }
    for (auto& [run, question] : outbox.to_tuners) {
      consult(run, std::move(question));
    }
    for (pb::ProcessSetup& setup : outbox.to_host) {
      host(std::move(setup));
    }
    for (auto& [run, order] : outbox.to_services) {
      if (const auto service = services_.find(run); service != services_.end()) {
        send(service->second, std::move(order));
      }
    }
    for (pb::Notice& notice : outbox.notices) {
      send(setup_.watcher, std::move(notice));
    }
    for (pb::Run& run : outbox.finished) {
      if (const auto tuner = tuners_.extract(run.id()); !tuner.empty()) {
        send_exit(tuner.mapped(), caf::exit_reason::user_shutdown);
      }
      if (const auto service = services_.extract(run.id()); !service.empty()) {
        send_exit(service.mapped(), caf::exit_reason::user_shutdown);
      }
      announce_end(std::move(run));
    }
    commit_if_due();
    if (!table_.runs().empty() && !std::exchange(ticking_, true)) {
      report_progress();
      after(tick_interval, [this] { tick(); });
    }
  }

  void consult(const std::string& id, pb::TunerQuestion question) {
    const auto [entry, first] = tuners_.try_emplace(id);
    if (first) {
      entry->second = setup_.spawn_tuner(table_.find(id)->record());
    }
    ask<pb::TunerAdvice>(
        entry->second, {.deadline = 24h, .tries = 1},
        [this, id, tuner = entry->second](const Result<pb::TunerAdvice>& advice) {
          // The run may have ended, and even begun again.
          if (tuners_.contains(id) && tuners_.at(id) == tuner) {
            table().find(id)->policy().take_advice(advice);
            act();
          }
        },
        std::move(question));
  }

  void tick() {
    table().tick();
    act();
    report_progress();
    auto next = table_.runs().upper_bound(last_explained_);
    for (int count = 0; count < explanations_per_tick && next != table_.runs().end(); ++count) {
      explain((next++)->second);
    }
    last_explained_ = next == table_.runs().end() ? "" : std::prev(next)->first;
    ticking_ = !table_.runs().empty();
    if (ticking_) {
      after(tick_interval, [this] { tick(); });
    }
  }

  void report_progress() {
    for (pb::Progress& progress : table_.take_progress()) {
      send(setup_.watcher, std::move(progress));
    }
  }

  void explain(const JobRun& run) {
    if (!run.waits_for_room()) {
      return;
    }
    pb::ExplainAllocation question;
    *question.mutable_request() = run.policy().request();
    ask<pb::PendingReason>(
        setup_.scheduler, {.tries = 1},
        [this, id = run.record().id()](const Result<pb::PendingReason>& pending_reason) {
          if (JobRun* waiting = table_.find(id); waiting != nullptr && pending_reason) {
            waiting->set_pending_reason(*pending_reason);
            act();
          }
        },
        std::move(question));
  }

  // ---- Storing

  void commit_if_due(bool waited = false) {
    if (committing_ || (!table_.has_unsaved() && shutdowns_.empty())) {
      return;
    }
    if (waited || table_.save_is_urgent() || !shutdowns_.empty()) {
      committing_ = true;
      commit(table_.begin_commit(), std::exchange(shutdowns_, {}), false);
    } else if (!std::exchange(commit_timer_, true)) {
      after(commit_delay, [this] {
        commit_timer_ = false;
        commit_if_due(true);
      });
    }
  }

  /// Tries until it works. Meanwhile jobs go on, and their nodes keep the results.
  void commit(const pb::SaveTrials& changes, const std::vector<Answer<pb::Done>>& then, bool told) {
    ask<pb::Done>(
        setup_.store, store_policy,
        [=, this](const Result<pb::Done>& saved) {
          if (saved) {
            committing_ = false;
            table().finish_commit();
            std::ranges::for_each(then, [](const auto& answer) { answer(pb::Done()); });
            act();
            return;
          }
          for (const auto& [id, run] : table_.runs()) {
            if (told || !changes.runs().contains(id)) {
              continue;
            }
            pb::Notice notice;
            notice.set_run(id);
            notice.set_text(saved.error().message + "; trying again until it works");
            send(setup_.watcher, std::move(notice));
          }
          after(retry_delay, [=, this] { commit(changes, then, true); });
        },
        changes);
  }

  void announce_end(pb::Run run) {
    run.set_ended(wall_time());
    pb::CloseRun request;
    *request.mutable_run() = run;
    ask<pb::Done>(
        setup_.store, store_policy,
        [this, run](const Result<pb::Done>& stored) {
          // A service is resumed from its checkpoint, whether or not its end is stored.
          if (!stored && run.spec().experiment().has_job()) {
            after(retry_delay, [this, run] { announce_end(run); });
            return;
          }
          pb::RunEnded ended;
          *ended.mutable_run() = run;
          send(setup_.watcher, stored ? ended : unless_stored(ended, stored.error()));
        },
        std::move(request));
  }

  JobManagerSetup setup_;
  JobTable table_;
  std::string marker_;
  std::map<std::string, NodeAgent> node_agents_;
  /// By run.
  std::map<std::string, Tuner> tuners_;
  std::map<std::string, Service> services_;
  /// Those who have asked for a shutdown, and wait for the next commit.
  std::vector<Answer<pb::Done>> shutdowns_;
  bool ticking_ = false;
  bool committing_ = false;
  bool commit_timer_ = false;
  std::string last_explained_;
};

}  // namespace

JobManager spawn_job_manager(Services& services, JobManagerSetup setup) {
  return services.system.spawn<JobManagerActor>(services, std::move(setup));
}

}  // namespace troupe
