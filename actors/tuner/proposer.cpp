#include "actors/tuner/proposer.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <unordered_set>

#include "actors/base/text.hpp"
#include "actors/experiment/space.hpp"
#include "actors/experiment/sweep.hpp"
#include "actors/experiment/trial_rows.hpp"
#include "actors/tuner/budget_scheduler.hpp"
#include "actors/tuner/early_stop.hpp"
#include "actors/tuner/parallel/hybrid_proposer.hpp"
#include "actors/tuner/ranking.hpp"
#include "actors/tuner/searchers/rng.hpp"
#include "actors/tuner/searchers/searchers.hpp"
#include "messages/tuning.pb.h"

namespace troupe {
namespace {

constexpr int chance_tries = 20'000;
/// A finite space up to this size is listed, and so known to be used up.
constexpr double most_scanned = 1e7;
constexpr double most_enumerated = 200'000;

std::string key_of(const Position& position) {
  return {reinterpret_cast<const char*>(position.data()), position.size() * sizeof(double)};
}

/// Leaves every choice to the proposer, which draws points at random.
class Abstainer : public Searcher {
public:
  std::optional<Position> suggest(const Search& /*search*/,
                                  std::vector<double>& /*memo*/) override {
    return std::nullopt;
  }
};

class GridSearcher final : public Abstainer {
public:
  [[nodiscard]] bool follows_grid() const override { return true; }
};

/// Its points lie on no axes, so a HybridProposer takes the place of the SpaceProposer.
class LayoutSearcher final : public Abstainer {
public:
  [[nodiscard]] bool needs_metric() const override { return true; }
};

class Sobol final : public Searcher {
public:
  std::optional<Position> suggest(const Search& search, std::vector<double>& /*memo*/) override {
    return sobol_point(search);
  }
};

/// Goes through `points`, or `enqueue` and then a searcher's suggestions.
class SpaceProposer final : public Proposer, Search {
public:
  SpaceProposer(const pb::RunSpec& spec, Space space)
      : tune_(spec.experiment().tune()),
        seed_(spec.experiment().seed()),
        around_train_(spec.experiment().has_train()),
        open_ended_(spec.own_loop() && !tune_.has_trials()),
        space_(std::move(space)) {}

  Result<> prepare(const Registry& registry) {
    if (!tune_.points().empty()) {
      return {};
    }
    TRY(check_not_empty());
    pb::Part part = tune_.searcher();
    part.set_type(tune_.has_searcher() ? part.type() : default_searcher());
    auto searcher = registry.make<Searcher>(part);
    if (!searcher) {
      return bad_setting("tune.searcher", "{}", searcher.error().message);
    }
    searcher_ = std::move(*searcher);
    in_order_ = searcher_->follows_grid();
    if (in_order_) {
      TRY(check_grid(tune_));
    }
    for (const pb::Point& point : tune_.enqueue()) {
      if (const Result<> added = enqueue(point); !added) {
        return bad_setting("tune.enqueue", "{}", added.error().message);
      }
    }
    return {};
  }

  std::optional<pb::Trial> next(std::span<const pb::Trial> trials) override {
    if (!tune_.points().empty()) {
      return next_listed(trials);
    }
    observe(trials);
    std::vector<double> memo;
    if (!trials.empty()) {
      const pb::Trial last = unpacked(trials.back());
      memo.assign(last.memo().begin(), last.memo().end());
    }
    std::optional<Position> position = first_guess();
    position = position ? position : settle(searcher_->suggest(*this, memo));
    position = position || in_order_ ? position : by_chance();
    position = position ? position : next_in_grid();
    if (!position) {
      return std::nullopt;
    }
    pb::Trial trial;
    *trial.mutable_point() = space_.point_at(*position);
    trial.mutable_memo()->Assign(memo.begin(), memo.end());
    return trial;
  }

  std::optional<std::vector<pb::Point>> candidates() override {
    std::vector<pb::Point> points(tune_.points().begin(), tune_.points().end());
    if (!points.empty()) {
      return points;
    }
    if (space_.size() > most_enumerated) {
      return std::nullopt;
    }
    std::vector<pb::Trial> trials;
    while (trials.size() <= max_searched) {
      std::optional<Position> position = first_guess();
      position = position ? position : next_in_grid();
      if (!position) {
        return points;
      }
      points.push_back(space_.point_at(*position));
      *trials.emplace_back().mutable_point() = points.back();
      note_positions(trials);
    }
    return std::nullopt;
  }

  void complete(pb::Trial& trial, bool /*final*/) const override {
    trial.clear_args();
    if (!around_train_) {
      return;
    }
    for (const pb::Value& value : trial.point().values()) {
      trial.add_args(fmt::format("--set={}={}", value.name(), value.json()));
    }
    if (trial.repeat() > 0) {
      trial.add_args(fmt::format("--set=seed={}", seed_ + trial.repeat()));
    }
    if (trial.budget() > 0) {
      trial.add_args(fmt::format("--set=train.generations={:.0f}", trial.budget()));
    }
  }

private:
  [[nodiscard]] std::span<const Axis> axes() const override { return space_.axes(); }
  [[nodiscard]] std::span<const Observation> history() const override { return history_; }
  [[nodiscard]] std::uint64_t seed() const override { return seed_; }

  bool admit(Position& position) const override {
    return position.size() == axes().size() && space_.snap(position) == nullptr &&
           !tried_.contains(key_of(position));
  }

  /// The list may have changed since the first trials, and may have a point more than once.
  std::optional<pb::Trial> next_listed(std::span<const pb::Trial> trials) {
    for (; counted_ < trials.size(); ++counted_) {
      ++unmatched_[point_key(unpacked(trials[counted_]).point())];
    }
    for (; std::cmp_less(cursor_, tune_.points_size()); ++cursor_) {
      const pb::Point& point = tune_.points(static_cast<int>(cursor_));
      std::size_t& trials_there = unmatched_[point_key(point)];
      if (trials_there == 0) {
        pb::Trial trial;
        *trial.mutable_point() = point;
        return trial;
      }
      --trials_there;
    }
    return std::nullopt;
  }

  /// A Gaussian process needs the fewest trials, but is slow over many, and weak over choices.
  [[nodiscard]] std::string default_searcher() const {
    const bool has_budget = tune_.has_trials() || tune_.has_time() || open_ended_;
    if (has_budget ? space_.size() <= static_cast<double>(tune_.trials())
                   : std::isfinite(space_.size())) {
      return "grid";
    }
    if (tune_.metric().empty()) {
      return std::isfinite(space_.size()) ? "grid" : "sobol";
    }
    const auto choices = std::ranges::count(axes(), false, &Axis::ordered);
    const bool smooth = 2 * choices <= std::ssize(axes()) && !space_.has_conditions();
    // For several objectives it stays far ahead with more names.
    return smooth && axes().size() <= (tune_.metric_size() > 1 ? 32 : 20) && tune_.trials() <= 500
               ? "gp"
               : "tpe";
  }

  [[nodiscard]] Result<> check_not_empty() const {
    const bool scan = space_.size() <= most_enumerated;
    Rng rng(seed_, Rng::Use::chance, 0);
    std::map<std::string, int> refusals;
    for (int i = 0; i < (scan ? static_cast<int>(space_.size()) : chance_tries); ++i) {
      Position position = scan ? space_.grid_position(i) : rng.position(axes().size());
      const Constraint* broken = space_.snap(position);
      if (broken == nullptr) {
        return {};
      }
      ++refusals[broken->text()];
    }
    const auto worst =
        std::ranges::max_element(refusals, {}, [](const auto& one) { return one.second; });
    return bad_setting("tune.constraints",
                       "they leave {} of the space; {} rules out {} of {} points",
                       scan ? "nothing" : "next to nothing", quote(worst->first), worst->second,
                       scan ? static_cast<int>(space_.size()) : chance_tries);
  }

  /// What it leaves open is drawn at random.
  Result<> enqueue(const pb::Point& point) {
    const Position given = TRY(space_.position_of(point));
    Rng rng(seed_, Rng::Use::guess, guesses_.size());
    for (int attempt = 0;; ++attempt) {
      Position position = rng.position(given.size());
      std::ranges::transform(given, position, position.begin(), [](double wanted, double drawn) {
        return std::isnan(wanted) ? drawn : wanted;
      });
      const Constraint* broken = space_.snap(position);
      if (broken == nullptr) {
        guesses_.push_back(std::move(position));
        return {};
      }
      if (attempt == chance_tries) {
        return bad_input("guess {} breaks {}", guesses_.size() + 1, quote(broken->text()));
      }
    }
  }

  void note_positions(std::span<const pb::Trial> trials) {
    for (std::size_t i = history_.size(); i < trials.size(); ++i) {
      history_.push_back(
          {.position = space_.locate(unpacked(trials[i]).point()), .outside = trials[i].outside()});
      if (!trials[i].outside()) {
        tried_.insert(key_of(history_.back().position));
      }
    }
  }

  void observe(std::span<const pb::Trial> trials) {
    note_positions(trials);
    if (in_order_) {
      return;
    }
    std::vector<std::vector<double>> by_metric(std::max(1, tune_.metric_size()),
                                               std::vector<double>(trials.size(), NAN));
    for (int metric = 0; metric < tune_.metric_size(); ++metric) {
      by_metric[metric] = losses_for_search(metric, tune_, trials);
    }
    const bool several = by_metric.size() > 1;
    const std::vector<double> losses =
        several ? combined_losses(by_metric, seed_) : std::move(by_metric[0]);
    for (std::size_t i = 0; i < trials.size(); ++i) {
      const bool scored = !std::isnan(losses[i]);
      const auto otherwise =
          is_finished(trials[i]) ? Observation::State::failed : Observation::State::running;
      history_[i].state = scored ? Observation::State::scored : otherwise;
      history_[i].loss = scored ? losses[i] : 0;
      history_[i].losses.resize(scored && several ? by_metric.size() : 0);
      for (std::size_t metric = 0; metric < history_[i].losses.size(); ++metric) {
        history_[i].losses[metric] = by_metric[metric][i];
      }
    }
  }

  /// As it will be once its values are written out and read back.
  [[nodiscard]] std::optional<Position> settle(std::optional<Position> position) const {
    if (!position || !admit(*position)) {
      return std::nullopt;
    }
    auto written = space_.position_of(space_.point_at(*position));
    return written && admit(*written) ? std::optional(*written) : std::nullopt;
  }

  std::optional<Position> first_guess() {
    for (; next_guess_ < guesses_.size(); ++next_guess_) {
      if (auto position = settle(guesses_[next_guess_])) {
        return position;
      }
    }
    return std::nullopt;
  }

  [[nodiscard]] std::optional<Position> by_chance() const {
    Rng rng(seed_, Rng::Use::chance, history_.size());
    for (int attempt = 0; attempt < (space_.size() <= most_enumerated ? 1000 : 10 * chance_tries);
         ++attempt) {
      if (auto position = settle(rng.position(axes().size()))) {
        return position;
      }
    }
    return std::nullopt;
  }

  std::optional<Position> next_in_grid() {
    const double end = in_order_ || space_.size() <= most_scanned ? space_.size() : 0;
    for (; static_cast<double>(cursor_) < end; ++cursor_) {
      if (Position position = space_.grid_position(cursor_); admit(position)) {
        return position;
      }
    }
    return std::nullopt;
  }

  pb::Tune tune_;
  std::uint64_t seed_;
  bool around_train_;
  /// A program asks for as many trials as it likes.
  bool open_ended_;
  Space space_;
  std::unique_ptr<Searcher> searcher_;
  bool in_order_ = false;
  std::vector<Position> guesses_;
  std::size_t next_guess_ = 0;
  std::uint64_t cursor_ = 0;
  std::vector<Observation> history_;
  std::unordered_set<std::string> tried_;
  /// For `points`: how many trials have been looked at; and by a point's key, how many of those
  /// there belong to no entry before the cursor.
  std::size_t counted_ = 0;
  std::map<std::string, std::size_t> unmatched_;
};

}  // namespace

Result<> note_searcher_traits(pb::RunSpec& spec, const Registry& registry) {
  if (const pb::Tune& tune = spec.experiment().tune(); tune.has_searcher()) {
    const auto searcher = TRY(registry.make<Searcher>(tune.searcher()));
    pb::PartTraits& traits = *spec.mutable_traits();
    traits.set_chooses_trials(!searcher->follows_grid());
    traits.set_needs_metric(searcher->needs_metric());
    traits.set_tunes_layouts(dynamic_cast<const LayoutSearcher*>(searcher.get()) != nullptr);
  }
  return {};
}

Result<std::unique_ptr<Proposer>> make_proposer(const pb::RunSpec& spec, const Registry& registry) {
  const pb::Tune& tune = spec.experiment().tune();
  if (traits_of(spec).tunes_layouts()) {
    return make_hybrid_proposer(spec);
  }
  TRY(check_points(tune));
  auto proposer = std::make_unique<SpaceProposer>(spec, TRY(Space::of(tune)));
  TRY(proposer->prepare(registry));
  return proposer;
}

void register_tuner_parts(Registry& registry) {
  registry.add<Searcher, NoParams, GridSearcher>("grid");
  registry.add<Searcher, NoParams, Abstainer>("random");
  registry.add<Searcher, NoParams, Sobol>("sobol");
  registry.add<Searcher, pb::ModelParams>(
      "tpe", [](const pb::ModelParams& params) { return make_tpe(params.startup()); });
  registry.add<Searcher, pb::ModelParams>(
      "gp", [](const pb::ModelParams& params) { return make_gp_searcher(params.startup()); });
  registry.add<Searcher, pb::HybridParams, LayoutSearcher>("hybrid_parallel");
  register_early_stops(registry);
  register_halving(registry);
  register_pbt(registry);
}

}  // namespace troupe
