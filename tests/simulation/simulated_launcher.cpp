#include "tests/simulation/simulated_launcher.hpp"

#include <unistd.h>

#include <csignal>

#include "actors/experiment/run_record.hpp"
#include "actors/tuner/metrics/metric_reader.hpp"

namespace troupe::simulation {
namespace {

constexpr int lines_per_program = 4;

struct Keepers {
  World& world;
  Machine& node;
  Referee& referee;
  Path folder;
  StartProcess start_process;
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
  [[nodiscard]] const Spool& log(std::size_t /*process*/) const override { return log_; }
  [[nodiscard]] const Spool& reports(std::size_t /*process*/) const override { return no_reports_; }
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
      } else {
        plan_.nodes() == 1 ? begin() : take_endpoint();
      }
    });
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
      after(world_.up_to(500ms), [this] { end(pb::Exit::STOPPED, SIGKILL); });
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
    print(lines_per_program - 1);
  }

  void watch_lease() {
    if (keepers_->lease_end <= world_.now()) {
      ++keepers_->referee.recoveries["a keeper stops its program as the lease ends"];
      end(pb::Exit::LEASE_RAN_OUT, SIGKILL);
    } else {
      after(keepers_->lease_end - world_.now(), [this] { watch_lease(); });
    }
  }

  void print(int lines_to_come) {
    const std::string line = fmt::format("epoch {} loss: {}\n", lines_per_program - lines_to_come,
                                         true_loss(plan_.trial().point()) + lines_to_come);
    log_.add(line);
    program_->printed += line;
    if (metrics_.hear(STDOUT_FILENO, line)) {
      notes_.change(
          [this](pb::AssignmentState& state) { metrics_.write_to(*state.mutable_ranks(0)); });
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

  void end(pb::Exit::Cause cause, int signal) {
    if (!on_end_) {
      return;
    }
    pb::Exit exit;
    exit.set_rank(plan_.processes(0).rank());
    exit.set_cause(cause);
    exit.set_signal(signal);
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
  Duration pace_{};
  bool stopped_ = false;
  bool abandoned_ = false;
};

class SimulatedProcessLauncher final : public ProcessLauncher {
public:
  SimulatedProcessLauncher(Keepers keepers, std::string incarnation)
      : keepers_(std::make_shared<Keepers>(std::move(keepers))),
        incarnation_(std::move(incarnation)) {}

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
    return std::make_shared<SimulatedAssignment>(keepers_, std::move(plan), std::move(wake_agent));
  }

  bool tidy() override { return false; }
  void close() override {}

private:
  std::shared_ptr<Keepers> keepers_;
  std::string incarnation_;
};

}  // namespace

std::shared_ptr<ProcessLauncher> simulate_process_launcher(World& world, Machine& node,
                                                           Referee& referee,
                                                           std::string incarnation, Path folder,
                                                           StartProcess start_process) {
  return std::make_shared<SimulatedProcessLauncher>(
      Keepers{world, node, referee, std::move(folder), std::move(start_process)},
      std::move(incarnation));
}

}  // namespace troupe::simulation
