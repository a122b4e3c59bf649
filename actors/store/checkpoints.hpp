#pragma once

#include <optional>
#include <string>

#include "actors/base/files.hpp"
#include "messages/state.pb.h"

namespace troupe {

/// Writes and syncs the checkpoint under a name that no reader looks at.
Result<> stage_checkpoint(const Path& folder, const pb::Checkpoint& checkpoint);

/// Makes the staged one `folder/checkpoint`, and keeps the one before it as `checkpoint.previous`.
/// Whenever this is cut short, one of the two is whole.
Result<> commit_checkpoint(const Path& folder);

struct LoadedCheckpoint {
  /// Absent if the run never wrote one.
  std::optional<pb::Checkpoint> checkpoint;
  /// Says so if the latest was damaged, and this is the one before.
  std::string warning;
};

Result<LoadedCheckpoint> load_checkpoint(const Path& folder);

/// For a reader that does not own the folder. It changes nothing there.
std::optional<pb::Checkpoint> peek_at_checkpoint(const Path& folder);

void remove_checkpoints(const Path& folder);

}  // namespace troupe
