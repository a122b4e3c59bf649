#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "troupe/error.hpp"

namespace troupe::inlining {

struct Section {
  std::string_view name;
  std::uint64_t flags;
  std::uint64_t size;
  /// Empty for a section that takes no room in the file.
  std::string_view content;
};

/// The sections of a little-endian ELF file of 32 or 64 bits. They point into `file`.
Result<std::vector<Section>> read_sections(std::string_view file);

struct CodeSize {
  /// As in the Berkeley format of size(1): code, read-only data and unwind tables.
  std::uint64_t text = 0;
  std::uint64_t executable = 0;
};

Result<CodeSize> measure(std::string_view file);

}  // namespace troupe::inlining
