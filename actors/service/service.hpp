#pragma once

#include <string>

#include "actors/interfaces.hpp"
#include "actors/runtime/services.hpp"

namespace troupe {

/// Starts the actor that stands for a service in its main process. It runs the trainer or the
/// driver, and keeps that supplied with workers, which will dial the local socket `socket`. It does
/// nothing until it has had a `Connect`, and ends if the coordinator refuses it.
Service spawn_service(Services& services, pb::ProcessSetup setup, std::string socket);

}  // namespace troupe
