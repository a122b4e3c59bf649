#pragma once

#include <map>
#include <string>
#include <vector>

#include "actors/experiment/sweep.hpp"
#include "messages/wire.pb.h"
#include "troupe/error.hpp"

namespace troupe {

/// A job that has no `groups` is one group without a name.
std::vector<pb::Group> groups_of(const pb::Job& job);

/// What one attempt asks the scheduler for.
pb::AllocationRequest request_for_job(const pb::RunSpec& spec);

/// What one worker of a service asks for. `local` puts it on the coordinator's machine.
pb::AllocationRequest request_for_worker(const pb::RunSpec& spec, bool local);

/// Where a trial's `{output_dir}` is, within the run's folder.
std::string output_path(const pb::RunSpec& spec, JobId job);

inline bool can_grow(const pb::Job& job) { return job.nodes().max() > job.nodes().min(); }

/// Whether it goes on without a lost node at once, rather than when that node's lease has run out.
inline bool is_elastic(const pb::Job& job) {
  return job.has_elastic() ? job.elastic() : can_grow(job);
}

/// Group by group. Within one, launchers come by their node ranks, and nodes that the request
/// preferred keep their order.
std::vector<pb::Allocation> in_rank_order(const pb::AllocationGranted& grant,
                                          const pb::AllocationRequest& request);

/// The names of the allocations' nodes, in order, each once.
std::vector<std::string> node_names(const std::vector<pb::Allocation>& allocations);

/// Numbers the ranks of one world in that order, and returns an assignment for each of its nodes.
std::vector<pb::StartAssignment> plan_assignments(const pb::Run& run, const pb::RunSpec& spec,
                                                  const pb::AssignmentId& id,
                                                  const pb::TrialRecord& record,
                                                  const std::vector<pb::Allocation>& world);

}  // namespace troupe
