#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "messages/state.pb.h"
#include "troupe/objective.hpp"

namespace troupe {

/// Whether the run scores its unperturbed parameters from time to time.
bool validates(const pb::Train& train);

/// Checks the items and gives each its split. An error's key is a path in the experiment.
Result<pb::CorpusState> divide_corpus(std::vector<Item> items, const pb::Train& train);

/// The items of a run, with what it has learnt about them. An item's number is its place by size.
class Corpus {
public:
  using Items = std::vector<std::uint32_t>;

  /// An item that fails this many evaluations in a row is set aside.
  static constexpr unsigned max_failures = 4;

  explicit Corpus(pb::CorpusState state = {});

  [[nodiscard]] bool empty() const { return state_.items().empty(); }
  [[nodiscard]] const pb::CorpusState& state() const { return state_; }
  [[nodiscard]] const pb::CorpusItem& operator[](std::uint32_t item) const {
    return state_.items(static_cast<int>(item));
  }
  [[nodiscard]] bool usable(std::uint32_t item) const { return (*this)[item].trouble().empty(); }
  /// A guess at its evaluation's time, where the mean is 1.
  [[nodiscard]] double weight(std::uint32_t item) const;

  /// Set aside or not. Without a split, all of them.
  [[nodiscard]] Items members(std::optional<pb::CorpusItem::Split> split) const;
  /// Those that are not set aside.
  [[nodiscard]] const Items& training() const { return training_; }

  /// For each of `groups` in turn, one training item from each of `buckets` slices by size. Within
  /// a slice the groups spread out too, so that every generation sees small and large items.
  [[nodiscard]] Items sample(std::uint64_t seed, std::uint64_t generation, std::size_t groups,
                             std::size_t buckets) const;

  /// Those of `wanted` that need a baseline, each once.
  [[nodiscard]] Items without_baseline(std::span<const std::uint32_t> wanted) const;

  void set_baseline(std::uint32_t item, double baseline) { entry(item).set_baseline(baseline); }
  void set_aside(std::uint32_t item, const std::string& trouble);
  void note_success(std::uint32_t item) { entry(item).set_failures(0); }
  void note_failure(std::uint32_t item) { entry(item).set_failures(entry(item).failures() + 1); }

private:
  pb::CorpusItem& entry(std::uint32_t item) {
    return *state_.mutable_items(static_cast<int>(item));
  }

  pb::CorpusState state_;
  Items training_;
  double mean_size_ = 0;
};

/// Costs and their baselines, added up.
struct Tally {
  /// The share of the baseline that was saved.
  [[nodiscard]] double reward() const { return 1 - (cost + 0.01) / (baseline + 0.01); }

  void add(double item_cost, const pb::CorpusItem& item) {
    cost += item_cost;
    baseline += item.baseline();
  }

  double cost = 0;
  double baseline = 0;
};

}  // namespace troupe
