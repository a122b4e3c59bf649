#include "actors/scheduler/autoscaler/autoscaler.hpp"

#include <algorithm>

#include "actors/experiment/run_record.hpp"
#include "actors/runtime/actor.hpp"
#include "actors/scheduler/autoscaler/pool_calls.hpp"
#include "troupe/pool_manager.hpp"

namespace troupe {
namespace {

/// Checks of the machines begin this often, and slow down while nothing changes.
constexpr Duration shortest_pause = 100ms;
constexpr Duration longest_pause = 5s;
constexpr Duration releasing_time = 5s;

class AutoscalerActor final : public Actor<Autoscaler> {
public:
  AutoscalerActor(caf::actor_config& config, Services& node, const pb::Run& run, PoolCalls calls,
                  Scheduler scheduler, Watcher watcher)
      : Actor(config, node),
        run_(run.id()),
        node_group_(run.spec().node_group()),
        embedded_(is_embedded(run.spec())),
        calls_(std::move(calls)),
        scheduler_(std::move(scheduler)),
        watcher_(std::move(watcher)) {}

  const char* name() const override { return "autoscaler"; }

private:
  Behavior make_behavior() override {
    if (!node_group_.empty()) {
      watch_queue();
    }
    return {
        [this](const pb::DescribePool& request, const ManagerOwner& owner) -> Later<pb::PoolShape> {
          owner_ = owner;
          if (!node_group_.empty()) {
            answer_later<pb::PoolShape>()(pb::PoolShape());
            return {};
          }
          pb::PoolCall question;
          *question.mutable_describe() = request;
          call(question, [answer = answer_later<pb::PoolShape>()](const auto& news) {
            answer(news.map(&pb::PoolNews::shape));
          });
          return {};
        },
        [this](const pb::PlaceWorker& request) -> Later<pb::Placed> {
          // The workers of a node group only queue for its machines. The manager has no say, and
          // may be waiting for a slow command.
          if (!node_group_.empty()) {
            pb::Placed placed;
            placed.set_place(pb::Placed::LEASED_NODE);
            answer_later<pb::Placed>()(placed);
            return {};
          }
          pb::PoolCall question;
          *question.mutable_place() = request;
          call(question, [this, answer = answer_later<pb::Placed>()](const auto& news) {
            answer(news.map(&pb::PoolNews::placed));
            if (news && news->placed().has_nodes() && !std::exchange(has_placed_nodes_, true)) {
              watch_placed_nodes();
            }
          });
          return {};
        },
        [this](const pb::ReleaseMachines& request) -> Later<pb::Done> {
          release_machines(request, answer_later<pb::Done>());
          return {};
        },
    };
  }

  void release() override {
    if (thread_) {
      // Ending the manager's commands waits for them.
      thread_->post([last_use = std::exchange(calls_, nullptr)] {});
    }
    thread_.reset();
    scheduler_ = nullptr;
    watcher_ = nullptr;
    owner_ = nullptr;
    awaits_release_ = nullptr;
  }

  /// If the system is slow, a standing coordinator ends the run, and the manager's thread carries
  /// on. An embedded one must stay, since its end would be the thread's too.
  void release_machines(const pb::ReleaseMachines& request, Answer<pb::Done> answer) {
    released_ = true;
    awaits_release_ = std::move(answer);
    pb::PoolCall question;
    *question.mutable_release() = request;
    call(question, [this](const Result<pb::PoolNews>& news) {
      if (const Answer<pb::Done> then = std::exchange(awaits_release_, nullptr)) {
        then(news.map([](const pb::PoolNews&) { return pb::Done(); }));
      }
    });
    after(releasing_time, [this] {
      if (awaits_release_ && embedded_) {
        notify("waiting for the pool to take its machines back", false);
      } else if (const Answer<pb::Done> then = std::exchange(awaits_release_, nullptr)) {
        then(fail("the pool is slow to take them back, and is still being asked"));
      }
    });
  }

  void call(const pb::PoolCall& question, const Answer<pb::PoolNews>& then) {
    if (!thread_) {
      thread_ = make_executor("pool manager");
    }
    offload(*thread_, [calls = calls_, question] { return calls(question); }, then);
  }

  void watch_placed_nodes() {
    check_machines({}, [this] { watch_placed_nodes(); });
  }

  /// Asks the scheduler often, which is cheap, and the manager only when a check is due.
  void watch_queue() {
    pb::ListNodes question;
    question.set_node_group(node_group_);
    ask<pb::NodeList>(
        scheduler_, {},
        [this](const Result<pb::NodeList>& nodes) {
          const auto again = [this] { watch_queue(); };
          nodes&& is_due(*nodes) ? check_machines(*nodes, again) : after(shortest_pause, again);
        },
        question);
  }

  bool is_due(const pb::NodeList& nodes) {
    if (const std::pair seen(nodes.nodes_size(), nodes.queued());
        std::exchange(seen_, seen) != seen) {
      due_ = std::min(due_, now() + 5 * shortest_pause);
      pause_ = shortest_pause;
    }
    return now() >= due_ && !released_;
  }

  void check_machines(const pb::NodeList& nodes, const std::function<void()>& again) {
    pb::PoolCall question;
    *question.mutable_check() = nodes;
    call(question, [this, again](const Result<pb::PoolNews>& news) {
      if (!news) {
        notify(news.error().text(), true);
        return;
      }
      pass_on(*news);
      pause_ = std::min(pause_ * (news->unsettled() ? 9 : 16) / 8, longest_pause);
      due_ = now() + pause_;
      after(shortest_pause, again);
    });
  }

  void pass_on(const pb::PoolNews& news) {
    for (const pb::NodeExited& exit : news.exits()) {
      send(owner_, exit);
    }
    for (const pb::Drain& request : news.drain()) {
      ask<pb::NodeList>(scheduler_, {}, [](const Result<pb::NodeList>&) {}, request);
    }
    for (const std::string& text : news.notices()) {
      notify(text, false);
    }
    // It goes into a run's record, which takes only UTF-8.
    std::string delay = news.delay().substr(0, news.delay().find('\n'));
    std::ranges::replace_if(delay, [](unsigned char c) { return c > '~'; }, '?');
    if (std::exchange(delay_, delay) != delay) {
      pb::Notice notice;
      notice.set_run(run_);
      notice.set_machine_delay(delay_);
      send(watcher_, std::move(notice));
    }
    if (!news.shortage().empty()) {
      notify("the pool has too few machines: " + news.shortage(), true);
    }
  }

  void notify(const std::string& text, bool fatal) {
    pb::Notice notice;
    notice.set_run(run_);
    notice.set_text(text);
    notice.set_fatal(fatal);
    send(watcher_, std::move(notice));
  }

  std::string run_;
  std::string node_group_;
  bool embedded_;
  PoolCalls calls_;
  /// Absent until the manager is first needed, which for most jobs is never.
  std::unique_ptr<Executor> thread_;
  Scheduler scheduler_;
  Watcher watcher_;
  ManagerOwner owner_;
  bool has_placed_nodes_ = false;
  bool released_ = false;
  Answer<pb::Done> awaits_release_;
  /// As the watcher last heard it.
  std::string delay_;
  /// The number of nodes and whether work waited, when the scheduler was last asked.
  std::pair<int, bool> seen_;
  Duration pause_ = shortest_pause;
  Instant due_ = {};
};

void add_plugins(pb::PoolManagerSetup& setup, const std::map<std::string, std::string>& libraries) {
  for (const pb::FileDigest& file : setup.spec().plugins()) {
    if (const auto library = libraries.find(file.sha256()); library != libraries.end()) {
      pb::Plugin& plugin = *setup.add_plugins();
      plugin.set_name(file.path());
      plugin.set_library(library->second);
    }
  }
}

}  // namespace

Autoscaler spawn_autoscaler(Services& services, const pb::Run& run, const pb::Listening& listening,
                            const std::map<std::string, std::string>& libraries,
                            Scheduler scheduler, Watcher watcher) {
  pb::PoolManagerSetup setup;
  *setup.mutable_spec() = run.spec();
  *setup.mutable_listening() = listening;
  setup.set_run_folder(run.folder());
  // A standing coordinator never loads a plugin, so it does not know a plugin's manager.
  const bool known =
      services.registry.parse_params(PoolManager::kind, run.spec().experiment().pool().type(), "")
          .has_value();
  if (!known) {
    add_plugins(setup, libraries);
  }
  return services.system.spawn<AutoscalerActor>(
      services, run,
      known ? calls_here(services.registry, std::move(setup)) : calls_in_helper(std::move(setup)),
      std::move(scheduler), std::move(watcher));
}

}  // namespace troupe
