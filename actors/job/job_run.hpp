#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "actors/job/avoided_nodes.hpp"
#include "actors/job/policy.hpp"
#include "actors/job/table_state.hpp"

namespace troupe {

class ServicePolicy;

/// Keeps track of one run's allocations and attempts, through lost nodes and restarts of the
/// coordinator. Its Policy decides what those attempts run.
///
/// A commit takes longer than starting a short job, so starting an attempt waits for none. Three
/// rules still keep a job from running twice at once, or again after it has succeeded:
/// 1. Before a node runs anything for a run, the store records that the run uses that node.
/// 2. A node keeps each assignment, ended or not, until that attempt's outcome is stored.
/// 3. After a restart, nothing starts until each of those nodes has reported its assignments, or
///    its lease has run out.
///
/// A service needs only the first, since its work is safe to repeat from its last checkpoint.
class JobRun {
public:
  /// By token.
  using Attempts = std::map<std::uint64_t, Attempt>;

  JobRun(pb::StartJob start, TableState& table);
  JobRun(const JobRun&) = delete;
  JobRun& operator=(const JobRun&) = delete;
  ~JobRun() = default;

  [[nodiscard]] const pb::Run& record() const { return run_; }
  [[nodiscard]] const pb::AssignedNodes& assigned_nodes() const { return assigned_nodes_; }
  [[nodiscard]] Policy& policy() const { return *policies_.back(); }
  /// The same, if the run is a service. Otherwise null.
  [[nodiscard]] ServicePolicy* service() const { return service_; }
  [[nodiscard]] bool waits_for_room() const { return !requested_.empty(); }

  // ---- Events

  /// Lets the policy ask for allocations, and notices the run's end.
  void advance();
  void tick();
  void use(const pb::AllocationGranted& grant);
  void revoke(const pb::AllocationRevoked& revoked);
  void set_pending_reason(const pb::PendingReason& reason);
  /// The request with this token avoids every node that could hold it.
  void note_unplaceable(std::uint64_t token);
  /// Gives a service the time to save its work first.
  void stop(const pb::StopRun& request);
  /// Stops every attempt, and then ends. The first status and error stand.
  void stop(pb::Run::Status status, const std::string& error = "");

  /// Returns false if the node should forget the assignment.
  bool note(const std::string& node, const pb::AssignmentState& assignment);
  /// Called once `note` has had all of the node's assignments, which have these tokens.
  void finish_hearing(const std::string& node, const std::set<std::uint64_t>& tokens);
  /// No process of that incarnation is left, or none that the run waits for.
  void lose(const std::string& node, const std::string& why);

  /// Nothing for a service, which tells of its own progress.
  std::optional<pb::Progress> take_progress();
  [[nodiscard]] pb::Run result() const;

  // ---- For its policy

  [[nodiscard]] TableState& table() const { return table_; }
  /// Whether every node that an earlier coordinator used has reported, or has been given up.
  [[nodiscard]] bool all_heard() const { return all_heard_; }
  [[nodiscard]] std::optional<pb::Run::Status> stopping() const { return stopping_; }
  [[nodiscard]] bool ending() const { return ending_; }
  [[nodiscard]] const std::string& pending_reason() const { return pending_reason_; }
  /// The submitter's, for a local pool.
  [[nodiscard]] const auto& environment() const { return environment_; }
  Attempts& attempts() { return attempts_; }
  /// How many allocations it has asked for, and has not yet started an attempt on.
  [[nodiscard]] std::size_t awaited() const { return requested_.size() + granted_.size(); }
  [[nodiscard]] bool awaits(std::uint64_t token) const {
    return requested_.contains(token) || granted_.contains(token);
  }

  /// Returns the allocation's token.
  std::uint64_t request(pb::AllocationRequest request);
  /// Stops waiting for that allocation, without telling the scheduler. False if it was not waiting.
  bool forget_request(std::uint64_t token) { return requested_.erase(token) > 0; }
  void withdraw_requests();
  /// Sends one node its share of an attempt, and returns the node's incarnation.
  std::string assign(pb::StartAssignment assignment);
  /// Stops what is left of attempts whose outcome is decided, and closes those that are over.
  void review_all();
  /// Makes `next` the policy. The earlier one still adds its part to the progress and the result.
  void hand_over(std::unique_ptr<Policy> next) { policies_.push_back(std::move(next)); }

  /// What the next commit stores for this run.
  pb::SaveTrials::Changes& changes();
  /// Without `urgent`, the commit may wait a moment for others to join it.
  void once_saved(bool urgent, std::function<void()> then);
  void notify(const std::string& text);

private:
  void launch(const pb::AllocationGranted& grant);
  /// Nothing if the node has lost the link over which it was granted.
  [[nodiscard]] std::optional<std::string> node_of(const pb::Allocation& allocation) const;
  void review(Attempts::iterator entry);
  /// Keeps away from a node that could not start its assignment, or whose disk failed it.
  void note_staging(const pb::AssignmentState& assignment);
  void save_assigned_nodes() { *changes().mutable_assigned_nodes() = assigned_nodes_; }

  TableState& table_;
  pb::Run run_;
  google::protobuf::RepeatedPtrField<std::string> environment_;
  google::protobuf::RepeatedPtrField<std::string> passed_env_;
  Instant started_;
  std::vector<std::unique_ptr<Policy>> policies_;
  ServicePolicy* service_ = nullptr;

  pb::AssignedNodes assigned_nodes_;
  /// Those of them that the store has, and those that have not reported since a restart.
  std::set<std::string> stored_nodes_;
  std::set<std::string> unheard_;
  /// Unheard nodes that were given up. Until that is stored, a further restart would adopt their
  /// attempts.
  std::size_t unsaved_losses_ = 0;
  bool all_heard_ = false;

  // A token goes through these four in turn. The last lasts until its outcome is stored.
  std::set<std::uint64_t> requested_;
  std::set<std::uint64_t> granted_;
  Attempts attempts_;
  /// With each node that must keep its assignment until then.
  std::set<std::pair<std::uint64_t, std::string>> closing_;

  std::size_t saves_awaited_ = 0;
  std::optional<pb::Run::Status> stopping_;
  std::string stop_error_;
  bool ending_ = false;
  std::string pending_reason_;
  AvoidedNodes avoided_;
  /// No other node could hold what it waits for.
  bool waits_for_avoided_ = false;
  std::set<std::string> warnings_;
};

}  // namespace troupe
