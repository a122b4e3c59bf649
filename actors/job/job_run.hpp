#pragma once

#include <deque>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "actors/job/attempt.hpp"
#include "actors/job/desk.hpp"
#include "actors/job/membership.hpp"
#include "actors/job/node_check.hpp"
#include "troupe/error.hpp"

namespace troupe {

/// Sees the trials of one job or sweep through, so that none runs twice at once, nor again once it
/// has succeeded.
///
/// Starting a trial waits for no commit. Instead:
/// 1. A node is on the run's stored roll before it gets any assignment.
/// 2. A node keeps each assignment, ended or not, until that attempt's outcome is stored.
/// 3. After a restart, nothing starts until every node on the roll has reported its assignments, or
/// its
///    lease has run out.
class JobRun {
public:
  JobRun(pb::StartJob start, Desk& desk);
  JobRun(const JobRun&) = delete;
  JobRun& operator=(const JobRun&) = delete;
  ~JobRun() = default;

  [[nodiscard]] const pb::Run& record() const { return run_; }
  [[nodiscard]] const pb::AllocationRequest& allocation_request() const { return request_; }
  [[nodiscard]] const pb::AssignedNodes& assigned_nodes() const { return assigned_nodes_; }
  /// It does not wait for a lost node's lease to run out.
  [[nodiscard]] bool elastic() const;
  [[nodiscard]] bool waits_for_room() const { return !requested_.empty(); }

  /// Asks for leases, if it may, and notices its own end.
  void advance();
  void use(const pb::AllocationGranted& grant);
  void revoke(const pb::AllocationRevoked& revoked);
  /// The request with this token avoids every node that could hold it.
  void note_unplaceable(std::uint64_t token);
  /// Acts on the passing of time.
  void tick();
  void stop(pb::Run::Status status, const std::string& error = "");
  void set_pending_reason(const std::string& reason);

  /// False if the assignment is none of its business any more.
  bool note(const std::string& node, const pb::AssignmentState& assignment);
  /// After `note` has had all of the node's assignments, which have these tokens.
  void finish_hearing(const std::string& node, const std::set<std::uint64_t>& tokens);
  /// No process of that incarnation is left.
  void lose(const std::string& node, const std::string& why);

  /// The answer to the last question that it left on the desk.
  void take_advice(const Result<pb::TunerAdvice>& advice);

  pb::Progress take_progress();
  /// Once it is among the desk's finished runs.
  [[nodiscard]] pb::Run result() const;

private:
  struct Searching {
    [[nodiscard]] double seconds_at(Instant now) const {
      return seconds + to_seconds(now - since.value_or(now));
    }
    [[nodiscard]] bool is_out_of_time(Instant now) const {
      return experiment.tune().has_time() && seconds_at(now) >= experiment.tune().time();
    }

    /// The run's own, since that of `run_best` takes its place.
    pb::Experiment experiment;
    /// Trials: those that the tuner and the watchers have yet to hear of, and those still to end.
    std::set<std::uint64_t> untold;
    std::set<std::uint64_t> unshown;
    std::set<std::uint64_t> unfinished;
    /// Tokens.
    std::set<std::uint64_t> stopped_early;
    bool asking = false;
    /// The attempt of each trial when the tuner last heard of it. No stop holds for a later one.
    std::map<std::uint64_t, std::uint64_t> asked_about;
    bool exhausted = false;
    bool concluded = false;
    std::string error;
    /// Why early stopping leaves some trials alone.
    std::vector<std::string> notes;
    /// What earlier submissions took, and when this one's first trial began.
    double seconds = 0;
    std::optional<Instant> since;
  };

  using Attempts = std::map<std::uint64_t, Attempt>;

  [[nodiscard]] const pb::Job& job() const { return run_.spec().experiment().job(); }
  /// A job that is no sweep keeps a history, and its place.
  [[nodiscard]] bool solo() const { return !run_.spec().experiment().has_tune(); }

  void request_allocations();
  void withdraw_requests();
  void launch(const pb::AllocationGranted& grant);
  /// The node check's worlds if that is due, or else the job's one.
  std::vector<std::vector<pb::Allocation>> form_worlds(const pb::AllocationGranted& grant,
                                                       const pb::JobContext& context,
                                                       pb::AssignmentId& id);
  /// Fails the next trial, which has no attempt going.
  void give_up(const std::string& why);
  void follow(const Attempt& attempt);
  void prune(const pb::TrialRecord& record, const std::string& spare);
  [[nodiscard]] std::optional<std::string> node_of(const pb::Allocation& allocation) const;
  /// Stops what is left of a decided attempt, and closes one that is over.
  void review(Attempts::iterator entry);
  void review_all();
  void close(Attempts::iterator entry);
  /// Decides the action.
  void judge(pb::TrialRecord& record, const Attempt& attempt, pb::AttemptRecord& outcome);
  void conclude(pb::TrialRecord& record, const pb::AttemptRecord& outcome, bool stopped_early);

  void take_up_search();
  void consult_tuner(Searching& search);
  void add_trial(std::uint64_t index, const pb::Trial& trial);
  void turn_to_the_best();
  static void begin_trial(const pb::Tune& tune, pb::Trial& trial);
  void follow_trial(Searching& search, pb::Trial& trial, const Attempt& attempt);
  /// For the run's metric files.
  pb::Scalar& keep_value(const std::string& name, double value);
  void note_trial_status(Searching& search, pb::TrialRecord& record);
  /// Scores a trial that has run its course, or fails it. Returns whether it was stopped early.
  bool judge_trial(Searching& search, pb::Trial& trial, const Attempt& attempt,
                   pb::AttemptRecord& outcome);
  void conclude_search(const Searching& search, pb::Run& run) const;

  /// A Run.Status.
  char& status_of(std::uint64_t index);

  pb::TrialRecord& record_of(std::uint64_t index);
  void set_status(pb::TrialRecord& record, pb::Run::Status status);
  void save_assigned_nodes();
  void once_saved(bool urgent, std::function<void()> then);
  void notify(std::uint64_t record, const std::string& text);
  [[nodiscard]] pb::JobResult job_result() const;

  Desk& desk_;
  pb::Run run_;
  google::protobuf::RepeatedPtrField<std::string> environment_;
  pb::AllocationRequest request_;
  Membership membership_;
  NodeCheck check_;
  Instant started_;
  Instant waiting_since_;

  /// A Run.Status for each trial.
  std::string statuses_;
  char best_status_ = pb::Run::CANCELLED;
  std::optional<Searching> search_;
  /// Of the trials that have been started, and are not a sweep's trials that succeeded.
  std::map<std::uint64_t, pb::TrialRecord> records_;
  std::uint64_t restarts_ = 0;
  /// Filled once the roll has been heard.
  std::optional<std::deque<std::uint64_t>> queue_;

  pb::AssignedNodes assigned_nodes_;
  std::set<std::string> stored_nodes_;
  std::set<std::string> unheard_;
  /// Of nodes that were never heard. Another restart would take up their attempts again.
  std::size_t unsaved_losses_ = 0;

  // A token goes through these four in turn. The last lasts until its outcome is stored.
  std::set<std::uint64_t> requested_;
  std::set<std::uint64_t> granted_;
  Attempts attempts_;
  /// With each node that should keep its assignment until then.
  std::set<std::pair<std::uint64_t, std::string>> closing_;

  std::size_t saves_awaited_ = 0;
  std::optional<pb::Run::Status> stopping_;
  std::string stop_error_;
  bool ending_ = false;
  std::string pending_reason_;
  unsigned notices_ = 0;
  std::set<std::string> warnings_;
  /// The checkpoint that each trial's attempt started from, which it may yet read.
  std::map<std::uint64_t, std::string> restored_;
};

}  // namespace troupe
