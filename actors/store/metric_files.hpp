#pragma once

// A run's metrics in its folder, for other programs: as CSV, and as TensorBoard's event files. They
// are not synced, so a power cut may take their ends.

#include "actors/base/files.hpp"
#include "messages/wire.pb.h"

namespace troupe {

/// At each start of a run. It drops the generations that a training run is about to repeat.
Result<> begin_metric_files(const pb::Run& run);

Result<> append_metrics(const Path& folder, const pb::SaveProgress& progress);
Result<> append_metrics(const Path& folder,
                        const google::protobuf::RepeatedPtrField<pb::Scalar>& scalars);

/// Adds a piece of one process's reports, which are rows already. Rows that an earlier piece has
/// brought are left out, even if the coordinator was killed before it could answer that one.
Result<> append_reports(const Path& folder, const pb::FilePiece& piece);

}  // namespace troupe
