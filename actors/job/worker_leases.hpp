#pragma once

#include <string>

#include "messages/wire.pb.h"

namespace troupe {

/// What one worker asks the scheduler for. On the coordinator's own machine CPUs are not counted.
pb::AllocationRequest request_for_worker(const pb::Pool& settings, const pb::Requester& requester);

std::string explain_waiting(const pb::PendingReason& pending_reason,
                            const pb::Requester& requester);

}  // namespace troupe
