#include "actors/experiment/resources.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>

#include <cmath>
#include "actors/base/machine.hpp"
#include "actors/base/text.hpp"

namespace troupe {
namespace {

constexpr std::uint64_t most_chips = 1'000'000;
constexpr int max_places = 1000;

void confine_chips(Environment& environment, const pb::Allocation& allocation) {
  const int chips = allocation.devices_size();
  if (allocation.whole_host() || chips > 2) {
    unset_variable(environment, "TPU_HOST_BOUNDS");
    unset_variable(environment, "TPU_CHIPS_PER_HOST_BOUNDS");
  } else {
    set_variable(environment, "TPU_HOST_BOUNDS", "1,1,1");
    set_variable(environment, "TPU_CHIPS_PER_HOST_BOUNDS", chips == 1 ? "1,1,1" : "1,2,1");
  }
}

}  // namespace

std::optional<std::uint64_t> chips_in(std::string_view topology) {
  for (const std::string_view suffix : {"_twisted", "_untwisted"}) {
    topology.remove_suffix(topology.ends_with(suffix) ? suffix.size() : 0);
  }
  std::uint64_t chips = 1;
  for (const std::string& side : split(std::string(topology) + 'x', 'x')) {
    std::uint32_t length = 0;
    const auto [end, error] = std::from_chars(side.data(), side.data() + side.size(), length);
    chips *= length;
    if (error != std::errc() || end != side.data() + side.size() || chips > most_chips) {
      return std::nullopt;
    }
  }
  return chips;
}

std::optional<pb::Devices> parse_devices(std::string_view text) {
  const std::size_t start = text.rfind(':') + 1;
  const std::string_view amount = trim(text.substr(start));
  const double share = parse_number(amount).value_or(0);
  const bool is_share = share >= 0.001 && share < 1;
  const auto count = is_share ? 1 : chips_in(amount);
  if (!count) {
    return std::nullopt;
  }
  pb::Devices devices;
  if (is_share) {
    devices.set_share(share);
  }
  devices.set_count(static_cast<std::uint32_t>(*count));
  if (const std::string kind = kind_name(text.substr(0, start)); !kind.empty()) {
    devices.set_kind(kind);
    devices.set_spelling(std::string(trim(text.substr(0, start - 1))));
  }
  if (contains(amount, 'x')) {
    devices.set_topology(std::string(amount));
  }
  return devices;
}

std::string format_devices(const pb::Devices& devices) {
  const std::string amount =
      fmt::format("{}", devices.has_share() ? devices.share() : devices.count());
  return (devices.has_kind() ? devices.kind() + ':' : "") +
         (devices.has_topology() ? devices.topology() : amount);
}

std::string kind_name(std::string_view text) {
  std::string name;
  for (const char c : lower_case(text)) {
    if (std::isalnum(static_cast<unsigned char>(c)) != 0) {
      name += c;
    } else if (!name.empty() && name.back() != '-') {
      name += '-';
    }
  }
  return name.substr(0, name.find_last_not_of('-') + 1);
}

bool kind_matches(std::string_view wanted, std::string_view kind) {
  if (wanted.empty()) {
    return true;
  }
  const std::vector<std::string> words = split(kind, '-');
  return std::ranges::all_of(split(wanted, '-'), [&](const std::string& word) {
    return std::ranges::count(words, word) > 0;
  });
}

void confine(Environment& environment, const pb::Allocation& allocation) {
  std::string ids;
  for (const pb::Device& device : allocation.devices()) {
    ids += (ids.empty() ? "" : ",") + device.id();
  }
  const pb::Device& first = ids.empty() ? pb::Device::default_instance() : allocation.devices(0);
  const bool tpu = first.type() == pb::Device::TPU;
  set_variable(environment, "CUDA_VISIBLE_DEVICES", tpu ? "" : ids);
  set_variable(environment, "HIP_VISIBLE_DEVICES", first.type() == pb::Device::AMD ? ids : "");
  set_variable(environment, "TPU_VISIBLE_CHIPS", tpu ? ids : "");
  if (tpu) {
    confine_chips(environment, allocation);
  } else if (!ids.empty() && first.type() == pb::Device::NVIDIA) {
    // Libraries that find both lists set refuse to choose between them.
    unset_variable(environment, "HIP_VISIBLE_DEVICES");
    if (allocation.pci_order()) {
      set_variable(environment, "CUDA_DEVICE_ORDER", "PCI_BUS_ID");
    }
  }
  const char* type = tpu ? "tpu" : "gpu";
  set_variable(environment, "TROUPE_DEVICE", ids.empty() ? "cpu" : type);
  set_variable(environment, "TROUPE_DEVICE_KIND", first.kind());
  set_variable(environment, "TROUPE_DEVICE_COUNT", std::to_string(allocation.devices_size()));
}

pb::Resources times(pb::Resources each, std::uint32_t processes) {
  each.set_cpus(each.cpus() * processes);
  if (each.has_memory()) {
    each.set_memory(each.memory() * processes);
  }
  if (const double shares = each.gpus().share() * processes; each.gpus().has_share()) {
    each.mutable_gpus()->set_count(static_cast<std::uint32_t>(std::ceil(shares - 1e-9)));
    shares < 1 ? each.mutable_gpus()->set_share(shares) : each.mutable_gpus()->clear_share();
  } else if (each.has_gpus()) {
    each.mutable_gpus()->set_count(each.gpus().count() * processes);
  }
  if (each.has_tpus()) {
    each.mutable_tpus()->set_count(each.tpus().count() * processes);
  }
  return each;
}

pb::Requester requester_of(const pb::RunSpec& spec) {
  pb::Requester requester;
  requester.set_user(spec.user());
  requester.set_priority(spec.experiment().priority());
  requester.set_preemptible(spec.experiment().preemptible());
  requester.set_local(spec.local());
  requester.set_node_group(spec.node_group());
  if (const pb::Job& job = spec.experiment().job(); job.has_time_limit()) {
    requester.set_seconds(job.time_limit() + job.grace());
  }
  return requester;
}

bool note_place(google::protobuf::RepeatedPtrField<pb::Location>& places,
                const pb::Location& place) {
  const auto same = [&](const pb::Location& known) {
    return known.node() == place.node() &&
           (known.interpreter() == place.interpreter() || known.interpreter().empty() ||
            place.interpreter().empty()) &&
           std::ranges::equal(known.devices(), place.devices(), {}, &pb::Device::id,
                              &pb::Device::id);
  };
  const auto known = std::ranges::find_if(places, same);
  if (known == places.end()) {
    if (places.size() < max_places) {
      *places.Add() = place;
    }
    return places.size() < max_places;
  }
  const bool tells_more = known->interpreter().empty() && !place.interpreter().empty();
  if (tells_more) {
    *known = place;
  }
  return tells_more;
}

pb::Location place_of(const pb::Allocation& allocation, const std::string& interpreter) {
  pb::Location place;
  place.set_node(allocation.node());
  place.set_host(allocation.host());
  place.set_interpreter(interpreter);
  *place.mutable_devices() = allocation.devices();
  return place;
}

}  // namespace troupe
