#pragma once

#include <nlohmann/json_fwd.hpp>

#include "messages/pools.pb.h"
#include "troupe/pool_manager.hpp"

namespace troupe {

inline constexpr const char* node_group_label = "troupe-fleet";
/// A hash of the pods' template, which cannot be changed once the Job exists.
inline constexpr const char* version_annotation = "troupe-version";

/// An Indexed Job of so many pods. An error's key is below the pool's params.
Result<nlohmann::json> job_manifest(const MachineOrder& order, const pb::KubernetesParams& params,
                                    unsigned count);

/// The Secret, and the Service that gives the pods host names. They go when the Job with that uid
/// does.
nlohmann::json companion_manifests(const MachineOrder& order, const std::string& key,
                                   const std::string& job_uid);

}  // namespace troupe
