#pragma once

#include <map>
#include <string>

#include "actors/job/job_run.hpp"

namespace troupe {

/// All of a coordinator's runs, and the leases of their nodes. It does no input or output: it takes
/// events, and hands back what to store and what to send.
class JobTable {
public:
  /// Tokens count up from `first_token`, and must not meet those of an earlier coordinator.
  JobTable(double lease_seconds, std::uint64_t first_token);

  /// Sets the time of the events that follow, by the steady clock and in seconds since 1970.
  void set_time(Instant now, double wall_time);
  [[nodiscard]] const std::map<std::string, JobRun>& runs() const { return runs_; }
  [[nodiscard]] const NodeTable& nodes() const { return state_.nodes; }
  JobRun* find(const std::string& run);

  // ---- Events

  void start(pb::StartJob start);
  /// Fills in the allocations that the node's assignments hold. Returns the length of its lease.
  double join(pb::Join& request);
  void disconnect(const std::string& node, std::uint64_t session);
  void renew(const pb::Renew& renewal);
  void note(const pb::AssignmentNews& news);
  /// Gives up the nodes whose leases have surely run out, and lets the runs act on the time.
  void tick();

  void use(const pb::AllocationGranted& grant);
  void revoke(const pb::AllocationRevoked& revoked);
  void note_unplaceable(std::uint64_t token);

  // ---- What they have led to

  Outbox take_outbox();
  /// Of the runs that have changed since the last call.
  std::vector<pb::Progress> take_progress();

  [[nodiscard]] bool has_unsaved() const;
  /// Whether a run waits for the next commit.
  [[nodiscard]] bool save_is_urgent() const { return state_.save_is_urgent; }
  /// Returns the changes to store. Call `finish_commit` once they are, and before the next commit.
  pb::SaveTrials begin_commit();
  void finish_commit();

private:
  void lose(const std::string& node, std::string_view what_happened);
  /// Tells the scheduler, unless that knows.
  void tell_health(const std::string& node, pb::NodeHealth health);
  /// Whether a later process of the same node has joined.
  [[nodiscard]] bool superseded(const std::string& node) const;

  double lease_seconds_;
  TableState state_;
  /// The steps that wait for the commit that is under way.
  std::vector<std::function<void()>> committing_;
  std::map<std::string, JobRun> runs_;
  /// The latest incarnation of each lineage, which is a node's folder through all its restarts.
  std::map<std::string, std::string> heirs_;
};

}  // namespace troupe
