#include "actors/service/worker_pool.hpp"

#include <algorithm>
#include <limits>

#include <fmt/ranges.h>
#include "actors/base/text.hpp"
#include "actors/experiment/resources.hpp"
#include "actors/experiment/run_record.hpp"

namespace troupe {
namespace {

constexpr unsigned most_workers = 10'000;
constexpr Duration process_start_limit = 30s;
constexpr Duration start_limit_with_staging = 1h;
/// A dead process's link closes before the job manager can say how it died.
constexpr Duration wait_for_exit_status = 2s;
/// A generation may take very long. A worker that lasts this long is taken to have done some of it.
constexpr Duration time_for_progress = 10min;
constexpr Duration same_trouble = 1min;
constexpr Duration first_reminder = 300ms;
constexpr Duration later_reminders = 1min;

}  // namespace

// ---- The coordinator

std::vector<std::uint64_t> WorkerPool::prepare_to_attach() {
  std::vector<std::uint64_t> kept;
  std::vector<std::uint64_t> doubtful;
  for (const auto& [number, member] : members_) {
    if (member.requested) {
      (member.stage >= Stage::preparing ? kept : doubtful).push_back(number);
    }
  }
  for (const std::uint64_t number : doubtful) {
    const Member member = remove(number);
    fill(member.slot, member.moved_because);
  }
  return kept;
}

void WorkerPool::attached() {
  pb::DescribePool question;
  question.set_run(link_.main().run());
  link_.ask<pb::PoolShape>(
      question,
      [this](const Result<pb::PoolShape>& shape) { budgets_.empty() ? open(shape) : void(); },
      ManagerOwner(self_.handle()));
}

void WorkerPool::stop() {
  stopped_ = true;
  for (const auto& [number, member] : std::exchange(members_, {})) {
    self_.send_exit(member.thread ? member.actor : caf::actor(), caf::exit_reason::user_shutdown);
  }
}

void WorkerPool::note(const pb::WorkerNews& news) {
  const std::uint64_t number = news.number();
  Member* member = find(number);
  if (member == nullptr) {
    return;
  }
  const std::string& text = news.text();
  switch (news.kind()) {
    case pb::WorkerNews::PLACED:
      place(number, news.allocation());
      break;
    case pb::WorkerNews::UNPLACEABLE:
      if (wishes_.contains(member->slot)) {
        refuse(remove(number).slot,
               "no node can hold it: " + (text.empty() ? "its group must be apart" : text));
      } else if (!member->moved_because.empty()) {
        fail_if_deserted(member->moved_because);
      }
      break;
    case pb::WorkerNews::NODE_LOST:
      if (member->stage != Stage::ready || member->unreachable) {
        lose_with_node(number, text);
      } else {
        // The worker has a link of its own, and stays for as long as that and its lease hold.
        member->node_lost.emplace(self_.now(), text);
      }
      break;
    case pb::WorkerNews::WITHDRAWN:
      withdraw(number, text);
      break;
    case pb::WorkerNews::LOST:
      lose_with_node(number, text);
      break;
    case pb::WorkerNews::CRASHED: {
      member->culprit = news.culprit();
      const std::size_t line_end = std::min(text.find('\n'), text.size());
      replace(number, {Fault::lost, text.substr(0, line_end),
                       text.substr(std::min(line_end + 1, text.size()))});
      break;
    }
    default:
      give_up(remove(number), "could not set up: " + text);
  }
}

void WorkerPool::note(const pb::PendingReason& reason) {
  if (!pending_.reason().empty()) {
    remind_if_waiting(first_reminder, ++reminder_);
  }
  pending_ = reason;
  // A driver that asks on demand asks for more than there is, and uses what it gets.
  if (!setup_.spec.workers_on_demand() && std::ranges::any_of(members_, [this](const auto& entry) {
        return entry.second.stage == Stage::queued && wishes_.contains(entry.second.slot);
      })) {
    notify("an actor waits for its resources: " + reason.reason());
  }
}

void WorkerPool::note(const pb::TrainTotals& totals) {
  if (std::exchange(evaluations_, totals.evaluations()) != totals.evaluations()) {
    losses_.clear();
  }
}

void WorkerPool::take(const pb::WorkerWish& wish) {
  const std::size_t slot = first_wish_slot + wish.wish();
  if (!wish.over()) {
    // The actor's own budget decides how often it restarts.
    wishes_.try_emplace(slot, Wish{wish, RestartBudget(std::numeric_limits<unsigned>::max())});
    fill(slot);
    return;
  }
  if (const auto member =
          std::ranges::find(members_, slot, [](const auto& entry) { return entry.second.slot; });
      member != members_.end()) {
    remove(member->first, {Fault::failed, "was no longer needed"});
  }
  wishes_.erase(slot);
}

void WorkerPool::refuse(std::size_t slot, const std::string& why) {
  pb::WorkerDown refusal;
  refusal.set_wish(slot - first_wish_slot);
  refusal.set_reason(why);
  self_.send(setup_.actor_host, std::move(refusal));
}

// ---- Bringing a worker up

void WorkerPool::open(const Result<pb::PoolShape>& shape) {
  if (!shape) {
    fail_if_deserted("the pool manager failed: " + shape.error().text());
    return;
  }
  if (setup_.spec.workers_on_demand()) {
    return;
  }
  const pb::Experiment& experiment = setup_.spec.experiment();
  const pb::Resources& resources = settings().resources();
  const bool has_devices = resources.gpus().count() + resources.tpus().count() > 0;
  grows_ = !settings().has_workers() && (!shape->has_workers() || is_scarce(resources));
  // More workers than candidates would have nothing to do.
  most_slots_ = experiment.has_train() && setup_.spec.corpus_sha256().empty()
                    ? experiment.train().population()
                    : most_workers;
  if (shape->has_workers() && !has_devices) {
    most_slots_ = std::clamp(shape->workers(), 1U, most_slots_);
  }
  const unsigned count = settings().has_workers()
                             ? settings().workers()
                             : std::clamp(grows_ ? 1 : shape->workers(), 1U, most_slots_);
  for (unsigned slot = 0; slot < count; ++slot) {
    add_slot();
  }
}

void WorkerPool::add_slot() {
  budgets_.emplace_back(settings().max_restarts());
  fill(budgets_.size() - 1);
}

void WorkerPool::fill(std::size_t slot, std::string moved_because) {
  if (stopped_) {
    return;
  }
  const std::uint64_t number = ++last_number_;
  members_.emplace(number, Member{slot, std::move(moved_because)});
  if (wishes_.contains(slot)) {
    request(number, setup_.spec.local() ? pb::Placed::CHILD_PROCESS : pb::Placed::LEASED_NODE);
    return;
  }
  pb::PlaceWorker question;
  question.set_run(link_.main().run());
  question.set_slot(static_cast<std::uint32_t>(slot));
  link_.ask<pb::Placed>(question, [this, number](const Result<pb::Placed>& placed) {
    if (members_.contains(number)) {
      placed ? request(number, placed->place())
             : give_up(remove(number), "could not be placed: " + placed.error().text());
    }
  });
}

void WorkerPool::request(std::uint64_t number, pb::Placed::Place place) {
  Member& member = members_.at(number);
  member.thread = place == pb::Placed::THIS_PROCESS;
  member.local = place != pb::Placed::LEASED_NODE;
  if (member.thread && !is_scarce(settings().resources())) {
    this->place(number, {});
    return;
  }
  member.requested = true;
  pb::ServiceRequest request;
  pb::StartWorker& start = *request.mutable_start();
  start.set_number(number);
  start.set_slot(static_cast<std::uint32_t>(member.slot));
  start.set_local(member.local);
  start.set_thread(member.thread);
  // While another worker is there, this one must take no place from anybody, such as from that one.
  start.set_spare(grows_ && !wishes_.contains(member.slot) &&
                  any_member(Stage::starting, Stage::ready));
  start.mutable_avoid_nodes()->Assign(bad_nodes_.begin(), bad_nodes_.end());
  if (const auto wish = wishes_.find(member.slot); wish != wishes_.end()) {
    *start.mutable_resources() = wish->second.wanted.resources();
    start.mutable_avoid_nodes()->MergeFrom(wish->second.wanted.avoid_nodes());
  }
  link_.request(std::move(request));
  remind_if_waiting(first_reminder, ++reminder_);
}

void WorkerPool::place(std::uint64_t number, const pb::Allocation& allocation) {
  Member& member = members_.at(number);
  if (bad_nodes_.contains(allocation.node_id())) {
    const Member moved = remove(number);
    fill(moved.slot, moved.moved_because);
    return;
  }
  pending_.Clear();
  // On the coordinator's machine, a worker without devices or a memory limit belongs to no node.
  member.allocation =
      member.local && !is_scarce(resources_of(member)) ? pb::Allocation() : allocation;
  member.stage = Stage::starting;
  if (member.thread) {
    pb::WorkerParams own;
    *own.mutable_allocation() = allocation;
    spawn(number, setup_.spawner, own);
  } else {
    const pb::Experiment& experiment = setup_.spec.experiment();
    const bool stages =
        !experiment.files().empty() || !experiment.plugins().empty() || !experiment.setup().empty();
    self_.after(stages ? start_limit_with_staging : process_start_limit, [this, number] {
      if (const Member* slow = find(number); slow != nullptr && slow->stage == Stage::starting) {
        replace(number, {Fault::unreachable, "did not reach the coordinator in time"});
      }
    });
  }
  if (grows_ && budgets_.size() < most_slots_ && !any_member(Stage::queued, Stage::queued)) {
    add_slot();
  }
}

bool WorkerPool::welcome(const pb::ProcessReady& ready, const Spawner& spawner) {
  const std::uint64_t number = ready.id().number();
  const Member* member = find(number);
  if (ready.id().attempt() != link_.main().attempt() || member == nullptr) {
    return false;
  }
  if (member->stage == Stage::queued) {
    // The job manager's news of it is still on the way, over another link.
    self_.after(10ms, [=, this] { welcome(ready, spawner); });
  } else if (!ready.error().empty()) {
    fail_to_prepare(number, {Fault::failed, ready.error()});
  } else if (member->stage == Stage::starting) {
    pb::WorkerParams own;
    own.set_folder(ready.folder());
    own.set_furnished(true);
    spawn(number, spawner, own);
  }
  return true;
}

void WorkerPool::spawn(std::uint64_t number, const Spawner& spawner, const pb::WorkerParams& own) {
  members_.at(number).stage = Stage::preparing;
  pb::Spawn request = setup_.member;
  request.set_id(number);
  if (!request.params().empty()) {
    // Protobuf reads two messages in a row as one.
    *request.mutable_params() += own.SerializeAsString();
  }
  self_.ask<caf::actor>(
      spawner, {},
      [this, number](const Result<caf::actor>& actor) {
        actor ? prepare(number, *actor) : fail_to_prepare(number, actor.error());
      },
      request, caf::actor_cast<caf::actor>(self_.handle()));
}

void WorkerPool::prepare(std::uint64_t number, const caf::actor& actor) {
  Member* member = find(number);
  if (member == nullptr) {
    return;
  }
  member->actor = actor;
  self_.watch(actor, [this, number](const Error& error) { lose_contact(number, error); });
  // Set-up has its own time limit, so keep asking for as long as the worker lives.
  self_.ask<pb::Prepared>(
      caf::actor_cast<PoolMember>(actor), {.tries = std::numeric_limits<unsigned>::max()},
      [this, number](const Result<pb::Prepared>& prepared) {
        prepared ? announce(number, prepared->interpreter())
                 : fail_to_prepare(number, prepared.error());
      },
      pb::Prepare());
}

void WorkerPool::announce(std::uint64_t number, const std::string& interpreter) {
  if (Member* member = find(number)) {
    member->stage = Stage::ready;
    member->ready_since = self_.now();
    pb::WorkerUp up;
    up.set_worker(number);
    up.set_name(describe(*member));
    up.set_slot(static_cast<std::uint32_t>(member->slot));
    up.set_node(member->local ? "" : member->allocation.node());
    up.set_wish(wishes_.contains(member->slot) ? member->slot - first_wish_slot : 0);
    up.set_more_to_come(any_member(Stage::starting, Stage::preparing));
    self_.send(setup_.actor_host, up, member->actor);
    self_.send(up.wish() == 0 ? setup_.user : PoolUser(), std::move(up), member->actor);
    pb::Notice notice;
    *notice.mutable_place() = place_of(member->allocation, interpreter);
    setup_.notify(std::move(notice));
    tell_complaint();
  }
}

// ---- Losing one

void WorkerPool::fail_to_prepare(std::uint64_t number, const Error& error) {
  if (error.fault == Fault::unreachable) {
    lose_contact(number, error);
  } else if (error.fault == Fault::lost) {
    replace(number, {Fault::lost, "crashed while setting up: " + error.message, error.detail});
  } else if (members_.contains(number)) {
    give_up(remove(number), "could not set up: " + error.text());
  }
}

void WorkerPool::lose_contact(std::uint64_t number, const Error& error) {
  Member* member = find(number);
  if (member == nullptr) {
    return;
  }
  if (error.fault != Fault::unreachable) {
    replace(number, {Fault::lost, "failed: " + error.message});
  } else if (const auto lost = member->node_lost;
             lost && self_.now() - lost->first < 2 * wait_for_exit_status) {
    lose_with_node(number, lost->second);
  } else {
    member->unreachable = true;
    self_.after(wait_for_exit_status,
                [this, number] { replace(number, {Fault::unreachable, "stopped answering"}); });
  }
}

void WorkerPool::replace(std::uint64_t number, const Error& how) {
  if (!members_.contains(number)) {
    return;
  }
  const Member member = remove(number, how);
  RestartBudget& budget =
      wishes_.contains(member.slot) ? wishes_.at(member.slot).budget : budgets_[member.slot];
  if (budget.spend(self_.now(), member.stage == Stage::ready)) {
    notify(fmt::format("{} {}; starting another", describe(member), how.message));
    fill(member.slot);
  } else {
    give_up(member, "is out of restarts (pool.max_restarts); the last time it " + how.text());
  }
}

void WorkerPool::note(const pb::NodeExited& exit) {
  const auto member =
      std::ranges::find(members_, exit.slot(), [](const auto& entry) { return entry.second.slot; });
  if (member == members_.end()) {
    return;
  }
  if (member->second.stage == Stage::queued) {
    replace(member->first, {Fault::lost, exit.how()});
  } else if (budgets_[exit.slot()].spend(self_.now(), true)) {
    // This slot's worker lives elsewhere, but whoever was on its node now needs one.
    pb::PlaceWorker question;
    question.set_run(link_.main().run());
    question.set_slot(exit.slot());
    link_.ask<pb::Placed>(question, [](const Result<pb::Placed>&) {});
  }
}

void WorkerPool::withdraw(std::uint64_t number, const std::string& reason) {
  const Member member = remove(number, {Fault::failed, "was withdrawn, as " + reason});
  notify(fmt::format("{}; {} moves to the next free node", reason, describe({member.slot})));
  fill(member.slot);
}

void WorkerPool::lose_with_node(std::uint64_t number, const std::string& reason) {
  const Member member = members_.at(number);
  withdraw(number, reason);
  // A driver's progress cannot be seen from here, so its actors and calls have limits of their own.
  if (!setup_.spec.experiment().has_train() ||
      member.ready_since < self_.now() - time_for_progress) {
    return;
  }
  // A node whose link keeps breaking for a while has not been brought down each time.
  auto& [losses, last_counted] = losses_[member.slot];
  const std::string& id = member.allocation.node_id();
  const auto [last, first] = last_counted.try_emplace(id.substr(0, id.rfind('#')));
  if (!first && self_.now() - last->second < same_trouble) {
    return;
  }
  last->second = self_.now();
  losses.push_back(reason);
  if (losses.size() >= pb::Job().max_lost_attempts()) {
    pb::PoolFailed failed;
    failed.set_reason(
        fmt::format("{} was lost {} times in a row, and no generation ended meanwhile\n  {}",
                    describe({member.slot}), losses.size(), fmt::join(losses, "\n  ")));
    self_.send(setup_.user, std::move(failed));
  }
}

/// The run goes on if another worker still may. Otherwise this is why it failed.
void WorkerPool::give_up(const Member& member, const std::string& why) {
  const std::string message = fmt::format("{} {}", describe(member), why);
  if (wishes_.contains(member.slot)) {
    refuse(member.slot, message);
    return;
  }
  // If all workers fail alike, the run's error says it once.
  complaint_ = "carrying on, though " + message;
  if (any_member(Stage::ready, Stage::ready)) {
    tell_complaint();
  }
  if (!member.allocation.node_id().empty()) {
    bad_nodes_.insert(member.allocation.node_id());
    fill(member.slot, message);
  } else if (!any_member(Stage::queued, Stage::ready)) {
    fail_if_deserted(message);
  }
}

void WorkerPool::fail_if_deserted(const std::string& reason) {
  if (!any_member(Stage::starting, Stage::ready)) {
    pb::PoolFailed failed;
    failed.set_reason(reason);
    self_.send(setup_.user, std::move(failed));
  }
}

WorkerPool::Member WorkerPool::remove(std::uint64_t number, const Error& how) {
  Member member = std::move(members_.extract(number).mapped());
  self_.send_exit(member.actor, caf::exit_reason::user_shutdown);
  if (member.requested) {
    pb::ServiceRequest request;
    request.set_stop(number);
    link_.request(std::move(request));
  }
  if (member.stage == Stage::ready) {
    pb::WorkerDown down;
    down.set_worker(number);
    down.set_reason(how.message);
    down.set_detail(how.detail);
    down.set_crashed(how.fault == Fault::lost);
    down.set_culprit(member.culprit);
    self_.send(setup_.actor_host, down);
    self_.send(wishes_.contains(member.slot) ? PoolUser() : setup_.user, std::move(down));
  }
  if (!any_member(Stage::starting, Stage::ready)) {
    remind_if_waiting(first_reminder, ++reminder_);
  }
  return member;
}

// ---- Telling the user

void WorkerPool::notify(const std::string& text, const std::string& pending_reason) const {
  pb::Notice notice;
  notice.set_text(text);
  notice.set_pending_reason(pending_reason);
  setup_.notify(std::move(notice));
}

void WorkerPool::tell_complaint() {
  if (!complaint_.empty()) {
    notify(std::exchange(complaint_, {}));
  }
}

void WorkerPool::remind_if_waiting(Duration delay, std::uint64_t reminder) {
  self_.after(delay, [this, reminder] {
    if (reminder != reminder_ || members_.empty() || any_member(Stage::starting, Stage::ready)) {
      return;
    }
    tell_complaint();
    if (!pending_.reason().empty()) {
      const bool needs_node = pending_.impossible() && setup_.spec.node_group().empty();
      notify(fmt::format("waiting for workers: {}{}", pending_.reason(),
                         needs_node ? "; add one with `troupe worker`" : ""),
             pending_.reason());
    }
    remind_if_waiting(pending_.reason().empty() ? first_reminder : later_reminders, reminder);
  });
}

WorkerPool::Member* WorkerPool::find(std::uint64_t number) {
  const auto found = members_.find(number);
  return found == members_.end() ? nullptr : &found->second;
}

const pb::Resources& WorkerPool::resources_of(const Member& member) const {
  return wishes_.contains(member.slot) ? wishes_.at(member.slot).wanted.resources()
                                       : settings().resources();
}

bool WorkerPool::any_member(Stage first, Stage last) const {
  return std::ranges::any_of(members_, [&](const auto& entry) {
    return (entry.second.slot < first_wish_slot || setup_.spec.workers_on_demand()) &&
           entry.second.stage >= first && entry.second.stage <= last;
  });
}

std::string WorkerPool::describe(const Member& member) {
  const std::string& node = member.allocation.node();
  const std::string who = member.slot < first_wish_slot ? fmt::format("worker {}", member.slot + 1)
                                                        : "an actor's process";
  return fmt::format("{}{}{}", who, node.empty() ? "" : " on node ", node);
}

}  // namespace troupe
