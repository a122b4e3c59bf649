#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "messages/wire.pb.h"
#include "troupe/time.hpp"

namespace troupe {

/// For an exit whose cause is NOT_STAGED or NODE_FAULT.
std::string describe_node_failure(const pb::AssignmentState& assignment, const pb::Exit& exit);

/// One try at one trial, as its nodes have reported it. Nodes are known by their incarnations.
class Attempt {
public:
  using Reason = pb::AttemptRecord::Reason;
  using Nodes = std::vector<std::string>;

  struct Cut {
    Reason reason;
    std::string text;
    /// The job may have brought it about, as by crashing its node or outlasting it.
    bool suspicious = false;
  };

  Attempt(pb::AssignmentId id, Instant now) : id_(std::move(id)), last_progress_(now) {}

  [[nodiscard]] const pb::AssignmentId& id() const { return id_; }
  [[nodiscard]] const std::map<std::string, pb::AssignmentState>& assignments() const {
    return assignments_;
  }
  /// Why it ended through no fault of the job's, if it did.
  [[nodiscard]] const std::optional<Cut>& cut() const { return cut_; }
  [[nodiscard]] bool whole() const { return assignments_.size() >= id_.parts(); }
  /// For a node check, in which each of these forms a world of its own.
  void set_worlds(std::vector<Nodes> worlds) { worlds_ = std::move(worlds); }

  void note(const std::string& node, const pb::AssignmentState& assignment, Instant now);
  /// Nothing of it runs on that node, and no more will be heard from there.
  void lose(const std::string& node, const std::string& why, bool suspicious = true);
  /// If that node comes back, it must end its assignment before it gets a new lease.
  [[nodiscard]] bool gave_up_on(const std::string& node) const { return lost_.contains(node); }
  /// No further assignment will turn up.
  void expect_no_more_nodes();
  /// The first reason stands.
  void cut_short(Reason reason, const std::string& why, bool suspicious = false);

  /// Adds what its nodes have yet to be told.
  void give_orders(std::map<std::string, pb::Orders>& orders, bool stop_all);
  /// They may have been lost with a link.
  void repeat_orders();

  /// Whether whatever still runs should be stopped.
  [[nodiscard]] bool decided() const;
  [[nodiscard]] bool over() const;
  /// A process has ended, so the job is probably about to.
  [[nodiscard]] bool winding_up() const;

  /// Gives it up as hung if there has been no report, output or checkpoint for too long. The longer
  /// limit for starting holds until the first of those, or if `expects_reports` the first report.
  void watch_for_hang(const pb::Job& job, bool expects_reports, Instant now);
  /// Silence says nothing while it cannot be heard.
  void excuse_silence(Instant now) { last_progress_ = now; }
  /// For how long it was silent, if it hung.
  [[nodiscard]] std::optional<double> hung_after() const { return hung_after_; }

  /// The highest that any rank has reported, or has printed beside a metric.
  [[nodiscard]] std::optional<double> furthest_step() const;
  /// Whether a checkpoint of either kind has been stored from it.
  [[nodiscard]] bool has_saved() const;
  /// Of the lowest rank that has reported anything.
  [[nodiscard]] const pb::RankState* leader() const;
  /// The latest checkpoint of which all parts are whole.
  [[nodiscard]] std::optional<pb::SavedState> checkpoint() const;

private:
  void order_rendezvous(const Nodes& world, std::map<std::string, pb::Orders>& orders);
  /// Tells each node how far the others are in copying `checkpoint_dir`.
  void relay_mirror_steps(std::map<std::string, pb::Orders>& orders);

  pb::AssignmentId id_;
  std::map<std::string, pb::AssignmentState> assignments_;
  std::vector<Nodes> worlds_;
  bool all_reported_ = false;
  /// Where a process has failed, or was stopped: perhaps on an earlier coordinator's orders.
  std::set<std::string> broken_;
  std::set<std::string> lost_;
  std::optional<Cut> cut_;
  std::set<std::string> told_to_meet_;
  std::set<std::string> told_to_stop_;
  std::set<std::string> told_of_ending_;
  std::string told_steps_;

  std::uint64_t reports_ = 0;
  Instant last_progress_;
  Instant last_output_;
  std::optional<double> hung_after_;
};

}  // namespace troupe
