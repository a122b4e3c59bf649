#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include <span>
#include <string>
#include "actors/trainer/corpus.hpp"
#include "messages/wire.pb.h"

namespace troupe {

/// Evaluations that are dealt together, all against one version of the parameters.
struct Round {
  enum class Purpose : std::uint8_t { baselines, generation, validation, scoring, report };

  struct Evaluation {
    /// A generation's candidate, or the seed for the unperturbed parameters.
    std::uint32_t subject = 0;
    std::optional<std::uint32_t> item = {};
  };

  /// Of a generation's candidates, or a report, which need no evaluations.
  static Round plain(Purpose purpose, std::uint32_t size) { return {purpose, size}; }
  /// The largest items go first, so that the workers finish together.
  static Round of(Purpose purpose, std::vector<Evaluation> evaluations, const Corpus& corpus);

  /// For a round whose evaluations have items.
  [[nodiscard]] std::uint32_t item(std::uint32_t evaluation) const {
    return evaluations[evaluation].item.value_or(0);
  }

  /// Adds the evaluations to a batch whose range is set.
  void describe(pb::Batch& batch, const Corpus& corpus) const;

  /// Takes a result's figures. `first` is the first evaluation of its batch.
  void note_figures(const pb::BatchResult& result, std::uint32_t first);

  struct Sum {
    double total = 0;
    std::size_t count = 0;
  };

  /// By name, over the evaluations whose value is not NaN.
  [[nodiscard]] std::map<std::string, Sum> sum_figures(std::span<const double> values) const;

  Purpose purpose = Purpose::report;
  std::uint32_t size = 0;
  std::vector<Evaluation> evaluations = {};
  /// For the dispatcher, if evaluations have items.
  std::vector<double> weights = {};

  // By evaluation, as results come in.
  std::map<std::uint32_t, Moments> observed = {};
  std::map<std::uint32_t, Error> failures = {};
  std::map<std::pair<std::uint32_t, std::string>, double> figures = {};
};

}  // namespace troupe
