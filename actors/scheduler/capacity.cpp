#include "actors/scheduler/capacity.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <set>

#include "actors/base/text.hpp"
#include "actors/experiment/resources.hpp"

namespace troupe {
namespace {

std::int64_t thousandths(double cpus) { return std::llround(cpus * 1000); }

std::uint64_t first_bits(unsigned count) { return count >= 64 ? ~0ULL : (1ULL << count) - 1; }

constexpr int whole_device = 1000;

/// Gives `result` so much of each device that either side shares, as `combine` says.
template <class Combine>
Capacity with_shares(Capacity result, const Capacity& one, const Capacity& other,
                     const Combine& combine) {
  for (const Capacity* side : {&one, &other}) {
    for (const auto& [device, unused] : side->shares) {
      const int share = combine(one.share_of(device), other.share_of(device));
      result.devices &= ~(1ULL << device);
      if (share >= whole_device) {
        result.devices |= 1ULL << device;
      } else if (share > 0) {
        result.shares[device] = share;
      }
    }
  }
  return result;
}

bool wants_tpus(const pb::Resources& wanted) { return wanted.tpus().count() > 0; }

const pb::Devices& devices_of(const pb::Resources& wanted) {
  return wants_tpus(wanted) ? wanted.tpus() : wanted.gpus();
}

template <class Chosen>
std::uint64_t mask_of(const pb::NodeInfo& node, const Chosen& chosen) {
  std::uint64_t mask = 0;
  for (int i = 0; i < node.devices_size(); ++i) {
    mask |= chosen(node.devices(i)) ? 1ULL << i : 0;
  }
  return mask;
}

/// A MIG slice has the name of its GPU, then `mig` and its profile. It is much less than that GPU,
/// and with most drivers a process can use only one. So it suits only a request that names `mig` or
/// the profile, or one for a single GPU of any kind.
bool accepts_part(const pb::Devices& wanted, const std::string& kind) {
  const std::vector<std::string> words = split(kind, '-');
  const std::span profile(std::ranges::find(words, "mig"), words.end());
  const std::vector<std::string> named = split(wanted.kind(), '-');
  return profile.empty() || (named.empty() && wanted.count() == 1) ||
         std::ranges::find_first_of(profile, named) != profile.end();
}

std::uint64_t suitable_devices(const pb::Resources& wanted, const pb::NodeInfo& node) {
  return mask_of(node, [&](const pb::Device& device) {
    return (device.type() == pb::Device::TPU) == wants_tpus(wanted) &&
           kind_matches(devices_of(wanted).kind(), device.kind()) &&
           accepts_part(devices_of(wanted), device.kind());
  });
}

/// Picks free devices that are all of one kind. TPU chips are wired in aligned blocks, so they are
/// taken in such blocks.
std::optional<std::uint64_t> pick_devices(const pb::Resources& wanted, const pb::NodeInfo& node,
                                          std::uint64_t free) {
  const unsigned count = devices_of(wanted).count();
  if (count == 0) {
    return 0;
  }
  const std::uint64_t suitable = suitable_devices(wanted, node);
  for (std::uint64_t left = suitable & free; left != 0; left &= left - 1) {
    const int first = std::countr_zero(left);
    std::uint64_t alike = left & mask_of(node, [&](const pb::Device& device) {
                            return device.kind() == node.devices(first).kind();
                          });
    while (static_cast<unsigned>(std::popcount(alike)) > count) {
      alike &= ~std::bit_floor(alike);
    }
    const bool block =
        (first - std::countr_zero(suitable)) % count == 0 && alike == first_bits(count) << first;
    if (static_cast<unsigned>(std::popcount(alike)) == count && (block || !wants_tpus(wanted))) {
      return alike;
    }
  }
  return std::nullopt;
}

/// Takes the fullest device that still has room, which leaves whole ones for those who need them.
std::optional<int> pick_shared_device(std::uint64_t suitable, const Capacity& room, int share) {
  std::optional<int> fullest;
  for (; suitable != 0; suitable &= suitable - 1) {
    const int device = std::countr_zero(suitable);
    if (room.share_of(device) >= share &&
        (!fullest || room.share_of(device) < room.share_of(*fullest))) {
      fullest = device;
    }
  }
  return fullest;
}

bool has_labels(const pb::Resources& wanted, const pb::NodeInfo& node) {
  return std::ranges::all_of(wanted.labels(), [&](const auto& label) {
    const auto found = node.labels().find(label.first);
    return found != node.labels().end() ? found->second == label.second
                                        : label.first == "node" && label.second == node.name();
  });
}

/// A node that states no topology matches any that its own devices can make up.
bool has_topology(const pb::Resources& wanted, const pb::NodeInfo& node) {
  return !wanted.has_topology() || wanted.topology() == node.topology() ||
         (node.topology().empty() &&
          chips_in(wanted.topology()) == std::popcount(suitable_devices(wanted, node)));
}

std::string cpus_text(double cpus) { return fmt::format("{:g} CPU{}", cpus, cpus == 1 ? "" : "s"); }

std::string devices_text(const pb::Resources& wanted) {
  const pb::Devices& devices = devices_of(wanted);
  return (devices.has_share()
              ? fmt::format("{} of a GPU", devices.share())
              : count_of(devices.count(), wants_tpus(wanted) ? "TPU chip" : "GPU")) +
         (devices.has_kind() ? " of the kind " + devices.kind() : "");
}

std::string labels_text(const pb::Resources& wanted) {
  std::set<std::string> labels;
  for (const auto& [key, value] : wanted.labels()) {
    labels.insert(fmt::format("{}={}", key, value));
  }
  return fmt::format("{}", fmt::join(labels, ", "));
}

}  // namespace

Capacity Capacity::all_of(const pb::NodeInfo& node) {
  return {thousandths(node.cpus()), static_cast<std::int64_t>(node.memory()),
          first_bits(node.devices_size())};
}

Capacity Capacity::of(const pb::Allocation& allocation, const pb::NodeInfo& node) {
  Capacity room{thousandths(allocation.cpus()), static_cast<std::int64_t>(allocation.memory()),
                mask_of(node, [&](const pb::Device& device) {
                  return std::ranges::any_of(allocation.devices(), [&](const pb::Device& held) {
                    return held.type() == device.type() && held.id() == device.id();
                  });
                })};
  if (allocation.device_share() > 0 && room.devices != 0) {
    room.shares[std::countr_zero(std::exchange(room.devices, 0))] =
        static_cast<int>(allocation.device_share());
  }
  return room;
}

Capacity& Capacity::operator+=(const Capacity& other) {
  return *this = with_shares({cpus + other.cpus, memory + other.memory, devices | other.devices},
                             *this, other, std::plus());
}

Capacity& Capacity::operator-=(const Capacity& other) {
  return *this = with_shares({cpus - other.cpus, memory - other.memory, devices & ~other.devices},
                             *this, other, std::minus());
}

Capacity Capacity::overlap(const Capacity& other) const {
  return with_shares(
      {std::min(cpus, other.cpus), std::min(memory, other.memory), devices & other.devices}, *this,
      other, std::ranges::min);
}

bool Capacity::holds(const Capacity& other) const {
  return cpus >= other.cpus && memory >= other.memory && (other.devices & ~devices) == 0 &&
         std::ranges::all_of(other.shares,
                             [this](const auto& one) { return share_of(one.first) >= one.second; });
}

int Capacity::share_of(int device) const {
  const auto share = shares.find(device);
  return share != shares.end() ? share->second
                               : static_cast<int>((devices >> device) & 1) * whole_device;
}

std::uint64_t Capacity::touched_devices() const {
  std::uint64_t touched = devices;
  for (const auto& [device, share] : shares) {
    touched |= 1ULL << device;
  }
  return touched;
}

std::optional<Capacity> carve(const pb::Resources& wanted, const pb::NodeInfo& node,
                              const Capacity& room) {
  Capacity part{thousandths(wanted.cpus()), static_cast<std::int64_t>(wanted.memory())};
  if (!room.holds(part) || !has_labels(wanted, node) || !has_topology(wanted, node)) {
    return std::nullopt;
  }
  if (wanted.gpus().has_share()) {
    // Rounded down, so that three thirds fit.
    const int share = static_cast<int>(wanted.gpus().share() * whole_device + 1e-6);
    const auto device = pick_shared_device(suitable_devices(wanted, node), room, share);
    part.shares[device.value_or(0)] = share;
    return device ? std::optional(part) : std::nullopt;
  }
  const auto devices = pick_devices(wanted, node, room.devices);
  part.devices = devices.value_or(0);
  return devices ? std::optional(part) : std::nullopt;
}

pb::Allocation allocation_of(const Capacity& room, const pb::NodeInfo& node) {
  pb::Allocation allocation;
  allocation.set_node(node.name());
  allocation.set_host(node.host());
  if (node.has_launch()) {
    *allocation.mutable_launch() = node.launch();
  }
  allocation.set_cpus(static_cast<double>(room.cpus) / 1000);
  allocation.set_memory(room.memory);
  allocation.set_device_share(room.shares.empty() ? 0 : room.shares.begin()->second);
  for (std::uint64_t left = room.touched_devices(); left != 0; left &= left - 1) {
    *allocation.add_devices() = node.devices(std::countr_zero(left));
  }
  if (!allocation.devices().empty()) {
    const auto type = allocation.devices(0).type();
    allocation.set_whole_host(
        node.all_devices() &&
        room.devices == mask_of(node, [&](const auto& device) { return device.type() == type; }));
    allocation.set_pci_order(node.pci_order());
  }
  return allocation;
}

std::string describe(const pb::Resources& resources) {
  std::vector<std::string> parts;
  if (resources.cpus() > 0) {
    parts.push_back(cpus_text(resources.cpus()));
  }
  if (resources.has_memory()) {
    parts.push_back(format_bytes(resources.memory()) + " of memory");
  }
  if (devices_of(resources).count() > 0) {
    parts.push_back(devices_text(resources));
  }
  return fmt::format("{}{}{}", fmt::join(parts, ", "), resources.labels().empty() ? "" : " with ",
                     labels_text(resources));
}

std::string explain_shortfall(const pb::Demand& demand,
                              std::span<const pb::NodeInfo* const> nodes) {
  const pb::Resources& wanted = demand.resources();
  double cpus = 0;
  std::uint64_t memory = 0;
  unsigned devices = 0;
  std::size_t labelled = 0;
  std::size_t shaped = 0;
  std::size_t able = 0;
  std::set<std::string> kinds;
  for (const pb::NodeInfo* node : nodes) {
    if (!has_labels(wanted, *node)) {
      continue;
    }
    ++labelled;
    shaped += has_topology(wanted, *node) ? 1 : 0;
    able += carve(wanted, *node, Capacity::all_of(*node)) ? 1 : 0;
    cpus = std::max(cpus, node->cpus());
    memory = std::max(memory, node->memory());
    devices = std::max<unsigned>(devices, std::popcount(suitable_devices(wanted, *node)));
    for (const pb::Device& device : node->devices()) {
      kinds.insert(device.kind());
    }
  }
  const auto short_of = [](const std::string& needed, const std::string& offer) {
    return fmt::format("it needs {} on one node, and the largest offer is {}", needed, offer);
  };
  if (labelled == 0) {
    return "no node has the labels " + labels_text(wanted);
  }
  if (devices < devices_of(wanted).count()) {
    return short_of(devices_text(wanted), std::to_string(devices)) +
           (devices == 0 && !kinds.empty()
                ? fmt::format("; the kinds are {}", fmt::join(kinds, ", "))
                : "");
  }
  if (thousandths(cpus) < thousandths(wanted.cpus())) {
    return short_of(cpus_text(wanted.cpus()), fmt::format("{:g}", cpus));
  }
  if (memory < wanted.memory()) {
    return short_of(format_bytes(wanted.memory()) + " of memory", format_bytes(memory));
  }
  if (shaped == 0) {
    return "no node has the topology " + wanted.topology();
  }
  if (able >= demand.min_nodes()) {
    return wanted.has_topology() ? "no one slice has enough nodes of that topology" : "";
  }
  return fmt::format("it needs {}{}, and there {} {}", count_of(demand.min_nodes(), "node"),
                     able == nodes.size() ? "" : " with " + describe(wanted),
                     able == 1 ? "is" : "are", able);
}

}  // namespace troupe
