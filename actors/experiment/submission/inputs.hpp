#pragma once

// Notes the files that may decide a run's results, so that a later submission can tell what
// changed.

#include <cstdint>
#include <optional>

#include "actors/experiment/submission/submission.hpp"

namespace troupe {

/// The source beside the experiment, what its commands name, the data below it, its corpus, and
/// `snapshot` if it has `files`. The run will live in `state_folder`.
pb::Inputs find_inputs(const pb::RunSpec& spec, const Snapshot* snapshot, const Path& state_folder,
                       const Registry& registry);

/// What `find_inputs` notes for a file of source, if it exists.
std::optional<std::uint64_t> fingerprint_of_input(const Path& file);

}  // namespace troupe
