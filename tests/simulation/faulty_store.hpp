#pragma once

#include "actors/store/run_store.hpp"
#include "tests/simulation/referee.hpp"
#include "tests/simulation/world/world.hpp"

namespace troupe::simulation {

inline constexpr const char* disk_is_full = "the simulated disk is full";

struct DiskFaults {
  Instant full_until;
  /// Kills the coordinator, either just before its next write or between that and the answer.
  std::function<void()> crash = {};
};

/// A real store, whose writes may fail. It lets go of its folder when its machine dies.
class FaultyStore final : public RunStore {
public:
  FaultyStore(World& world, DiskFaults& faults, Referee& referee, std::unique_ptr<RunStore> disk)
      : world_(world), faults_(faults), referee_(referee), disk_(std::move(disk)) {}

  void let_go() { disk_.reset(); }

  Result<pb::OpenedRun> open(const pb::OpenRun& request) override {
    return write([&] { return disk_->open(request); });
  }
  Result<> stage(const pb::SaveProgress& progress) override {
    return write([&] { return disk_->stage(progress); });
  }
  Result<pb::Saved> save(const pb::SaveProgress& progress) override {
    return write([&] { return disk_->save(progress); });
  }
  Result<> close(const pb::Run& run) override {
    return write([&] { return disk_->close(run); });
  }
  Result<> save_trials(const pb::SaveTrials& changes) override {
    return write(
        [&] { return disk_->save_trials(changes).map([&] { referee_.note_stored(changes); }); });
  }
  Result<> save_summary(const pb::Run& run) override {
    return write([&] { return disk_->save_summary(run); });
  }
  Result<> set_drained(const pb::Drain& drain) override {
    return write([&] { return disk_->set_drained(drain); });
  }
  Result<> save_stop(const pb::StopRun& stop) override {
    return write([&] { return disk_->save_stop(stop); });
  }
  Result<> remove(const std::string& id) override {
    return write([&] { return disk_->remove(id); });
  }
  Result<bool> repair() override { return disk_ ? disk_->repair() : false; }
  Result<pb::KeepChunks> list_needs() override { return disk_->list_needs(); }
  Result<pb::Recalled> recall() override { return disk_->recall(); }
  Result<pb::RunList> list(const pb::ListRuns& request) override { return disk_->list(request); }
  Result<pb::TrialPage> list_trials(const pb::ListTrials& request) override {
    return disk_->list_trials(request);
  }
  Result<pb::Checkpoint> take_checkpoint(const std::string& id) override {
    return disk_->take_checkpoint(id);
  }

private:
  template <class Write>
  std::invoke_result_t<Write> write(const Write& attempt) {
    // A job goes on to its next call even if its machine has died in the last.
    if (!disk_) {
      return fail("the machine has died");
    }
    const auto crash = std::exchange(faults_.crash, nullptr);
    const bool fails = world_.now() < faults_.full_until || (crash && world_.pick(2) == 0);
    std::invoke_result_t<Write> result = fails ? fail("{}", disk_is_full) : attempt();
    if (crash) {
      crash();
    }
    return result;
  }

  World& world_;
  DiskFaults& faults_;
  Referee& referee_;
  std::unique_ptr<RunStore> disk_;
};

}  // namespace troupe::simulation
