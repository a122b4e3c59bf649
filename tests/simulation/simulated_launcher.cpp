#include "tests/simulation/simulated_launcher.hpp"

#include <unistd.h>

#include <csignal>

#include "actors/experiment/run_record.hpp"
#include "actors/tuner/metrics/metric_reader.hpp"
#include "tests/simulation/simulated_saves.hpp"

namespace troupe::simulation {
namespace {

constexpr int lines_per_program = 4;

struct Keepers : Surroundings {
  /// What keeps the node from starting anything. Only a thorough look finds a lack of descriptors.
  [[nodiscard]] std::string trouble(bool thorough) const {
    if (world.now() < ailments.disk_full_until) {
      return "its disk is full";
    }
    return thorough && world.now() < ailments.short_of_descriptors_until
               ? "it is short of descriptors"
               : "";
  }
  [[nodiscard]] Duration lateness() const {
    return world.now() < ailments.keepers_frozen_until ? 250ms : 0ms;
  }

  Instant lease_end = Instant::max();
  unsigned lapses = 0;
};

class SimulatedAssignment final : public LocalAssignment,
                                  public std::enable_shared_from_this<SimulatedAssignment> {
public:
  SimulatedAssignment(std::shared_ptr<Keepers> keepers, pb::StartAssignment plan,
                      std::function<void()> wake)
      : keepers_(std::move(keepers)),
        world_(keepers_->world),
        plan_(std::move(plan)),
        log_(keepers_->folder, plan_.job().log_limit()),
        no_reports_(keepers_->folder, 0),
        notes_(initial_state(plan_), [&node = keepers_->node, &world = world_,
                                      wake = std::move(wake)] { node.at(world.now(), wake); }),
        metrics_(plan_, plan_.processes(0).rank()) {}

  [[nodiscard]] const pb::StartAssignment& plan() const override { return plan_; }
  Spool& log(std::size_t /*process*/) override { return log_; }
  Spool& reports(std::size_t /*process*/) override { return no_reports_; }
  AssignmentNotes& notes() override { return notes_; }
  [[nodiscard]] bool stopped() const override { return stopped_; }
  [[nodiscard]] bool abandoned() const override { return abandoned_; }

  void start(int /*process*/, ArtifactCalls /*artifact store*/,
             std::function<void()> on_end) override {
    on_end_ = std::move(on_end);
    keepers_->node.when_killed([assignment = weak_from_this()] {
      if (const auto alive = assignment.lock()) {
        alive->end(pb::Exit::ENDED, SIGKILL);
      }
    });
    after(world_.up_to(30ms), [this, stopped_before = stopped_] {
      if (stopped_before) {
        end(pb::Exit::STOPPED, 0);
      } else if (const std::string trouble = keepers_->trouble(true); !trouble.empty()) {
        end(pb::Exit::NOT_STAGED, 0, trouble);
      } else {
        restore();
      }
    });
  }

  void take(const pb::MirrorSteps& steps) override { saves_ ? saves_->take(steps) : void(); }

  /// The program runs on until the node has found and ended its tree.
  void lose_keeper() {
    if (program_ != nullptr || process_ != nullptr) {
      after(world_.up_to(100ms),
            [this] { end(pb::Exit::NODE_FAULT, SIGKILL, "its keeper was killed"); });
    }
  }

  void meet(const pb::Rendezvous& /*rendezvous*/) override {
    if (on_end_ && program_ == nullptr) {
      begin();
    }
  }

  /// Half of the programs catch the signal, and exit with 0.
  void stop(pb::Exit::Cause cause) override {
    if (!std::exchange(stopped_, true)) {
      after(world_.up_to(program_ != nullptr || process_ != nullptr ? 2s : 1ms),
            [this, cause] { end(cause, world_.pick(2) == 0 ? SIGTERM : 0); });
    }
  }

  void abandon() override {
    abandoned_ = stopped_ = true;
    if (on_end_) {
      ++keepers_->referee.recoveries["a node kills a task that was given up"];
      after(world_.up_to(500ms) + keepers_->lateness(),
            [this] { end(pb::Exit::STOPPED, SIGKILL); });
    }
  }

private:
  /// Unless it has ended by then.
  void after(Duration delay, std::function<void()> step) {
    world_.at(world_.now() + delay, [assignment = weak_from_this(), step = std::move(step)] {
      if (const auto alive = assignment.lock(); alive && alive->on_end_) {
        step();
      }
    });
  }

  void restore() {
    if (plan_.job().has_checkpoint_dir() && !saves_) {
      saves_.emplace(plan_, notes_, keepers_->referee, keepers_->folder, keepers_->store_works);
    }
    if (const std::optional<int> step = saves_ ? saves_->restore() : 0) {
      first_line_ = std::min(*step, lines_per_program - 1);
      plan_.nodes() == 1 ? begin() : take_endpoint();
    } else {
      after(500ms, [this] { restore(); });
    }
  }

  void take_endpoint() {
    notes_.change([this](pb::AssignmentState& state) {
      state.mutable_endpoint()->add_ranks(plan_.processes(0).rank());
    });
    notes_.hurry();
  }

  void begin() {
    watch_lease();
    if (stopped_ || !on_end_) {
      return;
    }
    if (plan_.has_service()) {
      process_ = &keepers_->start_process(plan_.service());
      process_->when_killed([assignment = weak_from_this()] {
        if (const auto alive = assignment.lock()) {
          alive->after(alive->world_.up_to(10ms),
                       [&ended = *alive] { ended.end(pb::Exit::ENDED, SIGKILL); });
        }
      });
      return;
    }
    program_ = &keepers_->referee.begin(plan_, [keepers = keepers_, lapses = keepers_->lapses] {
      return keepers->node.dead() || keepers->lapses != lapses ||
             keepers->lease_end <= keepers->world.now();
    });
    // Some last longer than a lease.
    pace_ = world_.up_to(world_.pick(plan_.has_trial() ? 8 : 2) == 0 ? 6s : 500ms);
    if (plan_.processes(0).command().argv(0) == "killer") {
      after(world_.up_to(1s), [this] { stopped_ ? void() : keepers_->node.kill(); });
    } else {
      print(lines_per_program - 1 - first_line_);
    }
  }

  void watch_lease() {
    if (keepers_->lease_end <= world_.now()) {
      ++keepers_->referee.recoveries["a keeper stops its program as the lease ends"];
      end(pb::Exit::LEASE_RAN_OUT, SIGKILL);
    } else {
      after(keepers_->lease_end - world_.now() + keepers_->lateness(), [this] { watch_lease(); });
    }
  }

  void print(int lines_to_come) {
    const std::string line = fmt::format(
        "{} {} loss: {}\n", plan_.trial().budget() > 0 ? "step" : "epoch",
        lines_per_program - lines_to_come, true_loss(plan_.trial().point()) + lines_to_come);
    log_.add(line);
    program_->printed += line;
    if (metrics_.hear(STDOUT_FILENO, line)) {
      notes_.change(
          [this](pb::AssignmentState& state) { metrics_.write_to(*state.mutable_ranks(0)); });
    }
    saves_ ? saves_->begin_save(lines_per_program - lines_to_come) : void();
    go_on(lines_to_come);
  }

  void go_on(int lines_to_come) {
    if (saves_ && !stopped_ && !saves_->advance()) {
      after(100ms, [this, lines_to_come] { go_on(lines_to_come); });
      return;
    }
    after(pace_, [this, lines_to_come] {
      if (stopped_) {
        return;
      }
      if (world_.troubled && world_.pick(25) == 0) {
        end(pb::Exit::ENDED, SIGKILL);
      } else if (lines_to_come > 0) {
        print(lines_to_come - 1);
      } else {
        end(pb::Exit::ENDED, 0);
      }
    });
  }

  void end(pb::Exit::Cause cause, int signal, const std::string& detail = "") {
    if (!on_end_) {
      return;
    }
    pb::Exit exit;
    exit.set_rank(plan_.processes(0).rank());
    exit.set_cause(cause);
    exit.set_signal(signal);
    exit.set_detail(detail);
    if (process_ != nullptr) {
      exit.set_program("troupe");
      process_->kill();
    } else if (program_ != nullptr) {
      exit.set_program("program");
      Referee::end(*program_, exit);
    }
    notes_.change([&](pb::AssignmentState& state) {
      *state.add_exits() = exit;
      state.set_working(0);
    });
    std::exchange(on_end_, nullptr)();
  }

  std::shared_ptr<Keepers> keepers_;
  World& world_;
  pb::StartAssignment plan_;
  Spool log_;
  Spool no_reports_;
  AssignmentNotes notes_;
  MetricReader metrics_;
  /// Empty once it has ended.
  std::function<void()> on_end_;
  Referee::Process* program_ = nullptr;
  Machine* process_ = nullptr;
  std::optional<SimulatedSaves> saves_;
  int first_line_ = 0;
  Duration pace_{};
  bool stopped_ = false;
  bool abandoned_ = false;
};

class SimulatedProcessLauncher final : public ProcessLauncher {
public:
  SimulatedProcessLauncher(Keepers keepers, std::string incarnation)
      : keepers_(std::make_shared<Keepers>(std::move(keepers))),
        incarnation_(std::move(incarnation)) {
    keepers_->ailments.kill_keepers = [assignments = assignments_] {
      for (const auto& assignment : std::exchange(*assignments, {})) {
        if (const auto alive = assignment.lock()) {
          alive->lose_keeper();
        }
      }
    };
  }

  [[nodiscard]] const std::string& incarnation() const override { return incarnation_; }

  [[nodiscard]] Duration lease_time() const override {
    return keepers_->world.now().time_since_epoch();
  }

  void set_lease_end(Duration end) override {
    keepers_->lapses += keepers_->lease_end <= keepers_->world.now() ? 1 : 0;
    keepers_->lease_end = Instant(end);
  }

  std::shared_ptr<LocalAssignment> prepare(pb::StartAssignment plan, const NodeAddresses& /*where*/,
                                           std::function<void()> wake_agent) override {
    keepers_->referee.note_order(plan);
    auto assignment =
        std::make_shared<SimulatedAssignment>(keepers_, std::move(plan), std::move(wake_agent));
    assignments_->push_back(assignment);
    return assignment;
  }

  pb::NodeHealth check_health(bool thorough) override {
    pb::NodeHealth health;
    health.set_trouble(keepers_->trouble(thorough));
    return health;
  }

  bool tidy() override { return false; }
  void close() override {}

private:
  std::shared_ptr<Keepers> keepers_;
  std::string incarnation_;
  using Assignments = std::vector<std::weak_ptr<SimulatedAssignment>>;
  std::shared_ptr<Assignments> assignments_ = std::make_shared<Assignments>();
};

}  // namespace

std::shared_ptr<ProcessLauncher> simulate_process_launcher(Surroundings surroundings,
                                                           std::string incarnation) {
  return std::make_shared<SimulatedProcessLauncher>(Keepers{std::move(surroundings)},
                                                    std::move(incarnation));
}

}  // namespace troupe::simulation
