#include "tests/simulation/storm.hpp"

#include <spdlog/sinks/base_sink.h>

#include "tests/simulation/user.hpp"
#include "tests/support/support.hpp"

namespace troupe::simulation {
namespace {

using testing::must;

constexpr std::size_t node_count = 3;
/// Faults last up to this long, which is on either side of both the link timeout and the lease.
constexpr Duration longest_fault = 14s;

/// What the actors log as they recover, and the name that each way goes by.
constexpr std::array<std::pair<std::string_view, std::string_view>, 17> signs_of_recovery{{
    {"goes on on the", "a restarted coordinator takes up a run"},
    {"its lease has run out", "a job runs again after a lost node's lease"},
    {"was restarted; it", "a job runs again on news of a node's restart"},
    {"cut off for longer than its lease", "a job runs again after its keeper stopped it"},
    {"order to start it was lost", "a job runs again as its order was lost"},
    {"it regroups", "an elastic job regroups"},
    {"it was preempted", "a preempted job goes back into the queue"},
    {"restart 1 of", "a crashed job restarts"},
    {"trying again until it works", "a failed commit is repeated"},
    {"(signal 9); starting another\n", "a dead worker is replaced"},
    {"from the last checkpoint", "a dead trainer is replaced"},
    {"moves to the next free node", "a lost node's worker moves"},
    {"could not start it", "work that a node could not start runs elsewhere or later"},
    {"is set aside, as its disk", "a node with a full disk is set aside"},
    {"is set aside, as it is short", "a node that is short of descriptors is set aside"},
    {"its keeper was killed", "a job runs again after its keeper was killed"},
    {"times in a row", "a job that keeps bringing its node down fails"},
}};

/// Takes the place of the default logger while it lives.
class Chronicle {
public:
  Chronicle(World& world, std::string& story) : before_(spdlog::default_logger()) {
    spdlog::set_default_logger(
        std::make_shared<spdlog::logger>("", std::make_shared<Sink>(world, story)));
  }
  Chronicle(const Chronicle&) = delete;
  Chronicle& operator=(const Chronicle&) = delete;
  ~Chronicle() { spdlog::set_default_logger(before_); }

private:
  struct Sink final : spdlog::sinks::base_sink<spdlog::details::null_mutex> {
    Sink(World& timekeeper, std::string& text) : world(timekeeper), story(text) {}

    void sink_it_(const spdlog::details::log_msg& entry) override {
      story +=
          fmt::format("{:8.3f} {}\n", to_seconds(world.now().time_since_epoch()), entry.payload);
    }
    void flush_() override {}

    World& world;
    std::string& story;
  };

  std::shared_ptr<spdlog::logger> before_;
};

std::string choose_experiment(World& world) {
  const auto any = [&](std::initializer_list<const char*> choices) {
    return *(choices.begin() + world.pick(choices.size()));
  };
  const std::string job = fmt::format(
      "{}job: {{max_restarts: 100, max_lost_attempts: 100, resources: {{cpus: 0.5, gpus: {}}}, "
      "command: ",
      any({"", "", "preemptible: true, ", "priority: 1, "}), 1 + world.pick(2));
  if (world.pick(20) == 0) {
    return "job: {command: [killer], resources: {cpus: 0.5}}";
  }
  switch (world.pick(7)) {
    case 0: {
      const char* strategy = any({"gradient", "snes", "{params: {estimator: ridge}}"});
      return fmt::format(
          "pool: {{workers: 2}}, train: {{generations: 40, population: 6, strategy: {}, objective: "
          "{{type: rastrigin, params: {{dimension: {}}}}}}}",
          strategy, any({"20", "20", "4100"}));
    }
    case 1: {
      const char* saves = any({"", ", checkpoint_dir: saves"});
      return job + fmt::format("[program], nodes: {}{}}}", any({"1", "2", "3"}), saves);
    }
    case 2:
      return job + "[program], nodes: {min: 1, max: 3}}";
    case 3:
      return job + "[program, '{x}']}, tune: {space: {x: [1, 2, 3, 4, 5, 6, 7, 8]}}";
    case 4:
      return job + fmt::format(
                       "[program, '{{x}}', '{{epochs}}', '{{repeat}}']}}, tune: {{space: {{x: "
                       "{{low: 0, high: 1}}}}, metric: "
                       "loss, searcher: sobol, run_best: true, repeats: {}, {}{}}}",
                       any({"1", "1", "2"}),
                       any({"trials: 6, budget: {name: epochs, max: 4}, scheduler: {type: halving, "
                            "params: {factor: 2}}",
                            "trials: 4, budget: {name: epochs, step: 2, max: 6}, scheduler: pbt"}),
                       any({"", ", parallel: 2"}));
    default: {
      const char* searcher = any({"random", "sobol", "tpe"});
      return job + fmt::format(
                       "[program, '{{x}}']}}, tune: {{space: {{x: {{low: 0, high: 1}}}}, metric: "
                       "loss, trials: 14, searcher: {}, run_best: {{job.nodes: 2}}{}}}",
                       searcher, any({"", ", parallel: 2", ", early_stop: median"}));
    }
  }
}

class Storm {
public:
  explicit Storm(std::uint64_t seed)
      : cluster_(testing::parts(), seed, 0, folder_.path() / "state"), world_(cluster_.world()) {}

  StormReport run() {
    StormReport report;
    const Chronicle chronicle(world_, report.story);
    world_.longest_job = world_.pick(4) == 0 ? 20ms : 200ms;
    start_coordinator();
    for (std::size_t node = 0; node < node_count; ++node) {
      start_node(node);
    }
    User& user = user_.emplace(cluster_);
    for (auto runs = 2 + world_.pick(3); runs > 0; --runs) {
      const std::string text = fmt::format("{{name: run{}, {}}}", runs, choose_experiment(world_));
      spdlog::info(text);
      user.submit_at(world_.now() + world_.up_to(8s), request_for(text));
    }

    world_.troubled = true;
    for (auto faults = 3 + world_.pick(10); faults > 0; --faults) {
      wait_for([] { return false; }, world_.up_to(4s));
      strike();
    }
    world_.troubled = false;
    spdlog::info("the faults stop");
    finish(user);
    cluster_.head().kill();
    user.doubt();
    finish(user);

    report.verdict = cluster_.referee().verdict();
    report.recoveries = cluster_.referee().recoveries;
    report.steps = world_.counts().steps;
    for (const auto& [sign, name] : signs_of_recovery) {
      std::uint64_t& count = report.recoveries[std::string(name)];
      for (auto at = report.story.find(sign); at != std::string::npos;
           at = report.story.find(sign, at + 1)) {
        ++count;
      }
    }
    return report;
  }

private:
  [[nodiscard]] pb::Submit request_for(std::string_view text) const {
    const Path file = folder_.path() / "run.yaml";
    must(write_file(file, {text}));
    return must(read_submission({.file = file, .standing = true}, testing::parts())).request;
  }

  bool wait_for(const std::function<bool()>& done, Duration limit) {
    return world_.run_until([&] { return !cluster_.referee().verdict().empty() || done(); }, limit);
  }

  void finish(const User& user) {
    if (!wait_for([&] { return user.content(); }, 10min)) {
      cluster_.referee().broken("everything finishes", user.awaited());
    } else if (!wait_for(
                   [this] {
                     return cluster_.processes().empty() && cluster_.processes(false).empty();
                   },
                   1min)) {
      cluster_.referee().broken("everything finishes", "a service's process is left");
    }
  }

  /// As a service manager would: whatever dies comes back, mostly soon.
  void revive_with(Machine& machine, const std::function<void()>& start) {
    machine.when_killed([&world = world_, start] {
      world.at(world.now() + world.up_to(world.pick(3) == 0 ? longest_fault : 1s), start);
    });
  }

  void start_coordinator() {
    spdlog::info("the coordinator starts");
    cluster_.start_coordinator();
    revive_with(cluster_.head(), [this] { start_coordinator(); });
  }

  void start_node(std::size_t number) {
    nodes_[number] = &cluster_.add_node(2, fmt::format("node{}", number), world_.pick(3) == 0);
    revive_with(*nodes_[number], [this, number] { start_node(number); });
  }

  /// These two return what they have done.
  const char* sicken(Ailments& ailments, Instant until) {
    switch (world_.pick(4)) {
      case 0:
        ailments.disk_full_until = until;
        return "its disk is full";
      case 1:
        ailments.short_of_descriptors_until = until;
        return "it is short of descriptors";
      case 2:
        ailments.keepers_frozen_until = until;
        return "its keepers are frozen";
      default:
        ailments.kill_keepers();
        return "its keepers are killed";
    }
  }

  const char* block_terminal(Instant until) {
    user_.value().stop_reading_until(until);  // NOLINT(bugprone-unchecked-optional-access)
    return "the terminal of the user who follows its runs is blocked";
  }

  void strike() {
    const std::size_t number = world_.pick(node_count + 2);
    Machine& victim = number < node_count ? *nodes_[number] : cluster_.head();
    const Instant until = world_.now() + world_.up_to(longest_fault);
    const auto tell = [&](std::string_view what) {
      spdlog::info("FAULT ({}, until {:.3f}): {}",
                   number < node_count ? fmt::format("node{}", number) : "coordinator",
                   to_seconds(until.time_since_epoch()), what);
    };
    Wire& wire = victim.wire();
    if (world_.pick(4) == 0) {
      tell(number < node_count ? sicken(cluster_.ailments_of(fmt::format("node{}", number)), until)
                               : block_terminal(until));
      return;
    }
    switch (world_.pick(13)) {
      case 0:
        tell("it loses power");
        wire.mute_until = until;
        victim.kill();
        number < node_count ? void() : cluster_.local_node().kill();
        break;
      case 1:
        tell("it is killed");
        victim.kill();
        break;
      case 2:
        tell("it freezes");
        victim.freeze_until(until);
        break;
      case 3:
        tell("it is cut off");
        wire.deaf_until = wire.mute_until = until;
        break;
      case 4:
        tell("it can send, but not receive");
        wire.deaf_until = until;
        break;
      case 5:
        tell("it can receive, but not send");
        wire.mute_until = until;
        break;
      case 6:
        tell("its connections are reset");
        ++wire.resets;
        break;
      case 7:
        tell("the coordinator's disk is full");
        cluster_.disk().full_until = until;
        break;
      case 8:
        tell("the coordinator will crash at its next write");
        cluster_.disk().crash = [this] { cluster_.head().kill(); };
        break;
      case 9:
        tell("the worker processes are killed");
        std::ranges::for_each(cluster_.processes(), &Machine::kill);
        break;
      case 10:
        tell("the trainers are killed");
        std::ranges::for_each(cluster_.processes(false), &Machine::kill);
        break;
      default:
        tell("its connections keep breaking, with messages under way");
        wire.flaky_until = until;
    }
  }

  testing::TemporaryFolder folder_;
  /// Before the cluster, whose end still calls on it.
  std::optional<User> user_;
  Cluster cluster_;
  World& world_;
  std::array<Machine*, node_count> nodes_{};
};

}  // namespace

StormReport weather_storm(std::uint64_t seed) { return Storm(seed).run(); }

}  // namespace troupe::simulation
