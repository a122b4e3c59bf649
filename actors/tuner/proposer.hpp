#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "messages/state.pb.h"
#include "troupe/registry.hpp"

namespace troupe {

/// Where a search's trials come from. What it proposes depends on the trials so far alone.
class Proposer {
public:
  virtual ~Proposer() = default;

  /// Nothing once the space is used up. The trials may be packed, and have their repeats merged.
  virtual std::optional<pb::Trial> next(std::span<const pb::Trial> trials) = 0;
  /// Every point, in the order of a search without results. Nothing if they are too many to list.
  virtual std::optional<std::vector<pb::Point>> candidates() = 0;
  /// Adds what follows from its point. `final` is for `run_best`.
  virtual void complete(pb::Trial& trial, bool final) const = 0;
};

/// Records in `spec.traits` what the experiment's searcher, if it names one, says of itself.
Result<> note_searcher_traits(pb::RunSpec& spec, const Registry& registry);

/// Checks the `tune` section as it does so. An error's key is a path in the experiment.
Result<std::unique_ptr<Proposer>> make_proposer(const pb::RunSpec& spec, const Registry& registry);

/// Searchers, early stops and schedulers.
void register_tuner_parts(Registry& registry);

}  // namespace troupe
