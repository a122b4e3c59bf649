#pragma once

#include "messages/state.pb.h"

namespace troupe {

/// What the run's pool manager and searcher said of themselves when it was submitted.
inline pb::PartTraits traits_of(const pb::RunSpec& spec) {
  if (spec.has_traits()) {
    return spec.traits();
  }
  // Release 0.1.0 recorded none. In the runs that it stored, they follow from its parts' names.
  const std::string& pool = spec.experiment().pool().type();
  const pb::Tune& tune = spec.experiment().tune();
  pb::PartTraits traits;
  traits.set_own_machines(pool == "ssh" || pool == "slurm" || pool == "kubernetes");
  traits.set_chooses_trials(tune.has_searcher() && tune.searcher().type() != "grid");
  traits.set_tunes_layouts(tune.searcher().type() == "hybrid_parallel");
  return traits;
}

}  // namespace troupe
