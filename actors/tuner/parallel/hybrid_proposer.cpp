#include "actors/tuner/parallel/hybrid_proposer.hpp"

#include <algorithm>

#include "actors/experiment/trial_rows.hpp"
#include "actors/tuner/parallel/run_cmd.hpp"

namespace troupe {
namespace {

Precedent::Outcome outcome_of(const pb::Trial& trial) {
  if (trial.status() == pb::Run::FAILED && trial.out_of_memory()) {
    return Precedent::Outcome::out_of_memory;
  }
  return trial.status() == pb::Run::SUCCEEDED ? Precedent::Outcome::works
                                              : Precedent::Outcome::unknown;
}

Result<std::vector<Layout>> visiting_order(const pb::HybridParams& params,
                                           const pb::RunSpec& spec) {
  std::vector<Layout> layouts = TRY(list_layouts(params, machines_of(spec.experiment().job())));
  const auto& estimates = spec.hints().estimates();
  TRY(keep_fitting(layouts, params, std::vector(estimates.begin(), estimates.end())));
  TRY(prioritise(layouts, params));
  if (params.need_baseline()) {
    safest_first(layouts);
  }
  for (const bool final : {false, true}) {
    pb::Trial unused;
    TRY(apply_run_cmd(layouts.front(), params, final, unused));
  }
  return layouts;
}

}  // namespace

pb::HybridParams hybrid_params_of(const pb::Tune& tune) {
  pb::HybridParams params;
  params.ParseFromString(tune.searcher().params());
  return params;
}

Machines machines_of(const pb::Job& job) { return {job.nodes().min(), job.procs_per_node()}; }

HybridProposer::HybridProposer(pb::HybridParams params, std::vector<Layout> layouts,
                               pb::SearchHints hints)
    : params_(std::move(params)), layouts_(std::move(layouts)), hints_(std::move(hints)) {
  for (const Layout& layout : layouts_) {
    by_point_.emplace(point_of(layout, params_).SerializeAsString(), layout);
  }
}

std::optional<pb::Trial> HybridProposer::next(std::span<const pb::Trial> trials) {
  std::map<Layout, std::size_t> ids;
  std::set<Layout> launched;
  for (std::size_t id = 0; id < trials.size(); ++id) {
    if (const auto found = by_point_.find(unpacked(trials[id]).point().SerializeAsString());
        found != by_point_.end()) {
      ids.emplace(found->second, id);
      launched.insert(found->second);
    }
  }
  // After a restart, this goes over the earlier trials again.
  for (;;) {
    for (std::size_t i = 0; i < launched_.size() && trial_ids_[i] < trials.size(); ++i) {
      launched_[i].outcome = outcome_of(trials[trial_ids_[i]]);
    }
    const std::optional<Layout> layout = advance(launched);
    if (!layout) {
      return std::nullopt;
    }
    launched_.push_back({*layout});
    trial_ids_.push_back(ids.contains(*layout) ? ids.at(*layout) : trials.size());
    if (ids.contains(*layout)) {
      continue;
    }
    const pb::Point point = point_of(*layout, params_);
    const auto known =
        std::ranges::find(hints_.known(), point.SerializeAsString(),
                          [](const auto& one) { return one.point().SerializeAsString(); });
    pb::Trial trial = known == hints_.known().end() ? pb::Trial() : *known;
    *trial.mutable_point() = point;
    if (trials.empty() && params_.has_warmup_time()) {
      trial.set_time_limit(params_.warmup_time());
    }
    return trial;
  }
}

std::optional<Layout> HybridProposer::advance(const std::set<Layout>& launched) {
  if (params_.need_baseline() && !has_baseline_ &&
      std::ranges::count(launched_, Precedent::Outcome::works, &Precedent::outcome) > 0) {
    has_baseline_ = true;
    const std::span<Layout> rest = std::span(layouts_).subspan(cursor_);
    std::ranges::stable_sort(rest, std::greater(), &Layout::micro_batch);
    std::ignore = prioritise(rest, params_);
  }
  while (cursor_ < layouts_.size()) {
    const Layout& layout = layouts_[cursor_++];
    const std::optional<Skip> skip = launched.contains(layout)
                                         ? std::nullopt
                                         : prune_by_history(layout, launched_, skipped_, params_);
    if (!skip) {
      return layout;
    }
    skipped_.push_back({layout, skip->outcome});
    on_skip(layout, *skip);
  }
  return std::nullopt;
}

std::optional<std::vector<pb::Point>> HybridProposer::candidates() {
  std::vector<pb::Point> points(layouts_.size());
  std::ranges::transform(layouts_, points.begin(),
                         [this](const Layout& layout) { return point_of(layout, params_); });
  return points;
}

void HybridProposer::complete(pb::Trial& trial, bool final) const {
  if (const auto found = by_point_.find(trial.point().SerializeAsString());
      found != by_point_.end()) {
    std::ignore = apply_run_cmd(found->second, params_, final, trial);
  }
}

Result<std::unique_ptr<HybridProposer>> make_hybrid_proposer(const pb::RunSpec& spec) {
  const pb::HybridParams params = hybrid_params_of(spec.experiment().tune());
  auto layouts = visiting_order(params, spec);
  if (!layouts) {
    const Error& error = layouts.error();
    return bad_setting(error.key.empty() ? "tune.searcher" : "tune.searcher.params." + error.key,
                       "{}", error.message);
  }
  return std::make_unique<HybridProposer>(params, std::move(*layouts), spec.hints());
}

}  // namespace troupe
