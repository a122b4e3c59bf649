#pragma once

// The layout of a store's folder.

#include <string>

#include "actors/base/files.hpp"
#include "messages/state.pb.h"

namespace troupe {

/// Users' folders sit under `runs`, where they cannot collide with the store's own files.
Result<Path> run_folder(const Path& store, const std::string& id);
Path store_of(const pb::Run& run);
/// Points a run's record at where its folder is now, as the folder may have been moved or restored.
void relocate(pb::Run& run, const Path& folder);

/// Closes to other users what may hold `env`, `setup`, a token or a private file: in the store's
/// own folder, and in that of one run.
void protect_store(const Path& store);
void protect_run_folder(const Path& folder);

/// When a run that was killed last wrote to its folder, in seconds since 1970.
double last_sign_of_life(const Path& folder);

}  // namespace troupe
