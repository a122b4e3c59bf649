#include "actors/job/pool.hpp"

#include <algorithm>
#include <limits>
#include <optional>

#include "actors/base/text.hpp"
#include "actors/experiment/resources.hpp"
#include "actors/experiment/run_record.hpp"
#include "actors/job/restart_budget.hpp"
#include "actors/runtime/actor.hpp"

namespace troupe {
namespace {

constexpr Duration process_start_limit = 30s;
constexpr Duration start_limit_with_files = 1h;
constexpr RetryPolicy manager_policy{.deadline = 1h, .tries = 1};
constexpr Duration first_reminder = 300ms;
constexpr Duration later_reminders = 1min;

using WorkerId = std::uint64_t;

class PoolActor final : public Actor<Pool> {
public:
  PoolActor(caf::actor_config& config, Services& node, PoolSetup setup)
      : Actor(config, node), setup_(std::move(setup)) {}

  const char* name() const override { return "pool"; }

private:
  enum class Stage : std::uint8_t { queued, starting, preparing, ready };

  /// One attempt to fill a slot. A replacement has a new id, so late news of the old one is
  /// ignored.
  struct WorkerState {
    std::size_t slot;
    Stage stage = Stage::starting;
    pb::Placed::Place place = pb::Placed::LEASED_NODE;
    /// Empty without an allocation.
    pb::Allocation allocation = {};
    /// Why the slot was moved off its last node, if it was. With nowhere to go, the run fails of
    /// this.
    std::string moved_because = {};
    /// Runs the worker's process, if it has one.
    Agent agent = {};
    caf::actor actor = {};
  };

  Behavior make_behavior() override {
    ask<pb::PoolShape>(
        setup_.manager, manager_policy, [this](const Result<pb::PoolShape>& shape) { open(shape); },
        pb::DescribePool(), ManagerOwner(handle()));
    return {
        [this](const pb::AllocationGranted& grant, const Agent& agent) {
          use_allocation(grant, agent);
        },
        [this](const pb::AllocationUnplaceable& unplaceable) {
          if (const WorkerState* seat = find(unplaceable.token());
              seat != nullptr && !seat->moved_because.empty()) {
            fail_if_deserted(seat->moved_because);
          }
        },
        [this](const pb::AllocationRevoked& revoked) {
          withdraw(revoked.token(), revoked.reason());
        },
        [this](const pb::ProcessReady& ready, const Spawner& spawner) -> caf::result<pb::Done> {
          const WorkerId worker = ready.ticket().worker();
          if (ready.ticket().attempt() != setup_.process.ticket().attempt() ||
              !seats_.contains(worker)) {
            return to_caf({Fault::rejected, "this worker is no longer wanted"});
          }
          if (ready.error().empty()) {
            spawn_member(worker, spawner, ready.folder());
          } else {
            fail_to_prepare(worker, {Fault::failed, ready.error()});
          }
          return pb::Done();
        },
        [this](const pb::NodeExited& exit) { replace_node(exit); },
        [this](const pb::Fetch& fetch) { return delegate(setup_.libraries, fetch); },
        [this](const pb::ProcessExited& exit) {
          replace(exit.ticket().worker(), {Fault::lost, exit.how()});
        },
        [this](const pb::StopPool&) -> Later<pb::Done> {
          stop(answer_later<pb::Done>());
          return {};
        },
    };
  }

  void release() override {
    seats_.clear();
    setup_ = {};
  }

  // ---- Bringing a worker up

  void open(const Result<pb::PoolShape>& shape) {
    if (!shape) {
      fail_if_deserted("the pool manager failed: " + shape.error().text());
      return;
    }
    grows_ = !setup_.settings.has_workers() &&
             (!shape->has_workers() || needs_local_allocation(setup_.settings.resources()));
    if (shape->has_workers() && setup_.settings.resources().gpus().count() == 0 &&
        setup_.settings.resources().tpus().count() == 0) {
      setup_.most_useful = std::clamp(shape->workers(), 1U, setup_.most_useful);
    }
    const unsigned count = setup_.settings.has_workers()
                               ? setup_.settings.workers()
                               : std::clamp(grows_ ? 1 : shape->workers(), 1U, setup_.most_useful);
    for (unsigned slot = 0; slot < count && !stopped_; ++slot) {
      add_slot();
    }
  }

  void add_slot() {
    budgets_.emplace_back(setup_.settings.max_restarts());
    fill(budgets_.size() - 1);
  }

  void fill(std::size_t slot, std::string moved_because = {}) {
    const WorkerId worker = ++last_worker_;
    seats_.emplace(worker, WorkerState{.slot = slot, .moved_because = std::move(moved_because)});
    pb::PlaceWorker request;
    request.set_slot(static_cast<std::uint32_t>(slot));
    ask<pb::Placed>(
        setup_.manager, manager_policy,
        [this, worker](const Result<pb::Placed>& placed) {
          if (!seats_.contains(worker)) {
            return;
          }
          if (!placed) {
            give_up(vacate(worker, true), "could not be placed: " + placed.error().text());
            return;
          }
          seats_.at(worker).place = placed->place();
          if (placed->place() == pb::Placed::LEASED_NODE ||
              needs_local_allocation(setup_.settings.resources())) {
            request_allocation(worker);
          } else {
            start(worker, setup_.agent);
          }
        },
        request);
  }

  void request_allocation(WorkerId worker) {
    seats_.at(worker).stage = Stage::queued;
    setup_.requester.set_local(seats_.at(worker).place != pb::Placed::LEASED_NODE);
    pb::AllocationRequest request = allocation_request();
    request.set_token(worker);
    request.set_spare(grows_ && seats_.at(worker).slot > 0);
    send(setup_.scheduler, std::move(request), AllocationHolder(handle()));
    remind_if_waiting(first_reminder, ++reminder_);
  }

  pb::AllocationRequest allocation_request() const {
    pb::AllocationRequest request = request_for_worker(setup_.settings, setup_.requester);
    request.mutable_avoid_nodes()->Assign(bad_nodes_.begin(), bad_nodes_.end());
    return request;
  }

  void use_allocation(const pb::AllocationGranted& grant, const Agent& agent) {
    WorkerState* seat = find(grant.token());
    if (seat == nullptr) {
      return;
    }
    seat->allocation = grant.allocations(0);
    if (bad_nodes_.contains(seat->allocation.node_id())) {
      const WorkerState moved = vacate(grant.token(), true);
      fill(moved.slot, moved.moved_because);
      return;
    }
    start(grant.token(), agent);
    if (grows_ && budgets_.size() < setup_.most_useful && !any_seat(Stage::queued, Stage::queued)) {
      add_slot();
    }
  }

  void start(WorkerId worker, const Agent& agent) {
    WorkerState& seat = seats_.at(worker);
    seat.stage = Stage::starting;
    if (seat.place == pb::Placed::THIS_PROCESS) {
      spawn_member(worker, setup_.spawner, "");
      return;
    }
    seat.agent = agent;
    pb::StartProcess request = setup_.process;
    *request.mutable_allocation() = seat.allocation;
    if (seat.place != pb::Placed::LEASED_NODE) {
      request.clear_files();
    }
    *request.mutable_ticket() = ticket_of(worker);
    // If the node is gone, its allocation is revoked; whatever else goes wrong, the limit below
    // catches.
    ask<pb::Done>(agent, {}, [](const Result<pb::Done>&) {}, request, ProcessOwner(handle()));
    after(request.files().chunks().empty() ? process_start_limit : start_limit_with_files,
          [this, worker] {
            if (const WorkerState* slow = find(worker);
                slow != nullptr && slow->stage == Stage::starting) {
              replace(worker, {Fault::unreachable, "did not reach the coordinator in time"});
            }
          });
  }

  void spawn_member(WorkerId worker, const Spawner& spawner, const std::string& folder) {
    WorkerState& seat = seats_.at(worker);
    if (seat.stage != Stage::starting) {
      return;
    }
    seat.stage = Stage::preparing;
    pb::Spawn request = setup_.member;
    request.set_id(worker);
    if (setup_.member_is_worker) {
      pb::WorkerParams own;
      own.set_folder(folder);
      *own.mutable_allocation() = seat.allocation;
      // Messages that follow each other are read as one.
      *request.mutable_params() += own.SerializeAsString();
    }
    ask<caf::actor>(
        spawner, {},
        [this, worker](const Result<caf::actor>& actor) {
          if (actor) {
            prepare(worker, *actor);
          } else {
            fail_to_prepare(worker, actor.error());
          }
        },
        request, caf::actor_cast<caf::actor>(this));
  }

  void prepare(WorkerId worker, const caf::actor& actor) {
    WorkerState* seat = find(worker);
    if (seat == nullptr) {
      return;
    }
    seat->actor = actor;
    watch(actor, [this, worker](const Error& error) { lose_contact(worker, error); });
    // Set-up has its own time limit, so keep asking for as long as the worker lives.
    ask<pb::Prepared>(
        caf::actor_cast<PoolMember>(actor), {.tries = std::numeric_limits<unsigned>::max()},
        [this, worker](const Result<pb::Prepared>& prepared) {
          if (prepared) {
            announce(worker, prepared->interpreter());
          } else {
            fail_to_prepare(worker, prepared.error());
          }
        },
        pb::Prepare());
  }

  void announce(WorkerId worker, const std::string& interpreter) {
    if (WorkerState* seat = find(worker)) {
      seat->stage = Stage::ready;
      pb::WorkerUp up;
      up.set_worker(worker);
      up.set_name(describe(*seat));
      send(setup_.user, std::move(up), seat->actor);
      pb::Notice notice;
      notice.set_run(setup_.process.ticket().run());
      *notice.mutable_place() = place_of(seat->allocation, interpreter);
      send(setup_.watcher, std::move(notice));
      tell_complaint();
    }
  }

  // ---- Losing one

  void fail_to_prepare(WorkerId worker, const Error& error) {
    if (error.fault == Fault::unreachable) {
      lose_contact(worker, error);
    } else if (error.fault == Fault::lost) {
      replace(worker, {Fault::lost, "crashed while setting up: " + error.message, error.detail});
    } else if (seats_.contains(worker)) {
      give_up(vacate(worker, false), "could not set up: " + error.text());
    }
  }

  void lose_contact(WorkerId worker, const Error& error) {
    after(wait_for_exit_status, [this, worker, error] {
      replace(worker, error.fault == Fault::unreachable
                          ? Error{error.fault, "stopped answering"}
                          : Error{Fault::lost, "failed: " + error.message});
    });
  }

  /// `how` completes "worker 1 ...", and is `Fault::lost` if the worker crashed.
  void replace(WorkerId worker, const Error& how) {
    if (!seats_.contains(worker)) {
      return;
    }
    const WorkerState seat = vacate(worker, true);
    tell_down(worker, seat, how.message, how.fault == Fault::lost);
    if (budgets_[seat.slot].spend(now(), seat.stage == Stage::ready)) {
      notify(fmt::format("{} {}; starting another", describe(seat), how.message));
      fill(seat.slot);
    } else {
      give_up(seat, "is out of restarts (pool.max_restarts); the last time it " + how.text());
    }
  }

  void replace_node(const pb::NodeExited& exit) {
    const auto seat =
        std::ranges::find(seats_, exit.slot(), [](const auto& entry) { return entry.second.slot; });
    if (seat == seats_.end()) {
      return;
    }
    if (seat->second.stage == Stage::queued) {
      replace(seat->first, {Fault::lost, exit.how()});
    } else if (budgets_[exit.slot()].spend(now(), true)) {
      // This slot's worker lives elsewhere, but whoever was on its node now needs one.
      pb::PlaceWorker request;
      request.set_slot(exit.slot());
      ask<pb::Placed>(setup_.manager, manager_policy, [](const Result<pb::Placed>&) {}, request);
    }
  }

  /// Losing an allocation is not the worker's doing, and spends no restart.
  void withdraw(WorkerId worker, const std::string& reason) {
    if (!seats_.contains(worker)) {
      return;
    }
    const WorkerState seat = vacate(worker, false);
    tell_down(worker, seat, "was withdrawn, as " + reason, false);
    notify(fmt::format("{}; worker {} moves to the next free node", reason, seat.slot + 1));
    fill(seat.slot);
  }

  /// The run goes on if another worker still may; otherwise this is why it failed.
  void give_up(const WorkerState& seat, const std::string& why) {
    const std::string message = fmt::format("{} {}", describe(seat), why);
    // Held back until some worker is ready: if all fail alike, the run's error says it once.
    complaint_ = "carrying on, though " + message;
    if (any_seat(Stage::ready, Stage::ready)) {
      tell_complaint();
    }
    if (seat.allocation.node_id().empty()) {
      fail_if_deserted(message);
    } else {
      bad_nodes_.insert(seat.allocation.node_id());
      fill(seat.slot, message);
    }
  }

  void fail_if_deserted(const std::string& reason) {
    if (!any_seat(Stage::starting, Stage::ready)) {
      pb::PoolFailed failed;
      failed.set_reason(reason);
      send(setup_.user, std::move(failed));
    }
  }

  /// Ends the worker and its process. Its allocation goes back once the process is gone.
  WorkerState vacate(WorkerId worker, bool force) {
    WorkerState seat = std::move(seats_.extract(worker).mapped());
    const auto finish =
        [this, worker, leased = !seat.allocation.node_id().empty() || seat.stage == Stage::queued] {
          if (leased) {
            pb::AllocationRelease returned;
            returned.set_token(worker);
            send(setup_.scheduler, std::move(returned), AllocationHolder(handle()));
          }
          --leaving_;
          quit_if_stopped();
        };
    ++leaving_;
    if (seat.agent) {
      pb::StopProcess request;
      *request.mutable_ticket() = ticket_of(worker);
      request.set_force(force);
      ask<pb::Done>(
          seat.agent, {.deadline = 2s}, [finish](const Result<pb::Done>&) { finish(); }, request,
          ProcessOwner(handle()));
    } else {
      send_exit(seat.actor, caf::exit_reason::user_shutdown);
      finish();
    }
    if (!any_seat(Stage::starting, Stage::ready)) {
      remind_if_waiting(first_reminder, ++reminder_);
    }
    return seat;
  }

  void stop(Answer<pb::Done> answer) {
    while (!seats_.empty()) {
      vacate(seats_.rbegin()->first, false);
    }
    stopped_ = std::move(answer);
    quit_if_stopped();
  }

  void quit_if_stopped() {
    if (stopped_ && leaving_ == 0) {
      std::exchange(stopped_, nullptr)(pb::Done());
      quit();
    }
  }

  // ---- Telling others

  void tell_down(WorkerId worker, const WorkerState& seat, const std::string& reason,
                 bool crashed) {
    if (seat.stage == Stage::ready) {
      pb::WorkerDown down;
      down.set_worker(worker);
      down.set_reason(reason);
      down.set_crashed(crashed);
      send(setup_.user, std::move(down));
    }
  }

  void notify(const std::string& text, const std::string& pending_reason = "") {
    pb::Notice notice;
    notice.set_pending_reason(pending_reason);
    notice.set_run(setup_.process.ticket().run());
    notice.set_text(text);
    send(setup_.watcher, std::move(notice));
  }

  void tell_complaint() {
    if (!complaint_.empty()) {
      notify(std::exchange(complaint_, {}));
    }
  }

  void remind_if_waiting(Duration delay, std::uint64_t reminder) {
    after(delay, [this, reminder] {
      if (reminder == reminder_ && !seats_.empty() && !any_seat(Stage::starting, Stage::ready)) {
        tell_complaint();
        pb::ExplainAllocation question;
        *question.mutable_request() = allocation_request();
        ask<pb::PendingReason>(
            setup_.scheduler, {},
            [this](const Result<pb::PendingReason>& pending_reason) {
              if (pending_reason) {
                notify(explain_waiting(*pending_reason, setup_.requester),
                       pending_reason->reason());
              }
            },
            question);
        remind_if_waiting(later_reminders, reminder);
      }
    });
  }

  // ---- Looking up

  WorkerState* find(WorkerId worker) {
    const auto found = seats_.find(worker);
    return found == seats_.end() ? nullptr : &found->second;
  }

  bool any_seat(Stage first, Stage last) const {
    return std::ranges::any_of(seats_, [&](const auto& entry) {
      return entry.second.stage >= first && entry.second.stage <= last;
    });
  }

  pb::Ticket ticket_of(WorkerId worker) const {
    pb::Ticket ticket = setup_.process.ticket();
    ticket.set_worker(worker);
    return ticket;
  }

  static std::string describe(const WorkerState& seat) {
    const std::string& node = seat.allocation.node();
    return fmt::format("worker {}{}{}", seat.slot + 1, node.empty() ? "" : " on node ", node);
  }

  PoolSetup setup_;
  std::map<WorkerId, WorkerState> seats_;
  WorkerId last_worker_ = 0;
  /// One for each slot.
  std::vector<RestartBudget> budgets_;
  /// Whether to keep asking for one more worker.
  bool grows_ = false;
  std::set<std::string> bad_nodes_;
  std::string complaint_;
  /// Only the latest reminder speaks.
  std::uint64_t reminder_ = 0;
  std::size_t leaving_ = 0;
  Answer<pb::Done> stopped_;
};

}  // namespace

Pool spawn_pool(Services& services, PoolSetup setup) {
  return services.system.spawn<PoolActor>(services, std::move(setup));
}

}  // namespace troupe
