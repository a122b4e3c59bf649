#pragma once

// What Kubernetes' reports on pods, its events and its refusals mean for a machine.

#include <nlohmann/json_fwd.hpp>

#include <string>

#include "troupe/pool_manager.hpp"

namespace troupe {

/// The string at a JSON pointer, or "".
std::string text_at(const nlohmann::json& object, const char* path);

/// Whether its node is still setting it up. Only the pod's events say what that waits for.
bool is_being_created(const nlohmann::json& pod);

/// Of those in the list that are about the object with this uid. Null if there is none.
nlohmann::json last_event(const nlohmann::json& events, const std::string& uid);

/// Sets the state of the machine whose pod this is, and why it does not run.
void read_pod(const nlohmann::json& pod, const nlohmann::json& events, MachineStatus& machine);

std::string how_it_ended(const nlohmann::json& pod);

/// The API server's refusal to create an object, of which the run needs `needed` at once, with the
/// fault that `PoolManager::start_machines` would give it.
Error judge_creation(const std::string& refusal, unsigned needed);

}  // namespace troupe
