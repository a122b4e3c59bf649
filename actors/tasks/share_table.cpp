// Shares and grants. placement_groups.cpp and shortages.cpp have the rest of the table.

#include "actors/tasks/share_table.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "actors/base/text.hpp"

namespace troupe {
namespace {

/// Sums of fractions are not exact.
constexpr double rounding = 1e-6;
/// A refusal may only mean that nodes are rejoining a coordinator that has restarted.
constexpr Duration refusal_patience = 3s;
constexpr Duration between_wishes = 300ms;
constexpr Duration idle_share_limit = 10s;

bool has_labels(const Labels& labels, const Labels& wanted) {
  return std::ranges::includes(labels, wanted);
}

bool is_standard(const std::string& name) { return is_one_of(name, {"CPU", "GPU", "memory"}); }

std::string describe_amounts(const Amounts& amounts) {
  std::vector<std::string> parts;
  for (const auto& [name, amount] : amounts) {
    parts.push_back(fmt::format("{}: {}", name,
                                name == "memory" ? format_bytes(static_cast<std::uint64_t>(amount))
                                                 : fmt::format("{:g}", amount)));
  }
  return fmt::format("{{{}}}", fmt::join(parts, ", "));
}

}  // namespace

Amounts checked(Amounts amounts) {
  for (const auto& [name, amount] : amounts) {
    // Each GPU has a record of its own. apps/python/troupe/_options.py has the same limits.
    if (std::isnan(amount) || amount < 0 || amount > (name == "GPU" ? 1e4 : 1e18)) {
      throw std::invalid_argument("an amount that is out of range");
    }
  }
  return amounts;
}

double amount_of(const Amounts& amounts, const std::string& name) {
  const auto found = amounts.find(name);
  return found == amounts.end() ? 0 : found->second;
}

bool covers(const Amounts& amounts, const Amounts& wanted) {
  return std::ranges::all_of(wanted, [&](const auto& one) {
    return amount_of(amounts, one.first) + rounding >= one.second;
  });
}

void add_to(Amounts& amounts, const Amounts& more, double factor) {
  for (const auto& [name, amount] : more) {
    amounts[name] += factor * amount;
  }
}

std::string Demand::text() const {
  std::string text = describe_amounts(amounts);
  for (const auto& [key, value] : labels) {
    text += fmt::format(" with {}={}", key, value);
  }
  return gpu_kind.empty() ? text : text + " of the kind " + gpu_kind;
}

// ---- What there is

void ShareTable::set_nodes(std::vector<NodeOffer> nodes) {
  for (NodeOffer& node : nodes) {
    node.listed = now_;
  }
  for (NodeOffer& earlier : nodes_) {
    if (now_ - earlier.listed < refusal_patience &&
        std::ranges::count(nodes, earlier.name, &NodeOffer::name) == 0) {
      nodes.push_back(std::move(earlier));
    }
  }
  nodes_ = std::move(nodes);
}

std::vector<NodeOffer> ShareTable::nodes() const {
  std::vector<NodeOffer> nodes = nodes_;
  for (NodeOffer& node : nodes) {
    // The scheduler's own figures lag behind, so this run's part is worked out here.
    for (const auto& [number, pool] : pools_) {
      if (pool.node == node.name && shares_.contains(number)) {
        add_to(node.free, pool.free);
      }
    }
    for (auto& [name, amount] : node.free) {
      amount = std::clamp(amount, 0.0, amount_of(node.total, name));
    }
  }
  return nodes;
}

double ShareTable::cpus() const {
  double cpus = 0;
  for (const auto& [number, share] : shares_) {
    cpus += pools_.contains(number) ? amount_of(share.demand.amounts, "CPU") : 0;
  }
  return cpus;
}

std::size_t ShareTable::grants() const {
  std::size_t grants = 0;
  for (const auto& [number, pool] : pools_) {
    grants += pool.grants;
  }
  return grants;
}

const NodeOffer* ShareTable::find_node(const std::string& name) const {
  const auto found = std::ranges::find(nodes_, name, &NodeOffer::name);
  return found == nodes_.end() ? nullptr : &*found;
}

ShareTable::Pool& ShareTable::add_pool(std::uint64_t number, HostId host, const std::string& node,
                                       const Amounts& amounts) {
  return pools_[number] = {host, node, amounts, amounts, {}, 0, now_};
}

bool ShareTable::add(std::uint64_t share, HostId host, const std::string& node) {
  const auto found = shares_.find(share);
  if (found == shares_.end() || pools_.contains(share)) {
    return false;
  }
  Pool& pool = add_pool(share, host, node, found->second.demand.amounts);
  for (std::uint32_t gpu = 0; gpu < amount_of(pool.total, "GPU"); ++gpu) {
    pool.gpus[gpu] = 1;
  }
  refusals_.erase(found->second.purpose);
  return true;
}

void ShareTable::offer(HostId host, const std::string& node, const Amounts& amounts) {
  shares_[++last_number_] = {{amounts}, "", now_, true};
  add(last_number_, host, node);
  if (!is_elastic()) {
    // A script that has declared fewer GPUs than there are takes whichever are free.
    for (std::uint32_t gpu = 0; gpu < outputs_.own_gpus; ++gpu) {
      pools_.at(last_number_).gpus[gpu] = 1;
    }
    nodes_ = {{node, node, amounts, {}, {{"node", node}}}};
  }
}

std::optional<HostId> ShareTable::lose(std::uint64_t share) {
  const std::optional<HostId> host =
      pools_.contains(share) ? std::optional(pools_.at(share).host) : std::nullopt;
  remove_share(share);
  return host;
}

void ShareTable::refuse(std::uint64_t share, const Error& why) {
  if (pools_.contains(share)) {
    return;
  }
  const Share& wished = shares_.at(share);
  const Demand& demand = wished.demand;
  // A wrong guess at a node does not show that no other would do.
  if (wished.awaited_until != Instant::max()) {
    refusals_.erase(wished.purpose);
  }
  std::ignore = note_refusal(
      wished.purpose,
      {why.fault, fmt::format("it asks for {}, but {}", wished.purpose, why.message), why.detail});
  // A node that could have held it has gone. What only prefers that node must choose again now.
  std::erase_if(nodes_, [&](const NodeOffer& node) {
    return demand.labels.contains("node") && has_labels(node.labels, demand.labels) &&
           covers(node.total, demand.amounts) && demand.gpu_kind.empty();
  });
}

Result<> ShareTable::note_refusal(const std::string& what, const Error& why) {
  Refusal& refusal = refusals_.try_emplace(what, Refusal{now_, now_, why}).first->second;
  refusal = {refusal.first, now_, why};
  return !is_elastic() || now_ - refusal.first > refusal_patience ? Failure(why) : Result<>();
}

void ShareTable::lose_host(HostId host) {
  const auto share = std::ranges::find_if(shares_, [&](const auto& entry) {
    return pools_.contains(entry.first) && pools_.at(entry.first).host == host;
  });
  if (share != shares_.end()) {
    remove_share(share->first);
  }
}

void ShareTable::remove_share(std::uint64_t share) {
  for (auto& [id, group] : groups_) {
    for (std::size_t bundle = 0; bundle < group.reserved.size(); ++bundle) {
      if (const auto& reserved = group.reserved[bundle];
          reserved && reserved->second.pool == share) {
        unreserve(group, bundle);
      }
    }
  }
  pools_.erase(share);
  shares_.erase(share);
  outputs_.release(share);
}

// ---- Grants

Demand ShareTable::steer(Demand demand, bool for_actor) {
  // Actors that ask for nothing would otherwise all go to the first node.
  const bool takes_turns = demand.spread || (for_actor && demand.amounts.empty());
  if (takes_turns && is_elastic() && demand.group == 0 && !demand.labels.contains("node")) {
    for (std::size_t tried = 0; tried < nodes_.size(); ++tried) {
      if (const NodeOffer& node = nodes_[turn_++ % nodes_.size()];
          !node.set_aside && covers(node.total, demand.amounts) &&
          has_labels(node.labels, demand.labels)) {
        demand.labels["node"] = node.name;
        demand.soft = true;
        break;
      }
    }
  }
  return demand;
}

bool ShareTable::suits(const Share& share, const Pool& pool, const Demand& demand) const {
  const NodeOffer* node = demand.labels.empty() ? nullptr : find_node(pool.node);
  if (!has_labels(share.demand.labels, demand.labels) &&
      (node == nullptr || !has_labels(node->labels, demand.labels))) {
    return false;
  }
  if (share.offered) {
    return !demand.lasting || !is_elastic();
  }
  // What asks for nothing must not keep a share with CPUs from going back. A share's memory is a
  // limit, and its GPUs may be wanted by other runs.
  const auto agrees = [&](const char* name) {
    return pool.total.contains(name) == demand.amounts.contains(name);
  };
  return pool.total.empty() == demand.amounts.empty() && agrees("memory") && agrees("GPU") &&
         (demand.gpu_kind.empty() || demand.gpu_kind == share.demand.gpu_kind);
}

std::optional<Grant> ShareTable::take(const Demand& demand, const HasWorker& has_worker) {
  if (const auto group = groups_.find(demand.group); group != groups_.end()) {
    const auto& reserved = group->second.reserved;
    const bool whole =
        std::ranges::count(reserved, false, [](const auto& one) { return one.has_value(); }) == 0;
    for (std::int64_t bundle = 0; whole && bundle < std::ssize(reserved); ++bundle) {
      if (const auto& one = reserved[bundle];
          one && (demand.bundle < 0 || demand.bundle == bundle)) {
        if (std::optional<Grant> grant = take_from(one->first, demand.amounts, has_worker)) {
          return grant;
        }
      }
    }
  } else if (demand.group == 0) {
    for (const auto& [number, share] : shares_) {
      if (const auto pool = pools_.find(number); pool != pools_.end() &&
                                                 covers(pool->second.free, demand.amounts) &&
                                                 suits(share, pool->second, demand)) {
        if (std::optional<Grant> grant = take_from(number, demand.amounts, has_worker)) {
          return grant;
        }
      }
    }
  }
  return std::nullopt;
}

std::vector<std::uint32_t> ShareTable::take_gpus(Pool& pool, double amount) {
  const double each = std::min(amount, 1.0);
  const auto count = static_cast<std::size_t>(std::ceil(amount));
  const auto is_idle = [](const auto& entry) { return entry.second + rounding >= 1; };
  // The pool may have a choice of more GPUs than it may use at once.
  const bool may_add =
      static_cast<double>(std::ssize(pool.gpus) - std::ranges::count_if(pool.gpus, is_idle)) <
      amount_of(pool.total, "GPU");
  std::vector<std::uint32_t> chosen;
  std::size_t with_room = 0;
  // Fractions fill up the GPUs that are in use first.
  for (const bool idle : {false, true}) {
    for (const auto& entry : pool.gpus) {
      const auto& [gpu, left] = entry;
      if (chosen.size() < count && is_idle(entry) == idle && left + rounding >= each &&
          (!idle || may_add)) {
        ++with_room;
        outputs_.claim_gpu(gpu) ? chosen.push_back(gpu) : void();
      }
    }
  }
  waits_for_other_runs_ = chosen.size() < count && with_room >= count;
  if (chosen.size() < count) {
    // Two runs that each kept a part would wait for each other.
    release_idle_gpus();
    return {};
  }
  for (const std::uint32_t gpu : chosen) {
    pool.gpus[gpu] -= each;
  }
  return chosen;
}

std::optional<Grant> ShareTable::take_from(std::uint64_t number, const Amounts& amounts,
                                           const HasWorker& has_worker) {
  Pool& pool = pools_.at(number);
  if (!covers(pool.free, amounts)) {
    return std::nullopt;
  }
  Grant grant{number, pool.host, amounts};
  if (const double gpus = amount_of(amounts, "GPU"); gpus > 0) {
    grant.gpus = take_gpus(pool, gpus);
    if (grant.gpus.empty()) {
      return std::nullopt;
    }
  }
  if (has_worker && is_paused(pool.node) && !has_worker(grant)) {
    for (const std::uint32_t gpu : grant.gpus) {
      pool.gpus[gpu] += std::min(amount_of(amounts, "GPU"), 1.0);
    }
    release_idle_gpus();
    return std::nullopt;
  }
  add_to(pool.free, amounts, -1);
  ++pool.grants;
  return grant;
}

void ShareTable::give_back(const Grant& grant) {
  const auto found = pools_.find(grant.pool);
  if (found == pools_.end()) {
    return;
  }
  Pool& pool = found->second;
  add_to(pool.free, grant.amounts);
  for (const std::uint32_t gpu : grant.gpus) {
    pool.gpus[gpu] += std::min(amount_of(grant.amounts, "GPU"), 1.0);
  }
  if (--pool.grants == 0) {
    pool.free = pool.total;
    pool.idle_since = now_;
    if (const std::optional<Grant> owed = pool.owed) {
      pools_.erase(found);
      give_back(*owed);
    }
  }
  if (!grant.gpus.empty()) {
    release_idle_gpus();
  }
}

void ShareTable::release_idle_gpus() {
  std::set<std::size_t> in_use;
  for (const auto& [number, pool] : pools_) {
    for (const auto& [gpu, left] : pool.gpus) {
      if (left + rounding < 1) {
        in_use.insert(gpu);
      }
    }
  }
  outputs_.keep_gpus(in_use);
}

void ShareTable::lend_cpus(const Grant& grant, int sign) {
  if (const auto pool = pools_.find(grant.pool);
      pool != pools_.end() && grant.amounts.contains("CPU")) {
    pool->second.free["CPU"] += sign * grant.amounts.at("CPU");
  }
}

// ---- Asking the scheduler

Result<> ShareTable::want(Demand& demand, std::size_t count) {
  if (demand.group != 0) {
    return check_bundles(demand);
  }
  if (const auto node = demand.labels.find("node");
      demand.soft && node != demand.labels.end() &&
      (find_node(node->second) == nullptr || is_paused(node->second))) {
    demand.labels.erase(node);
  }
  const bool could_fit = std::ranges::any_of(shares_, [&](const auto& entry) {
    const auto pool = pools_.find(entry.first);
    return pool != pools_.end() && covers(pool->second.total, demand.amounts) &&
           suits(entry.second, pool->second, demand);
  });
  if (!is_elastic()) {
    return could_fit || nodes_.empty()
               ? Result<>()
               : fail("it asks for {}, and this machine has {}; troupe.init() can declare more",
                      demand.text(), describe_amounts(nodes_[0].total));
  }
  const std::string purpose = demand.text();
  if (const auto refusal = refusals_.find(purpose); refusal != refusals_.end()) {
    if (refusal->second.last - refusal->second.first > refusal_patience && !could_fit) {
      return Failure(refusal->second.why);
    }
    if (now_ - refusal->second.last < between_wishes) {
      return {};
    }
  }
  std::size_t wished = 0;
  for (auto& [number, share] : shares_) {
    if (!pools_.contains(number) && share.purpose == purpose && wished++ < count) {
      share.wanted_at = now_;
    }
  }
  // The more it has been given, the more it asks for at once.
  const std::size_t most = demand.amounts.empty() ? 1 : std::min(count, 2 + pools_.size());
  for (; wished < most; ++wished) {
    Result<std::optional<Demand>> order = order_for(demand);
    if (!order.value_or(std::nullopt)) {
      return order || could_fit ? Result<>() : note_refusal(purpose, order.error());
    }
    // NOLINTNEXTLINE(bugprone-unchecked-optional-access)
    if (!wish_with_care(std::move(order->value()), purpose)) {
      break;
    }
  }
  return {};
}

Result<std::optional<Demand>> ShareTable::order_for(const Demand& demand) const {
  Demand order = demand;
  Amounts custom = demand.amounts;
  std::erase_if(custom, [](const auto& entry) { return is_standard(entry.first); });
  // Fractions then share one.
  for (const char* name : {"CPU", "GPU"}) {
    if (const auto amount = order.amounts.find(name);
        amount != order.amounts.end() && amount->second < 1) {
      amount->second = 1;
    }
  }
  if (custom.empty()) {
    return order;
  }
  // The scheduler knows nothing of the user's own resources, which are labels with numbers.
  bool possible = nodes_.empty();
  for (const NodeOffer& node : nodes_) {
    Amounts left = node.total;
    const bool fits = covers(left, custom) && has_labels(node.labels, demand.labels);
    possible |= fits;
    for (const auto& [number, share] : shares_) {
      add_to(left, share.demand.amounts,
             has_labels(share.demand.labels, {{"node", node.name}}) ? -1 : 0);
    }
    if (fits && covers(left, custom)) {
      order.labels["node"] = node.name;
      return order;
    }
  }
  return possible ? Result<std::optional<Demand>>()
                  : fail(
                        "it asks for {}, which no node has; a node offers its own resources with "
                        "`troupe worker --label {}=AMOUNT`",
                        demand.text(), custom.begin()->first);
}

ShareTable::Share& ShareTable::wish(Demand order, const std::string& purpose) {
  const std::uint64_t number = ++last_number_;
  Share& share = shares_[number] = {std::move(order), purpose, now_};
  outputs_.wish(number, share.demand);
  return share;
}

std::vector<HostId> ShareTable::tick(bool has_objects) {
  std::erase_if(refusals_,
                [this](const auto& entry) { return now_ - entry.second.last > refusal_patience; });
  forget_shortages();
  const auto is_empty_share = [](const Share& share) { return share.demand.amounts.empty(); };
  // This run's own idle shares may be what its wishes wait for.
  const bool pressed = std::ranges::any_of(shares_, [&](const auto& entry) {
    return !pools_.contains(entry.first) && !is_empty_share(entry.second);
  });
  std::map<std::string, bool> nodes_with_empty_shares;
  std::vector<std::uint64_t> unneeded;
  for (const auto& [number, share] : shares_) {
    const auto pool = pools_.find(number);
    if (is_empty_share(share) && share.demand.labels.contains("node")) {
      nodes_with_empty_shares[share.demand.labels.at("node")] = true;
    }
    if (pool == pools_.end()) {
      if ((now_ - share.wanted_at > between_wishes && !share.purpose.empty()) ||
          now_ > share.awaited_until) {
        unneeded.push_back(number);
      }
    } else if (!share.offered) {
      nodes_with_empty_shares[pool->second.node] |= is_empty_share(share);
      const Duration limit = pressed && !is_empty_share(share) ? 1s : idle_share_limit;
      if (pool->second.grants == 0 && now_ - pool->second.idle_since > limit &&
          !(has_objects && is_empty_share(share))) {
        unneeded.push_back(number);
      }
    }
  }
  // A node's store keeps a run's objects only while the run has a process there.
  for (const auto& [node, has_one] : nodes_with_empty_shares) {
    if (has_objects && !has_one && !refusals_.contains("") && !is_paused("")) {
      wish({.labels = {{"node", node}}}, "");
    }
  }
  std::vector<HostId> released;
  for (const std::uint64_t share : unneeded) {
    pools_.contains(share) ? released.push_back(pools_.at(share).host) : void();
    remove_share(share);
  }
  return released;
}

}  // namespace troupe
