#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "actors/base/policy_file.hpp"

namespace troupe::inlining {

/// What a policy's parameters mean.
struct Shape {
  static Shape standard(std::vector<std::size_t> hidden);
  static Result<Shape> parse(std::string_view layout);

  [[nodiscard]] std::string layout() const;
  [[nodiscard]] std::size_t dimension() const;
  /// Leaves the parameters' output at zero, so that training starts from the stock inliner.
  void initialize(std::uint64_t seed, std::span<float> parameters) const;

  std::vector<std::string> features;
  std::vector<std::size_t> hidden;
};

/// Inlines where the stock inliner's vote, a linear term and an optional ReLU network
/// add up to more than zero. Parameters of zero therefore echo the stock inliner.
class Policy {
public:
  /// The arguments must outlive the policy.
  Policy(const Shape& shape, std::span<const float> parameters, Normalizer& normalizer);

  [[nodiscard]] const Shape& shape() const { return shape_; }
  /// `values` follow the shape's features.
  bool inlines(std::span<const std::int64_t> values, bool by_default);

private:
  [[nodiscard]] float vote(std::span<const std::int64_t> values, bool by_default) const;

  const Shape& shape_;
  std::span<const float> parameters_;
  Normalizer& normalizer_;
  /// Where `cost_feature` is among the features, or their number if it is not.
  std::size_t cost_place_;
  std::vector<float> inputs_;
  std::vector<float> outputs_;
};

/// A policy that training saved, for use outside a run.
struct SavedPolicy {
  static Result<SavedPolicy> read(const Path& file);

  Shape shape;
  std::vector<float> parameters;
  Normalizer normalizer = {};
};

}  // namespace troupe::inlining
