#include "actors/directory/worker_table.hpp"

#include <algorithm>

namespace troupe {
namespace {

/// Otherwise the actors of a dead worker would pile up on the others while its replacement starts.
constexpr Duration wait_for_replacement = 5s;
/// Otherwise a run's first actors would all go to the worker that happens to be ready first.
constexpr Duration wait_for_fellows = 2s;

std::uint32_t sharers_of(const pb::ActorSpec& spec) {
  return spec.gpu_share() == 0 ? 1 : std::max(1U, 1000 / spec.gpu_share());
}

}  // namespace

void WorkerTable::add(const pb::WorkerUp& up, HostId host, Instant now) {
  if (up.wish() == 0) {
    gathered_at_ = up.more_to_come() ? gathered_at_.value_or(now + wait_for_fellows) : Instant();
  }
  workers_[up.worker()] = {host, up.slot(), up.node(), up.wish()};
}

const WorkerTable::Worker* WorkerTable::find(std::uint64_t worker) const {
  const auto found = workers_.find(worker);
  return found == workers_.end() ? nullptr : &found->second;
}

pb::Roster WorkerTable::roster() const {
  pb::Roster roster;
  for (const auto& [number, worker] : workers_) {
    if (worker.wish == 0) {
      roster.add_workers(number);
    }
  }
  return roster;
}

Result<> WorkerTable::place(const pb::ActorSpec& spec, Position& position, Instant now) {
  position.worker =
      TRY(spec.has_resources() ? choose_own(spec, position) : choose_shared(spec, position, now));
  if (position.worker != 0) {
    Worker& worker = workers_.at(position.worker);
    ++worker.actors;
    if (!spec.group().empty()) {
      groups_[spec.group()].insert(worker.node);
    }
  }
  return {};
}

Result<std::uint64_t> WorkerTable::choose_shared(const pb::ActorSpec& spec,
                                                 const Position& position, Instant now) {
  std::vector<std::uint64_t> suitable;
  bool any = false;
  for (const auto& [number, worker] : workers_) {
    any |= worker.wish == 0;
    if (worker.wish == 0 && suits_group(spec, worker.node)) {
      if (worker.slot == position.slot) {
        return number;
      }
      suitable.push_back(number);
    }
  }
  const bool first_time = !position.slot;
  if (first_time && spec.mapped()) {
    return workers_.contains(spec.worker()) ? Result<std::uint64_t>(spec.worker())
                                            : fail(Fault::lost, "its worker has gone");
  }
  if (first_time && spec.has_worker()) {
    return spec.worker() < suitable.size()
               ? Result<std::uint64_t>(suitable[spec.worker()])
               : fail("there is no worker {}; with {} ready, call wait_for_workers first",
                      spec.worker(), suitable.size());
  }
  if (first_time && any && suitable.empty()) {
    return fail("no ready worker is on a node that suits its group {}", quote(spec.group()));
  }
  if (suitable.empty() || now < position.until || now < gathered_at_) {
    return 0;
  }
  return std::ranges::min(suitable, {}, [this](auto number) { return workers_.at(number).actors; });
}

Result<std::uint64_t> WorkerTable::choose_own(const pb::ActorSpec& spec, Position& position) {
  if (position.wish != 0) {
    return worker_for(position.wish);
  }
  const std::string key = spec.gpu_share() == 0 ? ""
                                                : fmt::format("{} {}", spec.gpu_share(),
                                                              spec.resources().DebugString());
  for (auto& [number, wish] : wishes_) {
    const Worker* worker = find(worker_for(number));
    // The members of a group are placed one by one, since each one's node constrains the next.
    if (!spec.group().empty() && wish.group == spec.group() &&
        (worker == nullptr || worker->actors == 0)) {
      return 0;
    }
    if (!key.empty() && wish.key == key && wish.actors < sharers_of(spec) &&
        (spec.group().empty() || (worker != nullptr && suits_group(spec, worker->node)))) {
      ++wish.actors;
      return worker_for(position.wish = number);
    }
  }

  pb::WorkerWish wish;
  pb::Resources& resources = *wish.mutable_resources() = spec.resources();
  resources.set_cpus(resources.cpus() * sharers_of(spec));
  if (resources.has_memory()) {
    resources.set_memory(resources.memory() * sharers_of(spec));
  }
  for (const std::string& node : groups_[spec.group()]) {
    if (spec.packing() == pb::ActorSpec::APART && node.empty()) {
      return fail("its group {} must be apart, and this pool has one node", quote(spec.group()));
    }
    if (spec.packing() == pb::ActorSpec::APART) {
      wish.add_avoid_nodes(node);
    } else if (!node.empty()) {
      (*resources.mutable_labels())["node"] = node;
    }
  }
  wish.set_wish(position.wish = ++last_wish_);
  wishes_[position.wish] = {key, spec.group(), 1};
  wish_(std::move(wish));
  return 0;
}

void WorkerTable::leave(const pb::ActorSpec& spec, Position& position, Instant now) {
  const auto found = workers_.find(std::exchange(position.worker, 0));
  if (found == workers_.end()) {
    return;
  }
  Worker& worker = found->second;
  --worker.actors;
  position.slot = worker.slot;
  position.until = now + wait_for_replacement;
  if (const auto group = groups_.find(spec.group()); group != groups_.end()) {
    group->second.extract(worker.node);
    if (group->second.empty()) {
      groups_.erase(group);
    }
  }
}

void WorkerTable::release(const pb::ActorSpec& spec, Position& position) {
  leave(spec, position, {});
  if (const auto wish = wishes_.find(std::exchange(position.wish, 0));
      wish != wishes_.end() && --wish->second.actors == 0) {
    pb::WorkerWish over;
    over.set_wish(wish->first);
    over.set_over(true);
    wishes_.erase(wish);
    wish_(std::move(over));
  }
}

bool WorkerTable::suits_group(const pb::ActorSpec& spec, const std::string& node) const {
  const auto group = groups_.find(spec.group());
  return group == groups_.end() || group->second.empty() ||
         group->second.contains(node) == (spec.packing() == pb::ActorSpec::TOGETHER);
}

std::uint64_t WorkerTable::worker_for(std::uint64_t wish) const {
  const auto found =
      std::ranges::find(workers_, wish, [](const auto& entry) { return entry.second.wish; });
  return found == workers_.end() ? 0 : found->first;
}

}  // namespace troupe
