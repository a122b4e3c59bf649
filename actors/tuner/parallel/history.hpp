#pragma once

#include <span>

#include "actors/tuner/parallel/layout.hpp"

namespace troupe {

/// What came of a layout, or would have.
struct Precedent {
  enum class Outcome : std::uint8_t { unknown, works, out_of_memory };

  Layout layout;
  Outcome outcome = Outcome::unknown;
};

struct Skip {
  std::string_view rule;
  /// If it works, it is slower than one that is known to.
  Precedent::Outcome outcome;
};

/// Whether a layout that differs in one dimension has made it pointless to try this one.
std::optional<Skip> prune_by_history(const Layout& layout, std::span<const Precedent> launched,
                                     std::span<const Precedent> skipped,
                                     const pb::HybridParams& params);

}  // namespace troupe
