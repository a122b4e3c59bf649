#include "actors/coordinator/stored_runs.hpp"

#include "actors/base/machine.hpp"
#include "actors/experiment/run_record.hpp"

namespace troupe {
namespace {

void mark_interrupted(Actor<Coordinator>& self, const Store& store, const std::string& id,
                      const std::string& why, const Answer<pb::Done>& then) {
  pb::ListRuns question;
  question.set_run(id);
  self.ask<pb::RunList>(
      store, store_policy,
      [=, &self](const Result<pb::RunList>& found) {
        if (!found) {
          then(Failure(found.error()));
          return;
        }
        pb::CloseRun request;
        pb::Run& run = *request.mutable_run() = found->runs(0);
        run.set_status(pb::Run::INTERRUPTED);
        run.set_error(why);
        self.ask<pb::Done>(store, store_policy, then, std::move(request));
      },
      question);
}

/// The fault is the run's own only if it outlasts a write that has worked.
void take_up(Actor<Coordinator>& self, const Store& store,
             const std::shared_ptr<const pb::OpenRun>& request, const StartRun& start,
             bool store_works, const Answer<void>& then) {
  start(*request, [=, &self](const Result<pb::Admission>& admission) {
    if (admission) {
      then({});
      return;
    }
    const std::string& id = request->submit().rejoin();
    const std::string why = "cannot be resumed: " + admission.error().message;
    mark_interrupted(self, store, id, "it " + why, [=, &self](const Result<pb::Done>& marked) {
      if (!marked) {
        then(fail("{} {}", id, why));
      } else if (store_works) {
        spdlog::error("{} {}", id, why);
        then({});
      } else {
        take_up(self, store, request, start, true, then);
      }
    });
  });
}

}  // namespace

void find_awaited(Actor<Coordinator>& self, const Store& store, std::vector<std::string> ids,
                  const Answer<std::string>& then) {
  if (ids.empty()) {
    then("");
    return;
  }
  pb::ListRuns question;
  question.set_run(ids.front());
  question.set_brief(true);
  self.ask<pb::RunList>(
      store, store_policy,
      [=, &self](const Result<pb::RunList>& found) {
        const auto status = found ? found->runs(0).status() : pb::Run::FAILED;
        if (status == pb::Run::SUCCEEDED) {
          find_awaited(self, store, {ids.begin() + 1, ids.end()}, then);
        } else if (status == pb::Run::FAILED || status == pb::Run::CANCELLED) {
          then(fail("it was to run after {}, which did not succeed", ids.front()));
        } else {
          then(ids.front());
        }
      },
      question);
}

void recall_runs(Actor<Coordinator>& self, const Store& store, const Scheduler& scheduler,
                 const Answer<pb::Recalled>& then) {
  self.ask<pb::Recalled>(
      store, store_policy,
      [=, &self](Result<pb::Recalled> recalled) {
        for (int i = 0; recalled && i < recalled->drained_size(); ++i) {
          pb::Drain request;
          request.set_node(recalled->drained(i));
          request.set_remembered(true);
          self.ask<pb::NodeList>(scheduler, {}, [](const Result<pb::NodeList>&) {}, request);
        }
        then(std::move(recalled));
      },
      pb::Recall());
}

void take_up_all(Actor<Coordinator>& self, const Store& store, pb::Recalled recalled,
                 const StartRun& start, const Answer<void>& then) {
  const auto left = std::make_shared<int>(recalled.runs_size() + 1);
  const auto one_done = [left, then](const Result<>& taken_up) {
    if (!taken_up ? std::exchange(*left, 0) > 0 : --*left == 0) {
      then(taken_up);
    }
  };
  for (pb::OpenRun& request : *recalled.mutable_runs()) {
    take_up(self, store, std::make_shared<pb::OpenRun>(std::move(request)), start, false, one_done);
  }
  one_done({});
}

void drain_durably(Actor<Coordinator>& self, const Store& store, const Scheduler& scheduler,
                   const pb::Drain& request, const Answer<pb::NodeList>& then) {
  self.ask<pb::NodeList>(
      scheduler, {},
      [=, &self](const Result<pb::NodeList>& nodes) {
        if (!nodes) {
          then(nodes);
          return;
        }
        self.ask<pb::Done>(
            store, store_policy,
            [=](const Result<pb::Done>& stored) { then(stored ? nodes : Failure(stored.error())); },
            request);
      },
      request);
}

void list_runs(Actor<Coordinator>& self, const Store& store, ActiveRuns& active,
               const pb::ListRuns& request, const Answer<pb::RunList>& then) {
  self.ask<pb::RunList>(
      store, store_policy,
      [&active, then, brief = request.brief() || request.run().empty()](Result<pb::RunList> list) {
        for (int i = 0; list && i < list->runs_size(); ++i) {
          pb::Run& listed = *list->mutable_runs(i);
          if (ActiveRun* run = find_by_id(active, listed.id())) {
            listed = brief ? run->brief() : run->shown();
          } else if (is_active(listed) && !is_embedded(listed.spec())) {
            listed.set_status(pb::Run::INTERRUPTED);
            listed.set_error("it has ended, but that could not be stored; is the disk full?");
          }
        }
        then(std::move(list));
      },
      request);
}

void list_actors(Actor<Coordinator>& self, const JobManager& job_manager, const ActiveRuns& active,
                 pb::ListActors request, const Answer<pb::ActorList>& then) {
  pb::StopRun named;
  named.set_run(request.run());
  named.set_user(request.user());
  if (const Result<std::string> series = find_by_name(active, named)) {
    request.set_run(active.at(*series).record.id());
    self.ask<pb::ActorList>(job_manager, {}, then, std::move(request));
  } else {
    then(Failure(series.error()));
  }
}

void remove_run(Actor<Coordinator>& self, const Store& store, const ActiveRuns& active,
                const pb::RemoveRun& request, const Answer<pb::Done>& then) {
  if (const Result<> unused = check_removable(active, request.run()); !unused) {
    then(Failure(unused.error()));
    return;
  }
  self.ask<pb::Done>(store, store_policy, then, request);
}

void stop_durably(Actor<Coordinator>& self, const Store& store, const JobManager& job_manager,
                  ActiveRuns& active, const pb::StopRun& order) {
  self.ask<pb::Done>(
      store, store_policy,
      [=, &self, &active](const Result<pb::Done>& stored) {
        const ActiveRun* run = find_by_id(active, order.run());
        if (run == nullptr || !run->stop) {
          return;
        }
        // The run may be what fills the disk, so it stops all the same.
        self.send(job_manager, order);
        if (!stored) {
          self.after(1s, [=, &self, &active] {
            if (const ActiveRun* same = find_by_id(active, order.run());
                same != nullptr && same->stop) {
              stop_durably(self, store, job_manager, active, order);
            }
          });
        }
      },
      order);
}

void save_summary(Actor<Coordinator>& self, const Store& store, ActiveRun* run) {
  if (run != nullptr) {
    run->summary_due = false;
    pb::SaveSummary request;
    *request.mutable_run() = run->brief();
    self.ask<pb::Done>(store, store_policy, [](const Result<pb::Done>&) {}, std::move(request));
  }
}

void close_unstarted(Actor<Coordinator>& self, const Store& store, pb::Run run,
                     pb::Run::Status status, const std::string& error,
                     const std::function<void(const pb::RunEnded&)>& then) {
  run.set_status(status);
  run.set_error(error);
  run.clear_waiting();
  run.set_ended(wall_time());
  pb::CloseRun request;
  pb::RunEnded ended;
  *request.mutable_run() = *ended.mutable_run() = std::move(run);
  self.ask<pb::Done>(
      store, store_policy, [=](const Result<pb::Done>&) { then(ended); }, std::move(request));
}

void give_back_machines(Actor<Coordinator>& self, const Autoscaler& autoscaler, const pb::Run& run,
                        const std::function<void()>& then) {
  if (run.status() == pb::Run::INTERRUPTED && !is_embedded(run.spec())) {
    then();
    return;
  }
  self.ask<pb::Done>(
      autoscaler, store_policy,
      [then, id = run.id()](const Result<pb::Done>& released) {
        if (!released) {
          spdlog::warn("the machines of {} may not have been released: {}", id,
                       released.error().text());
        }
        then();
      },
      pb::ReleaseMachines());
}

}  // namespace troupe
