#pragma once

#include <cstdint>
#include <string_view>

#define TROUPE_RELEASE "0.2.0"
/// A plugin loads only if it was built for this. Raise the last number when a public class changes.
#define TROUPE_SDK_VERSION TROUPE_RELEASE "+1"

namespace troupe {

inline constexpr std::string_view release = TROUPE_RELEASE;

/// Nodes link only if this matches. Raise it when a message, the noise or a kernel's bits change.
inline constexpr std::uint32_t protocol_version = 5;

}  // namespace troupe
