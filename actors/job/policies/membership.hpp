#pragma once

#include <optional>

#include "actors/job/job_run.hpp"

namespace troupe {

/// How a gang keeps its nodes from one attempt to the next, and gains more.
class Membership {
public:
  Membership(JobRun& run, const pb::RunSpec& spec) : table_(run.table()), run_(run), spec_(spec) {}

  /// The request for the next attempt, which takes the place of what is kept.
  pb::AllocationRequest next_request(const pb::JobContext& context);
  /// Whether that request asked for more than it needs, and should now be made again.
  [[nodiscard]] bool last_call_is_over() const;
  [[nodiscard]] bool in_last_call() const { return last_call_ && !last_call_is_over(); }
  /// Holds an attempt's allocation until the next request.
  void keep(std::uint64_t token);
  void release_all();

  /// Keeps a request out for further nodes while the attempt has room for them. Returns how many
  /// have come, once it is time to regroup.
  std::uint32_t look_for_more(const Attempt& attempt, const pb::JobContext& context);
  /// These two ignore any allocation but that request's.
  void take_grant(const pb::AllocationGranted& grant);
  void take_revocation(std::uint64_t token);

private:
  TableState& table_;
  JobRun& run_;
  const pb::RunSpec& spec_;
  std::vector<std::uint64_t> kept_;
  /// When to stop waiting for `nodes.max`. Set only for the first attempt.
  std::optional<Instant> last_call_;
  bool called_ = false;

  /// The token of the request for further nodes.
  std::optional<std::uint64_t> scout_;
  std::uint32_t newcomers_ = 0;
  Instant newcomers_since_;
};

/// Adds the context's quarantined nodes to those that the request avoids.
pb::AllocationRequest avoiding(pb::AllocationRequest request, const pb::JobContext& context);

}  // namespace troupe
