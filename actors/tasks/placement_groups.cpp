// The share table's placement groups. Each bundle is a grant, from which others are taken.

#include <algorithm>
#include <set>

#include "actors/base/text.hpp"
#include "actors/tasks/share_table.hpp"

namespace troupe {

void ShareTable::add_group(RefId id, std::vector<Demand> bundles, Strategy strategy) {
  Group& group = groups_[id] = {std::move(bundles), strategy, {}};
  group.reserved.resize(group.bundles.size());
}

Result<> ShareTable::choose_nodes(Group& group) const {
  const bool packs = group.strategy == Strategy::pack || group.strategy == Strategy::strict_pack;
  const bool strict = group.strategy >= Strategy::strict_pack;
  Amounts sum;
  std::map<std::string, std::size_t> members;
  std::map<std::string, Amounts> taken;
  std::vector<Demand*> homeless;
  for (std::size_t index = 0; index < group.bundles.size(); ++index) {
    Demand& bundle = group.bundles[index];
    add_to(sum, bundle.amounts);
    if (const auto node = bundle.labels.find("node");
        node != bundle.labels.end() && find_node(node->second) != nullptr) {
      ++members[node->second];
      add_to(taken[node->second], bundle.amounts);
    } else if (!group.reserved[index]) {
      homeless.push_back(&bundle);
    }
  }
  const std::vector<NodeOffer> offers = homeless.empty() ? std::vector<NodeOffer>() : nodes();
  for (Demand* bundle : homeless) {
    const NodeOffer* best = nullptr;
    const auto merit = [&](const NodeOffer& node) {
      Amounts needed = taken[node.name];
      add_to(needed, bundle->amounts);
      const auto company = static_cast<double>(members[node.name]);
      return std::tuple(covers(node.free, needed), packs ? company : -company,
                        covers(node.free, sum), amount_of(node.free, "CPU"));
    };
    const bool first = taken.empty() || std::ranges::none_of(members, [](const auto& one) {
                         return one.second > 0;
                       });
    for (const NodeOffer& node : offers) {
      Amounts left = node.total;
      add_to(left, taken[node.name], -1);
      const bool allowed =
          !strict || (packs ? covers(node.total, sum) && (first || members[node.name] > 0)
                            : members[node.name] == 0);
      if (allowed && covers(left, bundle->amounts) &&
          (best == nullptr || merit(node) > merit(*best))) {
        best = &node;
      }
    }
    bundle->labels.erase("node");
    if (best != nullptr) {
      bundle->labels["node"] = best->name;
      ++members[best->name];
      add_to(taken[best->name], bundle->amounts);
    } else if (!nodes_.empty() && (strict || supply_ != Supply::node_group)) {
      return fail("its bundles ask for {} in all{}, and the {} cannot hold that",
                  Demand{sum}.text(),
                  strict ? (packs ? ", on one node" : ", each on another node") : "",
                  is_elastic() ? "cluster's " + count_of(nodes_.size(), "node") : "one machine");
    }
  }
  return {};
}

Result<bool> ShareTable::reserve(RefId id) {
  Group& group = groups_.at(id);
  if (const Result<> chosen = choose_nodes(group); !chosen) {
    TRY(note_refusal(fmt::format("group {}", id), chosen.error()));
    return false;
  }
  std::map<std::string, std::pair<Demand, std::size_t>> missing;
  for (std::size_t index = 0; index < group.bundles.size(); ++index) {
    const Demand& bundle = group.bundles[index];
    if (group.reserved[index]) {
      continue;
    }
    // A strict group waits until it is known which nodes there are.
    const bool may_go = group.strategy < Strategy::strict_pack || bundle.labels.contains("node");
    if (std::optional<Grant> grant = may_go ? take(bundle) : std::nullopt) {
      Pool& pool =
          add_pool(++last_number_, grant->host, pools_.at(grant->pool).node, bundle.amounts);
      for (const std::uint32_t gpu : grant->gpus) {
        pool.gpus[gpu] = std::min(amount_of(bundle.amounts, "GPU"), 1.0);
      }
      group.reserved[index].emplace(last_number_, std::move(*grant));
    } else {
      ++missing.try_emplace(bundle.text(), bundle, 0).first->second.second;
    }
  }
  for (auto& [text, wanted] : missing) {
    TRY(want(wanted.first, wanted.second));
  }
  // On a cluster it keeps what it has, or those shares would go back before the others came.
  for (std::size_t index = 0; index < group.bundles.size() && !missing.empty() && !is_elastic();
       ++index) {
    unreserve(group, index);
  }
  return missing.empty();
}

void ShareTable::unreserve(Group& group, std::size_t bundle) {
  if (const auto reserved = std::exchange(group.reserved[bundle], std::nullopt)) {
    // Its workers may still be ending, and have its GPUs until they are gone.
    if (Pool& pool = pools_.at(reserved->first); pool.grants > 0) {
      pool.owed = reserved->second;
    } else {
      pools_.erase(reserved->first);
      give_back(reserved->second);
    }
  }
}

void ShareTable::remove_group(RefId id) {
  if (auto group = groups_.extract(id)) {
    for (std::size_t bundle = 0; bundle < group.mapped().bundles.size(); ++bundle) {
      unreserve(group.mapped(), bundle);
    }
  }
}

Result<> ShareTable::check_bundles(const Demand& demand) const {
  const auto group = groups_.find(demand.group);
  if (group == groups_.end()) {
    return fail("its placement group has been removed, or could not be placed");
  }
  const std::vector<Demand>& bundles = group->second.bundles;
  for (std::int64_t index = 0; index < std::ssize(bundles); ++index) {
    if ((demand.bundle < 0 || demand.bundle == index) &&
        covers(bundles[index].amounts, demand.amounts)) {
      return {};
    }
  }
  return fail("it asks for {}, which is more than its placement group's bundle has", demand.text());
}

std::vector<std::string> ShareTable::nodes_of_group(RefId id) const {
  std::vector<std::string> names;
  if (const auto group = groups_.find(id); group != groups_.end()) {
    for (const auto& reserved : group->second.reserved) {
      names.push_back(reserved ? pools_.at(reserved->first).node : "");
    }
  }
  return names;
}

}  // namespace troupe
