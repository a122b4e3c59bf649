#pragma once

#include <functional>
#include <map>
#include <set>

#include "actors/tuner/parallel/candidates.hpp"
#include "actors/tuner/parallel/history.hpp"
#include "actors/tuner/proposer.hpp"

namespace troupe {

pb::HybridParams hybrid_params_of(const pb::Tune& tune);
/// Each process counts as a device.
Machines machines_of(const pb::Job& job);

/// Visits the layouts in order, and passes over those that earlier trials have settled.
class HybridProposer final : public Proposer {
public:
  /// `layouts` are in the order of their first visit.
  HybridProposer(pb::HybridParams params, std::vector<Layout> layouts, pb::SearchHints hints);

  std::optional<pb::Trial> next(std::span<const pb::Trial> trials) override;
  std::optional<std::vector<pb::Point>> candidates() override;
  void complete(pb::Trial& trial, bool final) const override;

  /// Hears of each layout that is passed over.
  std::function<void(const Layout&, const Skip&)> on_skip = [](const Layout&, const Skip&) {};

private:
  /// The next that is not passed over. A layout of `launched` never is.
  std::optional<Layout> advance(const std::set<Layout>& launched);

  pb::HybridParams params_;
  std::vector<Layout> layouts_;
  pb::SearchHints hints_;
  /// By their serialised points.
  std::map<std::string, Layout> by_point_;

  std::size_t cursor_ = 0;
  bool has_baseline_ = false;
  std::vector<Precedent> launched_;
  /// The trial of each of those.
  std::vector<std::size_t> trial_ids_;
  std::vector<Precedent> skipped_;
};

/// An error's key is a path in the experiment.
Result<std::unique_ptr<HybridProposer>> make_hybrid_proposer(const pb::RunSpec& spec);

}  // namespace troupe
