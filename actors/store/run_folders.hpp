#pragma once

// The layout of a store's folder.

#include <string>
#include <vector>

#include "actors/base/files.hpp"
#include "messages/state.pb.h"

namespace troupe {

/// A training's last policy, in its run's folder.
inline constexpr const char* parameters_file = "parameters.npy";

/// Users' folders sit under `runs`, where they cannot collide with the store's own files.
Result<Path> run_folder(const Path& store, const std::string& id);
Path store_of(const pb::Run& run);
/// Points a run's record at where its folder is now, as the folder may have been moved or restored.
void relocate(pb::Run& run, const Path& folder);

/// An embedded run is cancelled once this file appears in its folder. The file stays until the
/// run's end is stored, so that a run that is killed meanwhile counts as cancelled.
inline Path cancel_request_of(const pb::Run& run) { return Path(run.folder()) / "cancel"; }

/// The ids that the runs' folders in a store are named for.
std::vector<std::string> ids_of_folders(const Path& store);
/// Deletes a run's folder. If something stays, so do the files by which the run is listed.
Result<> remove_run_folder(const Path& folder);

/// Closes to other users what may hold `env`, `setup`, a token or a private file: in the store's
/// own folder, and in that of one run.
void protect_store(const Path& store);
void protect_run_folder(const Path& folder);

/// It tells a file from another that has taken its name. 0 if there is none.
std::uint64_t inode_of(const Path& file);

/// When a run that was killed last wrote to its folder, in seconds since 1970.
double last_sign_of_life(const Path& folder);

}  // namespace troupe
