#pragma once

// The folders that an assignment has to itself on its node: the copy of `files` that it works in,
// and its output folder where the run's own is out of reach. Both lie in the assignment's *place*,
// with a record of what they held at its start. The place is deleted only once what the assignment
// changed in them has been delivered, which another process of the node can do from the record if
// this one dies.

#include <condition_variable>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "actors/store/files/remote_folder.hpp"

namespace troupe {

/// In the output folder: what the job wrote in its copy of `files`.
inline constexpr const char* working_folder_name = "working-folder";

inline Path working_folder_in(const Path& place) { return place / "files"; }

/// Whether every attempt starts from the same files, as those at a trial's stage do.
inline bool is_stage(const pb::StartAssignment& plan) {
  return plan.trial().budget() > 0 && !plan.id().best();
}

/// For a node that writes in the run's folder: fills the output folder from `plan.start_from`,
/// unless another attempt or another node has.
Result<> fill_shared_output(const pb::StartAssignment& plan, const ArtifactCalls& run_folder);

/// Adds what the stored output holds to the unpacked `files` and to the output folder, and writes
/// the record.
Result<pb::PrivateFolders> fill_private_folders(const pb::StartAssignment& plan, const Path& place,
                                                bool own_output, const ArtifactCalls& artifacts);

/// Nothing unless the place holds changes that may not have been delivered.
std::optional<pb::PrivateFolders> read_record(const Path& place);
bool has_record(const Path& place);

/// What has changed since the record was written. `left_out` gets the names of links that lead out
/// of the folders, and of what is no file.
Result<OutgoingPart> changes_in(const Path& place, const pb::PrivateFolders& record,
                                std::vector<std::string>& left_out);

/// Delivers the changes that an earlier assignment has left in the place, if any, and clears it.
Result<> recover(const Path& place, const ArtifactCalls& coordinator);

/// Whether a place in the node's folder has files that have not been delivered.
bool holds_output(const Path& node_folder);

/// The record goes first, so that a crash in between does not look like the job's deleting files.
void clear_place(const Path& place);

/// Lets one assignment at a time use each place.
class PlaceLocks {
public:
  void lock(const Path& place);
  bool try_lock(const Path& place);
  void unlock(const Path& place);

private:
  std::mutex mutex_;
  std::condition_variable freed_;
  std::set<Path> taken_;
};

}  // namespace troupe
