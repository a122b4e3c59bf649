#pragma once

#include <map>
#include <optional>
#include <set>

#include "actors/service/coordinator_link.hpp"
#include "actors/service/restart_budget.hpp"

namespace troupe {

/// Keeps a trainer or a driver supplied with workers. It has a number of slots, asks the job
/// manager for a worker for each, and replaces those that fail. It runs inside the service's actor.
class WorkerPool {
public:
  struct Setup {
    const pb::RunSpec& spec;
    /// What to spawn for each worker. It must be a PoolMember.
    pb::Spawn member;
    /// Of this process, for workers that are threads.
    Spawner spawner;
    PoolUser user;
    /// It hears of the workers too, and alone of those that it has wished for.
    PoolUser actor_host;
    std::function<void(pb::Notice)> notify;
  };

  WorkerPool(Actor<Service>& self, CoordinatorLink& link, Setup setup)
      : self_(self), link_(link), setup_(std::move(setup)) {}

  /// Replaces the workers that a new coordinator may not know of, and returns the others.
  std::vector<std::uint64_t> prepare_to_attach();
  /// Called each time that a coordinator has accepted the service.
  void attached();
  /// Ends the workers that are threads, and asks for no more.
  void stop();

  void note(const pb::WorkerNews& news);
  void note(const pb::PendingReason& reason);
  void note(const pb::TrainTotals& totals);
  void take(const pb::WorkerWish& wish);
  /// The command that a pool manager ran for a slot has ended.
  void note(const pb::NodeExited& exit);
  /// False if that worker is no longer wanted.
  bool welcome(const pb::ProcessReady& ready, const Spawner& spawner);

private:
  enum class Stage : std::uint8_t { queued, starting, preparing, ready };

  /// One try at filling a slot. Its replacement has a new number, so late news of it is ignored.
  struct Member {
    std::size_t slot;
    /// Why the slot left its last node, if it did. With nowhere else to go, the run fails of this.
    std::string moved_because = {};
    Stage stage = Stage::queued;
    bool thread = false;
    bool local = false;
    /// Whether the job manager has been asked for it.
    bool requested = false;
    pb::Allocation allocation = {};
    /// Whether its own link is down; and if the coordinator has lost its node, when and why.
    bool unreachable = false;
    std::optional<std::pair<Instant, std::string>> node_lost = {};
    caf::actor actor = {};
    /// The user's actor in whose code it has crashed.
    std::uint64_t culprit = 0;
    Instant ready_since = Instant::max();
  };

  /// A worker for a WorkerWish has the slot with this number plus the wish's.
  static constexpr std::size_t first_wish_slot = std::size_t{1} << 32;

  struct Losses {
    std::vector<std::string> reasons;
    /// By the incarnation of a node: when a loss there was last counted.
    std::map<std::string, Instant> last_counted;
  };
  struct Wish {
    pb::WorkerWish wanted;
    RestartBudget budget;
  };

  void open(const Result<pb::PoolShape>& shape);
  void add_slot();
  void fill(std::size_t slot, std::string moved_because = {});
  void request(std::uint64_t number, pb::Placed::Place place);
  void place(std::uint64_t number, const pb::Allocation& allocation);
  void spawn(std::uint64_t number, const Spawner& spawner, const pb::WorkerParams& own);
  void prepare(std::uint64_t number, const caf::actor& actor);
  void announce(std::uint64_t number, const std::string& interpreter);

  void fail_to_prepare(std::uint64_t number, const Error& error);
  void lose_contact(std::uint64_t number, const Error& error);
  /// `how` completes "worker 1 ...". It is `Fault::lost` if the worker crashed.
  void replace(std::uint64_t number, const Error& how);
  /// Moves a worker that has done nothing wrong, which spends no restart.
  void withdraw(std::uint64_t number, const std::string& reason);
  /// The same for one whose node has gone, unless that keeps happening and nothing gets done.
  void lose_with_node(std::uint64_t number, const std::string& reason);
  void give_up(const Member& member, const std::string& why);
  void fail_if_deserted(const std::string& reason);
  /// Ends the worker. If it was ready, the user hears `how`.
  Member remove(std::uint64_t number, const Error& how = {});
  /// The wish of that slot cannot be met.
  void refuse(std::size_t slot, const std::string& why);

  void notify(const std::string& text, const std::string& pending_reason = "") const;
  void tell_complaint();
  void remind_if_waiting(Duration delay, std::uint64_t reminder);
  Member* find(std::uint64_t number);
  [[nodiscard]] const pb::Resources& resources_of(const Member& member) const;
  /// Leaves out those that were wished for, unless the run has no others.
  [[nodiscard]] bool any_member(Stage first, Stage last) const;
  [[nodiscard]] const pb::Pool& settings() const { return setup_.spec.experiment().pool(); }
  static std::string describe(const Member& member);

  Actor<Service>& self_;
  CoordinatorLink& link_;
  Setup setup_;
  std::map<std::uint64_t, Member> members_;
  std::uint64_t last_number_ = 0;
  /// One for each slot.
  std::vector<RestartBudget> budgets_;
  /// By slot.
  std::map<std::size_t, Wish> wishes_;
  /// Whether to keep asking for one more worker, up to this many.
  bool grows_ = false;
  unsigned most_slots_ = 0;
  bool stopped_ = false;
  std::set<std::string> bad_nodes_;
  /// A training's count, and by slot how each worker has been lost since that last changed.
  std::uint64_t evaluations_ = 0;
  std::map<std::size_t, Losses> losses_;
  pb::PendingReason pending_;
  /// About a worker that was given up. It is held back until some other worker is ready.
  std::string complaint_;
  /// Only the latest reminder speaks.
  std::uint64_t reminder_ = 0;
};

}  // namespace troupe
