#include "actors/scheduler/placement.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <limits>
#include <tuple>

#include "actors/base/text.hpp"
#include "actors/scheduler/eligibility.hpp"

namespace troupe {
namespace {

int priority_of(const pb::AllocationRequest& request) {
  return request.spare() ? std::numeric_limits<int>::min() : request.requester().priority();
}

Instant end_of(const pb::Requester& requester, Instant now) {
  return requester.has_seconds() ? now + from_seconds(requester.seconds()) : Instant::max();
}

bool prefers(const pb::AllocationRequest& request, const pb::NodeInfo& node) {
  return std::ranges::count(request.prefer_nodes(), node.name()) > 0;
}

}  // namespace

// ---- Nodes

void Placement::add_node(const std::string& id, pb::NodeInfo info) {
  const Capacity all = Capacity::all_of(info);
  count(total_, all, 1);
  nodes_.emplace(id, Node{id, std::move(info), all});
}

std::vector<Token> Placement::remove_node(const std::string& id) {
  std::vector<Token> affected = set_draining(id, true);
  Node& node = nodes_.at(id);
  for (const auto& [token, room] : node.grants) {
    std::erase(grants_.at(token).nodes, &node);
    count(users_[grants_.at(token).user].held, room, -1);
  }
  count(total_, Capacity::all_of(node.info), -1);
  nodes_.erase(id);
  return affected;
}

std::vector<Token> Placement::set_draining(const std::string& id, bool draining) {
  Node& node = nodes_.at(id);
  node.info.set_draining(draining);
  if (node.reserved_by != nullptr) {
    unreserve(*node.reserved_by);
  }
  std::vector<Token> held;
  held.reserve(node.grants.size());
  for (const auto& [token, room] : node.grants) {
    held.push_back(token);
  }
  return held;
}

bool Placement::set_health(const std::string& id, const pb::NodeHealth& health) {
  Node& node = nodes_.at(id);
  const bool changed = node.info.trouble() != health.trouble();
  *node.info.mutable_use() = health.use();
  if (!changed && (health.disk() == 0 || health.disk() == node.info.disk())) {
    return false;
  }
  node.info.set_trouble(health.trouble());
  node.info.set_disk(health.disk() > 0 ? health.disk() : node.info.disk());
  if (node.reserved_by != nullptr) {
    unreserve(*node.reserved_by);
  }
  return changed;
}

pb::NodeInfo Placement::describe_node(const std::string& id) const {
  const Node& node = nodes_.at(id);
  Capacity leased = Capacity::all_of(node.info);
  leased -= node.free;
  pb::NodeInfo info = node.info;
  info.set_cpus_allocated(static_cast<double>(leased.cpus) / 1000);
  info.set_memory_allocated(leased.memory);
  for (int device = 0; device < info.devices_size(); ++device) {
    info.add_devices_allocated(leased.share_of(device) > 0);
  }
  std::map<std::string_view, Capacity> by_run;
  for (const auto& [token, room] : node.grants) {
    by_run[grants_.at(token).run] += room;
  }
  for (const auto& [run, room] : by_run) {
    pb::Holding& holding = *info.add_holdings();
    holding.set_run(std::string(run));
    holding.set_cpus(static_cast<double>(room.cpus) / 1000);
    holding.set_memory(room.memory);
    for (int device = 0; device < info.devices_size(); ++device) {
      if (room.share_of(device) > 0) {
        holding.add_devices(device);
      }
    }
  }
  return info;
}

// ---- Allocations

void Placement::request(Token token, pb::AllocationRequest request) {
  for (const std::uint64_t replaced : request.replaces()) {
    release({token.holder, replaced});
  }
  const std::string run = std::move(*request.mutable_run());
  request.clear_run();
  request.clear_token();
  const auto line = lines_.try_emplace(request.SerializeAsString(), Line{request}).first;
  const auto [requests, first] = line->second.runs.try_emplace(run);
  requests->second.by_arrival.emplace(++events_, token);
  queued_.emplace(token, Queued{line, events_, run});
  if (first) {
    runs_[run].lines.push_back(&line->second);
    reorder(run);
  }
}

void Placement::reorder(const std::string& run) {
  const Run& known = runs_.at(run);
  for (Line* line : known.lines) {
    Requests& requests = line->runs.at(run);
    const auto [arrival, token] = *requests.by_arrival.begin();
    line->turns.erase(requests.turn);
    requests.turn = {known.share, std::max(known.last_served, arrival), arrival};
    line->turns.emplace(requests.turn, token);
  }
  if (known.lines.empty() && known.grants == 0) {
    runs_.erase(run);
  }
}

Placement::Held& Placement::add_grant(Token token, const pb::Requester& requester,
                                      const std::string& run) {
  ++runs_[run].grants;
  if (requester.preemptible()) {
    preemptible_.insert(requester.priority());
  }
  return grants_[token] = {.user = requester.user(),
                           .priority = requester.priority(),
                           .preemptible = requester.preemptible(),
                           .granted = ++events_,
                           .run = run,
                           .processes = requester.processes(),
                           .disk = requester.disk()};
}

void Placement::adopt(Token token, const std::string& node, const pb::HeldAllocation& held) {
  Held& grant =
      grants_.contains(token) ? grants_.at(token) : add_grant(token, held.requester(), held.run());
  for (const pb::Allocation& allocation : held.allocations()) {
    occupy(token, grant, nodes_.at(node), Capacity::of(allocation, nodes_.at(node).info));
  }
  reorder(grant.run);
}

void Placement::occupy(Token id, Held& grant, Node& node, const Capacity& room) {
  if (!node.grants.contains(id)) {
    grant.nodes.push_back(&node);
    node.processes += grant.processes;
    node.disk += grant.disk;
  }
  node.grants[id] += room;
  node.free -= room;
  count(users_[grant.user].held, room, 1);
  Amounts amounts = {};
  count(amounts, room, 1);
  const auto share = static_cast<std::int64_t>(1e9 * share_of(amounts));
  grant.share += share;
  runs_.at(grant.run).share += share;
}

void Placement::release(Token token) {
  const auto held = grants_.extract(token);
  if (held.empty()) {
    dequeue(token);
    return;
  }
  if (held.mapped().preemptible) {
    preemptible_.erase(preemptible_.find(held.mapped().priority));
  }
  for (Node* node : held.mapped().nodes) {
    const Capacity room = node->grants.extract(token).mapped();
    node->free += room;
    node->processes -= held.mapped().processes;
    node->disk -= held.mapped().disk;
    // Two allocations may hold one device: a node that rejoins can report one that had ended, along
    // with its successor. The device then stays taken.
    if (room.touched_devices() != 0) {
      node->free = Capacity::all_of(node->info);
      for (const auto& [other, taken] : node->grants) {
        node->free -= taken;
      }
    }
    if (node->in_surplus.erase(token) > 0) {
      node->surplus += room;
    }
    count(users_[held.mapped().user].held, room, -1);
  }
  Run& run = runs_.at(held.mapped().run);
  run.share -= held.mapped().share;
  --run.grants;
  reorder(held.mapped().run);
}

void Placement::dequeue(Token token) {
  const auto queued = queued_.extract(token);
  if (queued.empty()) {
    return;
  }
  const auto& [entry, arrival, run] = queued.mapped();
  Line& line = entry->second;
  if (line.first() == token) {
    unreserve(line);
  }
  Requests& requests = line.runs.at(run);
  requests.by_arrival.erase(arrival);
  if (requests.by_arrival.empty()) {
    line.turns.erase(requests.turn);
    line.runs.erase(run);
    std::erase(runs_.at(run).lines, &line);
  }
  reorder(run);
  if (line.runs.empty()) {
    lines_.erase(entry);
  }
}

void Placement::release_all(std::uint64_t holder) {
  const auto release_from = [&](const auto& grants) {
    for (auto entry = grants.lower_bound({holder, 0});
         entry != grants.end() && entry->first.holder == holder;) {
      release((entry++)->first);
    }
  };
  release_from(queued_);
  release_from(grants_);
}

bool Placement::has_queue(const std::string& node_group) const {
  return std::ranges::any_of(lines_, [&](const auto& line) {
    return line.second.request.requester().node_group() == node_group;
  });
}

void Placement::count(Amounts& amounts, const Capacity& room, int sign) {
  amounts[0] += static_cast<double>(sign * room.cpus);
  amounts[1] += static_cast<double>(sign * room.memory);
  amounts[2] += sign * std::popcount(room.devices);
  for (const auto& [device, thousandths] : room.shares) {
    amounts[2] += sign * thousandths / 1000.0;
  }
}

double Placement::share_of(const Amounts& held) const {
  double share = 0;
  for (std::size_t i = 0; i < total_.size(); ++i) {
    share = std::max(share, held[i] / std::max(total_[i], 1.0));
  }
  return share;
}

// ---- Granting

Placement::Decisions Placement::place(Instant now) {
  Decisions decisions;
  // Each grant changes its user's share, and with it the order.
  for (bool granted = true; granted;) {
    granted = false;
    bool may_reserve = true;
    for (Line* line : in_turn()) {
      granted = grant_head(*line, now, decisions);
      if (granted) {
        break;
      }
      if (!line->request.spare()) {
        preempt_for(*line, now, decisions);
        // If a line waits for reserved nodes, later lines may not reserve, or it could starve.
        may_reserve = may_reserve && reserve(*line, now);
      }
    }
  }
  return decisions;
}

/// The lines in the order in which they are served. A user's share of the cluster is their largest
/// share of any one resource.
std::vector<Placement::Line*> Placement::in_turn() {
  std::vector<std::tuple<std::int64_t, bool, bool, double, std::uint64_t, Turn, Line*>> ranked;
  ranked.reserve(lines_.size());
  for (auto& [key, line] : lines_) {
    const User& user = users_[line.request.requester().user()];

    ranked.emplace_back(-std::int64_t{priority_of(line.request)}, line.request.replaces().empty(),
                        line.reserved.empty(), share_of(user.held), user.last_served,
                        line.turns.begin()->first, &line);
  }
  std::ranges::sort(ranked);
  std::vector<Line*> lines(ranked.size());
  std::ranges::transform(ranked, lines.begin(),
                         [](const auto& entry) { return std::get<Line*>(entry); });
  return lines;
}

/// Nodes with few devices come first, which keeps the CPUs beside devices for those who need both.
/// Among equals the emptiest does, so that losing a node costs a run the least.
std::optional<Placement::Plan> Placement::plan(const pb::AllocationRequest& request,
                                               const CapacityOf& capacity_of, bool generous) {
  std::vector<std::pair<Node*, Capacity>> usable;
  for (auto& [id, node] : nodes_) {
    const bool open = is_open(node.info, request.requester()) && may_use(request, id, node.info);
    const auto room = open ? capacity_of(node) : std::nullopt;
    if (room && std::ranges::any_of(request.demands(), [&, &info = node.info](const auto& demand) {
          return carve(demand.resources(), info, *room).has_value();
        })) {
      usable.emplace_back(&node, *room);
    }
  }
  std::ranges::stable_sort(usable, {}, [&](const auto& entry) {
    const Node& node = *entry.first;
    return std::tuple(!prefers(request, node.info), node.info.devices_size(), -node.free.cpus);
  });
  Plan found;
  std::vector<Offer> offers;
  for (const auto& [node, room] : usable) {
    found.nodes.push_back(node);
    offers.push_back({&node->info, room});
  }
  auto shares = fit(request, std::move(offers), generous);
  if (!shares) {
    return std::nullopt;
  }
  found.shares = std::move(*shares);
  return found;
}

/// Whether the line's first request must leave alone what another line has reserved on this node.
bool Placement::must_spare(const Node& node, const Line& line, Instant now) {
  const Line* owner = node.reserved_by;
  // A request that replaces an allocation may retake its node, unless the owner is more urgent.
  if (owner != nullptr && !line.request.replaces().empty() && prefers(line.request, node.info)) {
    return priority_of(owner->request) > priority_of(line.request);
  }
  return owner != nullptr && owner != &line &&
         priority_of(owner->request) >= priority_of(line.request) &&
         (!owner->horizon || end_of(line.request.requester(), now) > *owner->horizon);
}

bool Placement::is_crowded(const Node& node, const pb::Requester& requester) {
  const std::uint32_t most = node.info.max_processes();
  return (most > 0 && node.processes > 0 && node.processes + requester.processes() > most) ||
         (requester.disk() > 0 && node.disk > 0 &&
          !fits_on_disk(node.info, node.disk + requester.disk()));
}

bool Placement::grant_head(Line& line, Instant now, Decisions& decisions) {
  const auto found = plan(
      line.request,
      [&](const Node& node) -> std::optional<Capacity> {
        if (is_crowded(node, line.request.requester())) {
          return std::nullopt;
        }
        return must_spare(node, line, now) ? node.free.overlap(node.surplus) : node.free;
      },
      true);
  if (!found) {
    return false;
  }
  const Token id = line.first();
  pb::Requester requester = line.request.requester();
  requester.set_priority(priority_of(line.request));
  requester.set_preemptible(requester.preemptible() || line.request.spare());
  Held& held = add_grant(id, requester, queued_.at(id).run);
  held.ends = end_of(requester, now);
  users_[held.user].last_served = runs_.at(held.run).last_served = events_;
  Grant& grant = decisions.grants.emplace_back(Grant{id, {}});
  for (const auto& [offer, demand, room] : found->shares) {
    Node& node = *found->nodes[offer];
    if (must_spare(node, line, now)) {
      node.surplus -= room;
      node.in_surplus.insert(id);
    }
    occupy(id, held, node, room);
    pb::Allocation& allocation = grant.allocations.emplace_back(allocation_of(room, node.info));
    allocation.set_node_id(node.id);
    allocation.set_group(demand);
  }
  dequeue(id);
  return true;
}

// ---- Waiting

bool Placement::reserve(Line& line, Instant now) {
  if (!line.reserved.empty()) {
    return true;
  }
  const auto found = plan(
      line.request,
      [&](const Node& node) {
        const bool taken = node.reserved_by != nullptr &&
                           priority_of(node.reserved_by->request) >= priority_of(line.request);
        return taken ? std::nullopt : std::optional(Capacity::all_of(node.info));
      },
      false);
  if (found) {
    mark_reserved(line, *found, now);
    return true;
  }
  // A request that the present nodes could never hold waits for new ones, and holds up nobody.
  return !plan(line.request, [](const Node& node) { return Capacity::all_of(node.info); }, false);
}

void Placement::mark_reserved(Line& line, const Plan& plan, Instant now) {
  unreserve(line);
  for (const auto& [offer, demand, room] : plan.shares) {
    Node& node = *plan.nodes[offer];
    if (node.reserved_by != &line) {
      if (node.reserved_by != nullptr) {
        unreserve(*node.reserved_by);
      }
      node.reserved_by = &line;
      node.reserved = {};
      node.surplus = Capacity::all_of(node.info);
      line.reserved.push_back(&node);
    }
    node.reserved += room;
    node.surplus -= room;
    // Whatever else started there would take the descriptors or the disk that it waits for.
    node.surplus = is_crowded(node, line.request.requester()) ? Capacity() : node.surplus;
  }
  Instant horizon = now;
  for (const Node* node : line.reserved) {
    std::multimap<Instant, Capacity> by_end;
    for (const auto& [token, room] : node->grants) {
      by_end.emplace(grants_.at(token).ends, room);
    }
    Capacity free = node->free;
    for (auto next = by_end.begin(); next != by_end.end() && !free.holds(node->reserved); ++next) {
      free += next->second;
      horizon = std::max(horizon, next->first);
    }
  }
  line.horizon = horizon == Instant::max() ? std::nullopt : std::optional(horizon);
}

void Placement::unreserve(Line& line) {
  for (Node* node : std::exchange(line.reserved, {})) {
    node->reserved_by = nullptr;
    node->in_surplus.clear();
  }
}

/// Preempts allocations for the line's first request, if that makes enough room. Those of the
/// lowest priority go first, and among those the youngest.
void Placement::preempt_for(Line& line, Instant now, Decisions& decisions) {
  const int priority = priority_of(line.request);
  if (preemptible_.empty() || *preemptible_.begin() >= priority) {
    return;
  }
  const auto yields = [&](const Held& grant) {
    return grant.preemptible && grant.priority < priority;
  };
  const auto plan_without = [&](const auto& gone) {
    return plan(
        line.request,
        [&](const Node& node) -> std::optional<Capacity> {
          Capacity room = node.free;
          for (const auto& [token, held] : node.grants) {
            room += gone(grants_.at(token)) ? held : Capacity();
          }
          const bool taken = node.reserved_by != nullptr && node.reserved_by != &line &&
                             priority_of(node.reserved_by->request) >= priority;
          return taken ? std::nullopt : std::optional(room);
        },
        false);
  };
  // The allocations that have already been preempted may free enough.
  auto found = plan_without([](const Held& grant) { return grant.preempted; });
  found = found ? found
                : plan_without([&](const Held& grant) { return grant.preempted || yields(grant); });
  if (!found) {
    return;
  }
  mark_reserved(line, *found, now);
  line.horizon.reset();
  for (const Node* node : line.reserved) {
    std::vector<std::pair<Token, Capacity>> held(node->grants.begin(), node->grants.end());
    std::ranges::sort(held, {}, [&](const auto& entry) {
      const Held& grant = grants_.at(entry.first);
      return std::tuple(!grant.preempted,
                        (entry.second.touched_devices() & node->reserved.touched_devices()) == 0,
                        grant.priority, ~grant.granted);
    });
    Capacity free = node->free;
    for (const auto& [id, room] : held) {
      Held& grant = grants_.at(id);
      if (!free.holds(node->reserved) && (grant.preempted || yields(grant))) {
        free += room;
        if (!std::exchange(grant.preempted, true)) {
          decisions.preempted.push_back(id);
        }
      }
    }
  }
}

}  // namespace troupe
