#include "actors/pool/fleet/quartermaster.hpp"

#include "actors/pool/fleet/fleet.hpp"
#include "actors/runtime/actor.hpp"

namespace troupe {
namespace {

/// Looks begin this often, and slow down while nothing changes: each may be a call to a shared
/// system.
constexpr Duration shortest_pause = 100ms;
constexpr Duration longest_pause = 5s;

Result<Fleet> make_fleet(const pb::StartFleet& request) {
  const pb::RunSpec& spec = request.run().spec();
  auto provider =
      TRY(make_provider(MachineOrder::of(spec, request.listening(), request.run().folder())));
  const FleetSize size = TRY(FleetSize::of(spec, provider->hosts().size()));
  return Fleet(std::move(provider), size, spec.experiment().pool());
}

class QuartermasterActor final : public Actor<Quartermaster> {
public:
  QuartermasterActor(caf::actor_config& config, Services& node, Scheduler scheduler,
                     Watcher watcher)
      : Actor(config, node), scheduler_(std::move(scheduler)), watcher_(std::move(watcher)) {}

  const char* name() const override { return "quartermaster"; }

private:
  /// Touched only on its thread.
  struct Crew {
    pb::StartFleet request;
    std::optional<Fleet> fleet;
  };

  struct Supply {
    std::string fleet;
    std::shared_ptr<Crew> crew;
    std::unique_ptr<Executor> thread;
    /// The nodes and the queue at the last look, and when the next is due without a change in
    /// those.
    std::string seen = {};
    Duration pause = shortest_pause;
    Instant due = {};
  };

  Behavior make_behavior() override {
    return {
        [this](pb::StartFleet& request) {
          const std::string run = request.run().id();
          const std::string fleet = request.run().spec().fleet();
          const auto crew = std::make_shared<Crew>(Crew{std::move(request), {}});
          supplies_.insert_or_assign(run, Supply{fleet, crew, make_executor("fleet")});
          check(run, crew);
        },
        [this](const pb::StopFleet& request) -> Later<pb::Done> {
          stop(request, answer_later<pb::Done>());
          return {};
        },
    };
  }

  void release() override {
    for (auto& [run, supply] : std::exchange(supplies_, {})) {
      supply.thread->post([last_use = std::move(supply.crew)] {});
    }
    scheduler_ = nullptr;
    watcher_ = nullptr;
  }

  /// Null once that crew's run has ended, even if it has begun again.
  Supply* find(const std::string& run, const std::weak_ptr<Crew>& crew) {
    const auto found = supplies_.find(run);
    return found != supplies_.end() && found->second.crew == crew.lock() ? &found->second : nullptr;
  }

  void check(const std::string& run, const std::weak_ptr<Crew>& crew) {
    const Supply* supply = find(run, crew);
    if (supply == nullptr) {
      return;
    }
    pb::ListNodes question;
    question.set_fleet(supply->fleet);
    ask<pb::NodeList>(
        scheduler_, {},
        [=, this](const Result<pb::NodeList>& nodes) {
          if (Supply* still = find(run, crew);
              still != nullptr && nodes && is_due(*still, *nodes)) {
            tend(run, *still, *nodes);
          } else {
            after(shortest_pause, [=, this] { check(run, crew); });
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
        [crew = supply.crew, nodes, at = now()]() -> Result<Fleet::News> {
          Fleet& fleet =
              crew->fleet ? *crew->fleet : crew->fleet.emplace(TRY(make_fleet(crew->request)));
          return fleet.tend(nodes, at);
        },
        [this, run, crew = std::weak_ptr(supply.crew)](const Result<Fleet::News>& news) {
          if (Supply* still = find(run, crew)) {
            pass_on(run, news ? *news : Fleet::News{{}, {}, news.error().text()});
            const bool unsettled = news && news->unsettled;
            still->pause = std::min(still->pause * (unsettled ? 9 : 16) / 8, longest_pause);
            still->due = now() + still->pause;
            after(shortest_pause, [=, this] { check(run, crew); });
          }
        });
  }

  void pass_on(const std::string& run, const Fleet::News& news) {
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

  void stop(const pb::StopFleet& request, const std::function<void(Result<pb::Done>)>& answer) {
    auto entry = supplies_.extract(request.run());
    if (entry.empty()) {
      answer(pb::Done());
      return;
    }
    offload(
        *entry.mapped().thread,
        [crew = std::move(entry.mapped().crew),
         keep = request.keep_machines()]() -> Result<pb::Done> {
          const Result<> released = crew->fleet && !keep ? crew->fleet->release_all() : Result<>();
          crew->fleet.reset();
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

Quartermaster spawn_quartermaster(Services& services, Scheduler scheduler, Watcher watcher) {
  return services.system.spawn<QuartermasterActor>(services, std::move(scheduler),
                                                   std::move(watcher));
}

}  // namespace troupe
