#include "actors/scheduler/autoscaler/autoscaler.hpp"

#include "actors/runtime/actor.hpp"
#include "actors/scheduler/autoscaler/node_group.hpp"

namespace troupe {
namespace {

/// Looks begin this often, and slow down while nothing changes: each may be a call to a shared
/// system.
constexpr Duration shortest_pause = 100ms;
constexpr Duration longest_pause = 5s;

Result<NodeGroup> make_node_group(const pb::StartNodeGroup& request) {
  const pb::RunSpec& spec = request.run().spec();
  auto provider =
      TRY(make_provider(MachineOrder::of(spec, request.listening(), request.run().folder())));
  const NodeGroupSize size = TRY(NodeGroupSize::of(spec, provider->hosts().size()));
  return NodeGroup(std::move(provider), size, spec.experiment().pool());
}

class AutoscalerActor final : public Actor<Autoscaler> {
public:
  AutoscalerActor(caf::actor_config& config, Services& node, Scheduler scheduler, Watcher watcher)
      : Actor(config, node), scheduler_(std::move(scheduler)), watcher_(std::move(watcher)) {}

  const char* name() const override { return "quartermaster"; }

private:
  /// Touched only on its thread.
  struct State {
    pb::StartNodeGroup request;
    std::optional<NodeGroup> node_group;
  };

  struct Supply {
    std::string node_group;
    std::shared_ptr<State> state;
    std::unique_ptr<Executor> thread;
    /// The nodes and the queue at the last look, and when the next is due without a change in
    /// those.
    std::string seen = {};
    Duration pause = shortest_pause;
    Instant due = {};
  };

  Behavior make_behavior() override {
    return {
        [this](pb::StartNodeGroup& request) {
          const std::string run = request.run().id();
          const std::string node_group = request.run().spec().node_group();
          const auto state = std::make_shared<State>(State{std::move(request), {}});
          supplies_.insert_or_assign(run, Supply{node_group, state, make_executor("fleet")});
          check(run, state);
        },
        [this](const pb::StopNodeGroup& request) -> Later<pb::Done> {
          stop(request, answer_later<pb::Done>());
          return {};
        },
    };
  }

  void release() override {
    for (auto& [run, supply] : std::exchange(supplies_, {})) {
      supply.thread->post([last_use = std::move(supply.state)] {});
    }
    scheduler_ = nullptr;
    watcher_ = nullptr;
  }

  /// Null once that crew's run has ended, even if it has begun again.
  Supply* find(const std::string& run, const std::weak_ptr<State>& state) {
    const auto found = supplies_.find(run);
    return found != supplies_.end() && found->second.state == state.lock() ? &found->second
                                                                           : nullptr;
  }

  void check(const std::string& run, const std::weak_ptr<State>& state) {
    const Supply* supply = find(run, state);
    if (supply == nullptr) {
      return;
    }
    pb::ListNodes question;
    question.set_node_group(supply->node_group);
    ask<pb::NodeList>(
        scheduler_, {},
        [=, this](const Result<pb::NodeList>& nodes) {
          if (Supply* still = find(run, state);
              still != nullptr && nodes && is_due(*still, *nodes)) {
            tend(run, *still, *nodes);
          } else {
            after(shortest_pause, [=, this] { check(run, state); });
          }
        },
        question);
  }

  bool is_due(Supply& supply, const pb::NodeList& nodes) {
    const std::string seen = fmt::format("{} {}", nodes.nodes_size(), nodes.queued());
    if (std::exchange(supply.seen, seen) != seen) {
      supply.due = std::min(supply.due, now() + 5 * shortest_pause);
      supply.pause = shortest_pause;
    }
    return now() >= supply.due;
  }

  void tend(const std::string& run, Supply& supply, const pb::NodeList& nodes) {
    offload(
        *supply.thread,
        [state = supply.state, nodes, at = now()]() -> Result<NodeGroup::News> {
          NodeGroup& node_group =
              state->node_group ? *state->node_group
                                : state->node_group.emplace(TRY(make_node_group(state->request)));
          return node_group.tend(nodes, at);
        },
        [this, run, state = std::weak_ptr(supply.state)](const Result<NodeGroup::News>& news) {
          if (Supply* still = find(run, state)) {
            pass_on(run, news ? *news : NodeGroup::News{{}, {}, news.error().text()});
            const bool unsettled = news && news->unsettled;
            still->pause = std::min(still->pause * (unsettled ? 9 : 16) / 8, longest_pause);
            still->due = now() + still->pause;
            after(shortest_pause, [=, this] { check(run, state); });
          }
        });
  }

  void pass_on(const std::string& run, const NodeGroup::News& news) {
    pb::Notice notice;
    notice.set_run(run);
    for (const std::string& text : news.notices) {
      notice.set_text(text);
      send(watcher_, notice);
    }
    for (const std::string& node : news.drain) {
      pb::Drain request;
      request.set_node(node);
      ask<pb::NodeList>(scheduler_, {}, [](const Result<pb::NodeList>&) {}, request);
    }
    if (!news.failure.empty()) {
      notice.set_text("the pool has too few machines: " + news.failure);
      notice.set_fatal(true);
      send(watcher_, notice);
    }
  }

  void stop(const pb::StopNodeGroup& request, const std::function<void(Result<pb::Done>)>& answer) {
    auto entry = supplies_.extract(request.run());
    if (entry.empty()) {
      answer(pb::Done());
      return;
    }
    offload(
        *entry.mapped().thread,
        [state = std::move(entry.mapped().state),
         keep = request.keep_machines()]() -> Result<pb::Done> {
          const Result<> released =
              state->node_group && !keep ? state->node_group->release_all() : Result<>();
          state->node_group.reset();
          return released.map([] { return pb::Done(); });
        },
        answer);
  }

  Scheduler scheduler_;
  Watcher watcher_;
  /// By run.
  std::map<std::string, Supply> supplies_;
};

}  // namespace

Autoscaler spawn_autoscaler(Services& services, Scheduler scheduler, Watcher watcher) {
  return services.system.spawn<AutoscalerActor>(services, std::move(scheduler), std::move(watcher));
}

}  // namespace troupe
