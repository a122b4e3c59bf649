#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <utility>
#include "troupe/error.hpp"
#include "troupe/normalizer.hpp"
#include "troupe/time.hpp"
#include "troupe/workplace.hpp"

namespace troupe {

/// Parameter vectors to evaluate. They exist only as they are asked for.
class Candidates {
public:
  virtual ~Candidates() = default;

  [[nodiscard]] virtual std::size_t size() const = 0;
  /// Both signs of a pair share their seed.
  [[nodiscard]] virtual std::uint32_t seed(std::size_t index) const = 0;
  /// Writes the coordinates from `offset` on.
  virtual void fill(std::size_t index, std::size_t offset, std::span<float> out) const = 0;
};

/// A reward for each candidate, in order. An error of kind `Fault::lost` earns another try.
using Rewards = std::vector<Result<double>>;

struct Figure {
  std::string name;
  double value;
};

/// One member of a corpus.
struct Item {
  std::string name;
  /// Any measure that grows with the time that an evaluation takes.
  double size = 1;
  /// Changes with its content, so that a resumed run can tell.
  std::uint64_t revision = 0;
};

/// What an objective has found out when its run was submitted.
struct Survey {
  /// Its params, serialised, with the findings filled in. Empty: they stay as they are.
  std::string params = {};
  std::vector<std::string> warnings = {};
};

/// The function that training maximises. Constructing one is cheap and happens on every node that
/// needs its description; only workers call `prepare` and what follows it, from one thread.
class Objective {
public:
  static constexpr std::string_view kind = "objective";

  virtual ~Objective() = default;

  /// Called before all else, and only where the run is submitted, so it may take a while. Asking
  /// for the workplace runs the experiment's `setup` there.
  [[nodiscard]] virtual Result<Survey> survey(
      const Path& /*folder*/,
      const std::function<Result<const Workplace*>()>& /*workplace*/) const {
    return Survey();
  }

  [[nodiscard]] virtual std::size_t dimension() const = 0;
  /// Chooses where training starts unless the experiment does; `parameters` arrives as zeros.
  virtual void initialize(std::uint64_t /*seed*/, std::span<float> /*parameters*/) const {}
  /// The paths are relative to `folder`.
  [[nodiscard]] virtual std::vector<Source> sources(const Path& /*folder*/) const { return {}; }
  [[nodiscard]] virtual bool has_report() const { return false; }
  /// An objective that lists any items is asked for `cost` and `baseline` instead of rewards.
  [[nodiscard]] virtual Result<std::vector<Item>> corpus(const Path& /*folder*/) const {
    return {};
  }
  /// The length of the vectors that it passes to `normalizer()`.
  [[nodiscard]] virtual std::size_t observation_size() const { return 0; }
  /// What the parameters mean. It is saved with them, and a file with another layout is refused.
  [[nodiscard]] virtual std::string layout() const { return ""; }

  virtual Result<> prepare(const Workplace& /*workplace*/) { return {}; }
  /// Override this, or `evaluate` to take several candidates at a time.
  virtual Result<double> reward(std::span<const float> /*x*/, std::uint32_t /*seed*/) {
    return fail("the objective overrides neither reward nor evaluate");
  }
  /// Appends a reward for the first candidate and for as many of the rest as suits it.
  virtual void evaluate(const Candidates& candidates, Rewards& rewards) {
    candidate_.resize(dimension());
    candidates.fill(0, 0, candidate_);
    rewards.push_back(reward(candidate_, candidates.seed(0)));
  }
  /// Figures about the final parameters, such as a score on data that training never saw.
  virtual Result<std::vector<Figure>> report(std::span<const float> /*parameters*/) { return {}; }

  /// Lower is better.
  virtual Result<double> cost(std::span<const float> /*x*/, const std::string& /*item*/,
                              std::uint32_t /*seed*/) {
    return fail("the objective lists a corpus, but does not override cost");
  }
  /// The cost without a policy, which is not negative. A run asks once for each item.
  virtual Result<double> baseline(const std::string& item) {
    candidate_.assign(dimension(), 0);
    return cost(candidate_, item, 0);
  }

  /// Holds the run's statistics during each evaluation.
  Normalizer& normalizer() { return normalizer_; }

  /// Whether the parameters are being judged rather than trained: in a validation, in `troupe
  /// evaluate` or in the report.
  [[nodiscard]] bool validating() const { return validating_; }
  /// Adds a figure to the evaluation under way, which within `evaluate` is that of `candidate`. The
  /// run records each figure's mean, and adds up the one that is named "steps".
  void add_figure(std::string name, double value, std::size_t candidate = 0) {
    figures_.emplace_back(candidate, Figure{std::move(name), value});
  }

  // The worker calls these around evaluations.
  void set_validating(bool validating) { validating_ = validating; }
  std::vector<std::pair<std::size_t, Figure>> take_figures() { return std::exchange(figures_, {}); }

private:
  bool validating_ = false;
  std::vector<std::pair<std::size_t, Figure>> figures_;
  Normalizer normalizer_;
  std::vector<float> candidate_;
};

}  // namespace troupe
