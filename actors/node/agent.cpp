#include "actors/node/agent.hpp"

#include "actors/runtime/transfer.hpp"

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
    /// Null until its plugins are here, and once it has ended. The entry stays, so that a repeated
    /// request starts nothing.
    std::shared_ptr<WorkerProcess> process;
    std::vector<Answer<pb::Done>> waiting;
    bool ended = false;
  };

  using Children = std::map<std::uint64_t, Child>;

  /// An owner's plugins, fetched once for all of its processes.
  struct Plugins {
    google::protobuf::RepeatedPtrField<pb::Plugin> fetched;
    std::vector<pb::StartProcess> waiting;
  };

  Behavior make_behavior() override {
    return {
        [this](const pb::StartProcess& request, const ProcessOwner& owner) {
          start(request, owner);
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
    plugins_.clear();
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
        plugins_.erase(owner);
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

  void start(const pb::StartProcess& request, const ProcessOwner& owner) {
    if (!children_of(owner).try_emplace(request.ticket().worker()).second) {
      return;
    }
    std::vector<pb::StartProcess>& waiting = plugins_[owner].waiting;
    waiting.push_back(request);
    if (waiting.size() == 1) {
      fetch_plugins(owner);
    }
  }

  void fetch_plugins(const ProcessOwner& owner) {
    Plugins& plugins = plugins_.at(owner);
    const auto& wanted = plugins.waiting.front().plugins();
    if (plugins.fetched.size() == wanted.size()) {
      for (const pb::StartProcess& request : std::exchange(plugins.waiting, {})) {
        start_child(request, owner, plugins);
      }
      return;
    }
    const pb::FileDigest& next = wanted[plugins.fetched.size()];
    download(*this, owner, next.sha256(),
             [this, owner, file = next.path()](Result<std::string> library) {
               const auto entry = plugins_.find(owner);
               if (entry == plugins_.end()) {
                 return;
               }
               if (!library) {
                 for (const pb::StartProcess& request : std::exchange(entry->second.waiting, {})) {
                   report_exit(request.ticket(), owner,
                               fmt::format("never ran: cannot fetch {}: {}", file,
                                           library.error().message));
                 }
                 return;
               }
               pb::Plugin& plugin = *entry->second.fetched.Add();
               plugin.set_name(file);
               plugin.set_library(std::move(*library));
               fetch_plugins(owner);
             });
  }

  void start_child(const pb::StartProcess& request, const ProcessOwner& owner,
                   const Plugins& plugins) {
    const pb::Ticket& ticket = request.ticket();
    Child& child = children_of(owner).at(ticket.worker());
    if (child.ended) {
      return;
    }
    pb::ProcessSetup setup;
    *setup.mutable_ticket() = ticket;
    *setup.mutable_plugins() = plugins.fetched;
    *setup.mutable_allocation() = request.allocation();
    *setup.mutable_files() = request.files();
    const caf::strong_actor_ptr self = ctrl();
    child.process = launcher_->start(std::move(setup), [=, this](const std::string& how) {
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
    child.ended = true;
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
  std::map<ProcessOwner, Plugins> plugins_;
};

}  // namespace

Agent spawn_agent(Services& services, std::shared_ptr<Launcher> launcher) {
  return services.system.spawn<AgentActor>(services, std::move(launcher));
}

}  // namespace troupe
