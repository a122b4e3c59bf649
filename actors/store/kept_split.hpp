#pragma once

// What a run has trained on is never held out later, whatever has become of its corpus or of the
// shares in its experiment.

#include "actors/base/files.hpp"
#include "messages/state.pb.h"

namespace troupe {

/// Gives the items of `corpus` the split that they had in `earlier`. One that was held out is let
/// go only if `train` now names the held-out items without it, or holds none out.
void keep_split(pb::CorpusState& corpus, const pb::CorpusState& earlier, const pb::Train& train);

/// For a run that goes on from `earlier`. Fails if that leaves its validation without items.
Result<> keep_split_on_resume(pb::CorpusState& corpus, const pb::CorpusState& earlier,
                              const pb::Train& train);

/// For a scoring that begins with `start`: keeps the split of the run that made its policy. That is
/// the run in `own_folder`, or else one of its experiment in `store` with the same parameters.
/// Fails if that leaves nothing to score.
Result<> keep_split_of_policy(pb::Checkpoint& start, const pb::RunSpec& spec, const Path& store,
                              const Path& own_folder = {});

}  // namespace troupe
