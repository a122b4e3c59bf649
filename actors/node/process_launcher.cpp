#include "actors/node/process_launcher.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <deque>
#include <mutex>

#include "actors/node/assignment_work.hpp"
#include "actors/node/use_meter.hpp"

namespace troupe {
namespace {

constexpr Duration idle_slot_lifetime = 10s;

/// A keeper and the thread that attends to it.
struct Slot {
  Slot(std::unique_ptr<Executor> executor, const NodeDirectory& directory)
      : thread(std::move(executor)), slot(std::make_shared<ProcessSlot>(directory)) {}
  Slot(const Slot&) = delete;
  Slot& operator=(const Slot&) = delete;
  /// Ending a keeper waits for it, so that happens on its own thread.
  ~Slot() {
    thread->post([last_use = std::move(slot)] {});
  }

  std::unique_ptr<Executor> thread;
  std::shared_ptr<ProcessSlot> slot;
  Instant idle_since;
  /// Whose warm spare its keeper has.
  std::string warm_for;
};

class KeeperLauncher final : public ProcessLauncher,
                             public std::enable_shared_from_this<KeeperLauncher> {
public:
  KeeperLauncher(std::shared_ptr<NodeDirectory> directory, const Registry& registry,
                 std::function<std::unique_ptr<Executor>()> make_thread)
      : directory_(std::move(directory)),
        registry_(registry),
        make_thread_(std::move(make_thread)) {}

  [[nodiscard]] const std::string& incarnation() const override { return directory_->incarnation; }
  [[nodiscard]] Duration lease_time() const override { return LeaseClock::now(); }
  void set_lease_end(Duration end) override { directory_->lease.set_end(end); }
  void set_contact_end(Duration end) override { directory_->lease.set_contact_end(end); }

  pb::NodeHealth check_health(bool thorough) override { return upkeep_->check_health(thorough); }

  void clear_leftovers(const Path& store, const ArtifactCalls& coordinator) override {
    upkeep_->clear_leftovers(store, coordinator);
  }

  pb::NodeUse measure_use(const pb::NodeInfo& node, bool idle) override {
    if (idle) {
      meter_.reset();
      return {};
    }
    return (meter_ ? *meter_ : meter_.emplace()).measure(node);
  }

  std::shared_ptr<LocalAssignment> prepare(pb::StartAssignment plan, const NodeAddresses& where,
                                           std::function<void()> wake_agent) override {
    return std::make_shared<AssignmentWork>(
        std::move(plan), upkeep_, where, registry_, std::move(wake_agent),
        [self = shared_from_this()](const std::string& warm_for,
                                    std::function<void(ProcessSlot&)> work,
                                    std::function<void()> then) {
          const std::shared_ptr<Slot> slot = self->take_slot(warm_for);
          slot->thread->post([self, slot, work = std::move(work), then = std::move(then)] {
            work(*slot->slot);
            self->give_back(slot);
            then();
          });
        });
  }

  bool tidy() override {
    const std::scoped_lock lock(mutex_);
    while (!idle_.empty() && Clock::now() - idle_.front()->idle_since > idle_slot_lifetime) {
      idle_.pop_front();
    }
    return !idle_.empty();
  }

  void close() override {
    const std::scoped_lock lock(mutex_);
    closed_ = true;
    idle_.clear();
  }

private:
  /// Another's spare is not given up to save starting a keeper.
  std::shared_ptr<Slot> take_slot(const std::string& warm_for) {
    const std::scoped_lock lock(mutex_);
    auto found = std::ranges::find(idle_.rbegin(), idle_.rend(), warm_for, &Slot::warm_for);
    if (found == idle_.rend()) {
      found = std::ranges::find(idle_.rbegin(), idle_.rend(), "", &Slot::warm_for);
    }
    std::shared_ptr<Slot> slot;
    if (found == idle_.rend()) {
      slot = std::make_shared<Slot>(make_thread_(), *directory_);
    } else {
      slot = std::move(*found);
      idle_.erase(std::next(found).base());
    }
    slot->warm_for = warm_for;
    return slot;
  }

  void give_back(const std::shared_ptr<Slot>& slot) {
    const std::scoped_lock lock(mutex_);
    // One whose cancellation could not be made, for lack of descriptors, is of no further use.
    if (!closed_ && slot->slot->workplace.cancellation.fd() >= 0) {
      idle_.emplace_back(slot)->idle_since = Clock::now();
    }
  }

  std::shared_ptr<NodeDirectory> directory_;
  std::shared_ptr<NodeUpkeep> upkeep_ = std::make_shared<NodeUpkeep>(directory_);
  const Registry& registry_;
  std::optional<UseMeter> meter_;
  std::function<std::unique_ptr<Executor>()> make_thread_;
  std::mutex mutex_;
  std::deque<std::shared_ptr<Slot>> idle_;
  bool closed_ = false;
};

}  // namespace

std::shared_ptr<ProcessLauncher> open_process_launcher(
    std::shared_ptr<NodeDirectory> directory, const Registry& registry,
    std::function<std::unique_ptr<Executor>()> make_thread) {
  return std::make_shared<KeeperLauncher>(std::move(directory), registry, std::move(make_thread));
}

}  // namespace troupe
