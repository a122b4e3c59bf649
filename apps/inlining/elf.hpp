#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include <map>
#include <string>
#include "troupe/error.hpp"

namespace troupe::inlining {

struct Section {
  std::string_view name;
  std::uint64_t flags;
  std::uint64_t size;
  /// Empty for a section that takes no room in the file.
  std::string_view content;
  std::uint32_t type;
  std::uint32_t link;
  std::uint32_t info;
};

/// The sections of a little-endian ELF file of 32 or 64 bits, by their numbers. They point into
/// `file`.
Result<std::vector<Section>> read_sections(std::string_view file);

struct CodeSize {
  void add(const CodeSize& other, double weight = 1) {
    text += weight * other.text;
    executable += weight * other.executable;
  }

  /// As in the Berkeley format of size(1): code, read-only data and unwind tables.
  double text = 0;
  double executable = 0;
};

struct ObjectSize {
  /// What no other object can share.
  CodeSize own;
  /// By name, the inline functions and the like. The linker keeps one copy of each, however many
  /// objects have it.
  std::map<std::string, CodeSize> shareable;
};

Result<ObjectSize> measure(std::string_view file);

}  // namespace troupe::inlining
