#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "messages/wire.pb.h"
#include "troupe/workplace.hpp"

namespace troupe {

/// A set of devices is a 64-bit mask, so a node can offer no more.
inline constexpr unsigned max_devices_per_node = 64;

/// Reads `2`, `a100:2` and `v5e:2x2`.
std::optional<pb::Devices> parse_devices(std::string_view text);
std::string format_devices(const pb::Devices& devices);

/// The number of chips in a topology such as `2x2x4` or `4x4_twisted`.
std::optional<std::uint64_t> chips_in(std::string_view topology);

/// In lower case, with a dash for each run of other characters than letters and digits.
std::string kind_name(std::string_view text);
/// Whether each word of `wanted` is in `kind`, so that `a100` means `nvidia-a100-sxm4-80gb` too.
bool kind_matches(std::string_view wanted, std::string_view kind);

/// Sets the variables that show a process its own devices, hide all others, and say which it got.
void confine(Environment& environment, const pb::Allocation& allocation);

/// What `processes` processes need together, if each needs `each`.
pb::Resources times(pb::Resources each, std::uint32_t processes);

pb::Requester requester_of(const pb::RunSpec& spec);

inline std::string lineage_of(const std::string& incarnation) {
  return incarnation.substr(0, incarnation.find('/'));
}

/// A node's id is new for each link that its process makes to the coordinator.
inline std::string node_id(const std::string& incarnation, std::uint64_t session) {
  return incarnation + '#' + std::to_string(session);
}

/// Records where a run has worked, unless that is known or the list is full. True if it did.
bool note_place(google::protobuf::RepeatedPtrField<pb::Location>& places,
                const pb::Location& place);
pb::Location place_of(const pb::Allocation& allocation, const std::string& interpreter);

}  // namespace troupe
