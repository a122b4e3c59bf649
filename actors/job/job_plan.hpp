#pragma once

#include <map>
#include <string>
#include <vector>

#include "messages/wire.pb.h"
#include "troupe/error.hpp"

namespace troupe {

/// A job that has no `groups` is one group without a name.
std::vector<pb::Group> groups_of(const pb::Job& job);

/// What one attempt asks the scheduler for.
pb::LeaseRequest lease_for_job(const pb::RunSpec& spec);

/// Where a unit's `{output_dir}` is, within the run's folder.
std::string output_path(const pb::RunSpec& spec, std::uint64_t unit);

/// Numbers the ranks group by group and node by node, and returns each node's task by its
/// `node_id`.
std::map<std::string, pb::StartTask> plan_tasks(const pb::Run& run, pb::TaskId id,
                                                std::uint32_t restarts,
                                                const pb::LeaseGranted& grant);

}  // namespace troupe
