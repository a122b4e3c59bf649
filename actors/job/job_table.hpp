#pragma once

#include <map>
#include <memory>
#include <string>

#include "actors/job/job_run.hpp"

namespace troupe {

/// All job runs of a coordinator, and the leases in time that their nodes hold. It takes events and
/// the time, and leaves what is to be done on its desk.
class JobTable {
public:
  /// Tokens count up from `first_token`, and must not meet those of an earlier coordinator.
  JobTable(double lease_seconds, std::uint64_t first_token);

  Desk& desk() { return desk_; }
  [[nodiscard]] const std::map<std::string, JobRun>& runs() const { return runs_; }
  JobRun* find(const std::string& run);

  void start(const pb::StartJob& start, Instant now);
  /// Removes a finished run.
  pb::Run take_result(JobRun& run);

  /// Fills in what the node's assignments hold, for the scheduler. Returns the length of its lease.
  double join(pb::Join& request, Instant now);
  void disconnect(const std::string& node, std::uint64_t session);
  void renew(const pb::Renew& renewal, Instant now);
  void note(const pb::AssignmentNews& news);
  /// Gives up the nodes whose leases have surely run out, and lets the runs see the time.
  void tick(Instant now);

  void use(const pb::AllocationGranted& grant);
  void revoke(const pb::AllocationRevoked& revoked);
  void note_unplaceable(std::uint64_t token);

private:
  void lose(const std::string& node, std::string_view what_happened);
  /// Whether a later process of the same node has joined.
  [[nodiscard]] bool superseded(const std::string& node) const;

  double lease_seconds_;
  Desk desk_;
  std::map<std::string, JobRun> runs_;
  /// The latest incarnation of each lineage.
  std::map<std::string, std::string> heirs_;
};

}  // namespace troupe
