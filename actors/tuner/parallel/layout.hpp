#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "messages/tuning.pb.h"
#include "troupe/error.hpp"

namespace troupe {

/// One way to spread a transformer's training over devices.
struct Layout {
  /// The degrees of tensor, sharded-data, pipeline and data parallelism.
  std::uint32_t mp = 1;
  std::uint32_t sharding = 1;
  std::uint32_t pp = 1;
  std::uint32_t dp = 1;
  std::uint32_t stage = 1;
  std::uint32_t micro_batch = 1;
  std::uint32_t vpp = 1;
  /// Absent or empty where the search leaves them to the script.
  std::optional<bool> recompute;
  std::string granularity;
  /// An index into the values of each custom dimension, and a count for each refined operator.
  std::vector<std::uint32_t> custom;
  std::vector<std::uint32_t> refined;

  friend auto operator<=>(const Layout&, const Layout&) = default;

  /// From 0 for none to 3 for whole layers.
  [[nodiscard]] int recompute_level() const;
  /// Micro-batches for each step.
  [[nodiscard]] std::uint32_t accumulation(const pb::HybridParams& params) const {
    return params.model_cfg().global_batch_size() / dp / sharding / micro_batch;
  }
};

/// Those that every point begins with.
inline constexpr int standard_dimensions = 9;

/// With Paddle's names, in the order of its history's columns.
pb::Point point_of(const Layout& layout, const pb::HybridParams& params);

/// Terms such as `mp2` or `sharding*`, joined by underscores, all of which must hold.
class Pattern {
public:
  static Result<Pattern> parse(const std::string& text);

  [[nodiscard]] bool matches(const Layout& layout) const;

private:
  /// Without a number, a star.
  std::vector<std::pair<std::string, std::optional<std::uint32_t>>> terms_;
};

}  // namespace troupe
