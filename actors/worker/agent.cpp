#include "actors/worker/agent.hpp"

#include "actors/runtime/actor.hpp"

namespace troupe {
namespace {

/// How long a process has to end by itself before it is killed.
constexpr Duration stop_grace = 3s;

class AgentActor final : public Actor<Agent> {
public:
  AgentActor(caf::actor_config& config, Services& node, std::shared_ptr<Launcher> launcher)
      : Actor(config, node), launcher_(std::move(launcher)) {}

  const char* name() const override { return "agent"; }

private:
  struct Child {
    /// Null once it has ended. The entry stays, so that a repeated request starts nothing.
    std::shared_ptr<WorkerProcess> process;
    std::vector<Answer<pb::Done>> waiting;
  };

  using Children = std::map<std::uint64_t, Child>;

  Behavior make_behavior() override {
    return {
        [this](const pb::StartProcess& request, const ProcessOwner& owner) {
          start(request.ticket(), owner);
          return pb::Done();
        },
        [this](const pb::StopProcess& request, const ProcessOwner& owner) -> Later<pb::Done> {
          Child& child = children_of(owner)[request.ticket().worker()];
          child.waiting.push_back(answer_later<pb::Done>());
          if (child.process) {
            stop(child.process, request.force());
          } else {
            mark_ended(child);
          }
          return {};
        },
    };
  }

  void release() override {
    for (const auto& [owner, children] : std::exchange(owners_, {})) {
      for (const auto& [worker, child] : children) {
        if (child.process) {
          child.process->stop(false);
        }
      }
    }
  }

  Children& children_of(const ProcessOwner& owner) {
    const auto [entry, first] = owners_.try_emplace(owner);
    if (first) {
      watch(owner, [this, owner](const Error&) {
        const auto gone = owners_.extract(owner);
        for (const auto& [worker, child] : gone.mapped()) {
          if (child.process) {
            stop(child.process, false);
          }
        }
      });
    }
    return entry->second;
  }

  void start(const pb::Ticket& ticket, const ProcessOwner& owner) {
    const auto [entry, fresh] = children_of(owner).try_emplace(ticket.worker());
    if (!fresh) {
      return;
    }
    const caf::strong_actor_ptr self = ctrl();
    entry->second.process = launcher_->start(ticket, [=, this](const std::string& how) {
      post_to(self, [=, this] { report_exit(ticket, owner, how); });
    });
  }

  void report_exit(const pb::Ticket& ticket, const ProcessOwner& owner, const std::string& how) {
    const auto children = owners_.find(owner);
    if (children == owners_.end()) {
      return;
    }
    pb::ProcessExited exited;
    *exited.mutable_ticket() = ticket;
    exited.set_how(how);
    send(owner, std::move(exited));
    mark_ended(children->second[ticket.worker()]);
  }

  static void mark_ended(Child& child) {
    child.process.reset();
    for (const auto& answer : std::exchange(child.waiting, {})) {
      answer(pb::Done());
    }
  }

  void stop(const std::shared_ptr<WorkerProcess>& process, bool force) {
    process->stop(force);
    if (!force) {
      after(stop_grace, [process] { process->stop(true); });
    }
  }

  std::shared_ptr<Launcher> launcher_;
  std::map<ProcessOwner, Children> owners_;
};

}  // namespace

Agent spawn_agent(Services& services, std::shared_ptr<Launcher> launcher) {
  return services.system.spawn<AgentActor>(services, std::move(launcher));
}

}  // namespace troupe
