#pragma once

// A program's scratch folder is deleted by its owner or by its keeper, whichever lives longer. If
// both are killed, the next process on the machine that makes one deletes it.

#include "actors/base/files.hpp"

namespace troupe {

/// Below TMPDIR.
Result<Path> make_scratch_folder();

/// For the keeper. Once the descriptor is closed, the folder counts as abandoned.
Fd guard_scratch_folder(const Path& folder);

}  // namespace troupe
