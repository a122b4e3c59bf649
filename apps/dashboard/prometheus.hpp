#pragma once

#include <string>
#include <vector>

#include "messages/wire.pb.h"

namespace troupe {

/// What /metrics serves. Only runs that have not ended get series of their own.
std::string prometheus_text(const std::vector<pb::Run>& runs, const pb::NodeList& nodes);

}  // namespace troupe
