#pragma once

// A process of a service is a copy of this program. Its ProcessSetup holds the cluster's key, and
// so travels in a descriptor rather than on its command line or in its environment.

#include <string_view>

#include "actors/process/program.hpp"
#include "messages/service.pb.h"

namespace troupe {

inline constexpr std::string_view main_process_role = "main-process";
inline constexpr std::string_view worker_process_role = "worker-process";

/// Returns the file in which the process notes a crash.
Result<Fd> start_service_process(Program& program, const pb::ProcessSetup& setup);

/// In that process.
Result<pb::ProcessSetup> take_process_setup();

}  // namespace troupe
