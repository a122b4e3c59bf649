#pragma once

// The linker keeps one copy of an inline function, however many objects have it. Inlining such a
// function everywhere shrinks each object, and yet makes the program larger.

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "apps/inlining/elf.hpp"
#include "apps/inlining/modules.hpp"

namespace troupe::inlining {

/// How many of a corpus's modules have each function, when the stock inliner compiles them.
class Sharing {
public:
  static constexpr const char* file_name = "shared_functions.json";

  /// Nothing if the corpus has no such file, or has changed since that was written.
  static std::optional<Sharing> read(const CorpusDescription& corpus);
  Result<> write(const CorpusDescription& corpus) const;

  void count(const ObjectSize& object);
  /// The object's part of the linked program. Over a corpus, these add up to what the linker keeps.
  [[nodiscard]] CodeSize share_of(const ObjectSize& object) const;

private:
  std::map<std::string, std::uint32_t> copies_;
};

/// An object's size, for a build that knows nothing of the other objects.
struct LoneSize {
  explicit LoneSize(const ObjectSize& object);

  /// Whether a build should take this object in place of the stock inliner's.
  [[nodiscard]] bool beats(const LoneSize& stock) const;

  CodeSize own;
  CodeSize shareable;
};

}  // namespace troupe::inlining
