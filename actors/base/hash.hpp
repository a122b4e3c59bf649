#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "actors/base/files.hpp"

namespace troupe {

/// The 32 raw bytes of the SHA-256 of the pieces joined.
std::string sha256(Pieces pieces);
Result<std::string> sha256_of_file(const Path& path);

/// A hash that runs at memory speed. It catches accidents, not adversaries.
std::uint64_t fingerprint(std::string_view bytes);

std::string to_hex(std::string_view bytes);

/// From the operating system; fit for keys.
std::string random_bytes(std::size_t count);

}  // namespace troupe
