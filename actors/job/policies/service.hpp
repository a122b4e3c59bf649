#pragma once

#include "actors/job/job_run.hpp"

namespace troupe {

/// Runs a training or a user's driver: one main process, and the workers that this asks for. Each
/// process is an attempt of its own, whose trial is the process's number.
///
/// Only the main process knows which workers are of use, and it replaces those that fail. So
/// nothing about them is stored, and they work on while the coordinator is away.
class ServicePolicy final : public Policy {
public:
  ServicePolicy(JobRun& run, const pb::OpenedRun& opened);

  /// Whether this is the run's present main process.
  [[nodiscard]] bool is_main(const pb::ProcessId& process) const;
  void attach(const pb::AttachService& request);
  void detach();
  void take(const pb::ServiceRequest& request);
  /// Returns whether the main process will end the run, once it has saved what it has.
  bool stops_by_itself(const pb::StopRun& request);
  void note_pending(const pb::PendingReason& reason);
  /// The main process has saved something.
  void note_progress() { losses_.clear(); }
  /// Whether any worker has an allocation.
  [[nodiscard]] bool has_workers() const;
  [[nodiscard]] pb::AllocationRequest request_for(const pb::StartWorker& worker) const;
  /// No node could hold that worker.
  void refuse(std::uint64_t number, const std::string& why) {
    tell(number, pb::WorkerNews::UNPLACEABLE, why);
  }

  void advance() override;
  void tick() override;
  [[nodiscard]] bool finished() const override { return false; }

  [[nodiscard]] const pb::AllocationRequest& request() const override { return request_; }
  bool start(const pb::AllocationGranted& grant) override;
  void revoke(const pb::AllocationRevoked& revoked, Attempt* attempt) override;
  void note_unplaceable(std::uint64_t token) override;
  [[nodiscard]] bool elastic() const override { return false; }

  bool adopt(const pb::AssignmentId& id) override;
  void follow(const Attempt& attempt) override;
  void close(const Attempt& attempt) override;
  void wind_down() override;

  void notify(std::uint64_t /*trial*/, const std::string& text) override { run_.notify(text); }
  void describe(pb::Progress& /*progress*/) override {}
  void conclude(pb::Run& run) const override;

private:
  static constexpr std::uint64_t main_process = 0;

  /// A process that is wanted.
  struct Process {
    pb::StartWorker request = {};
    /// Of its allocation, or of the request for that. 0 until it has been asked for.
    std::uint64_t token = 0;
  };

  void start_main();
  void end_main(const Attempt& attempt);
  [[nodiscard]] pb::ProcessSetup setup_for(std::uint64_t number) const;
  [[nodiscard]] pb::Job job_of(std::uint64_t number) const;
  /// Stops wanting the process, and ends it or gives back its allocation.
  void drop(std::uint64_t number);
  [[nodiscard]] std::optional<std::uint64_t> number_of(std::uint64_t token) const;
  pb::WorkerNews& tell(std::uint64_t number, pb::WorkerNews::Kind kind, const std::string& text);
  pb::ServiceOrder& add_order();

  JobRun& run_;
  TableState& table_;
  const pb::RunSpec& spec_;
  /// What the node agents and the diagnosis need to know of a process.
  pb::Job job_;
  pb::AllocationRequest request_;
  /// `started` is the present attempt.
  pb::TrialRecord record_;

  std::map<std::uint64_t, Process> processes_;
  /// Those that have no allocation yet.
  std::set<std::uint64_t> waiting_;
  /// Workers that the main process uses, and whose nodes have not reported since a restart.
  std::set<std::uint64_t> unreported_;

  /// Whether the attempt's main process has been started, and whether it is known to have ended.
  bool main_started_ = false;
  bool main_ended_ = false;
  bool attached_ = false;
  /// When a main process that has no link is taken to be stuck.
  Instant attach_by_ = Instant::max();
  std::string socket_;
  /// How each main process since the last progress was lost.
  std::vector<std::string> losses_;
  std::optional<pb::StopRun> stop_;
  std::optional<pb::Run> result_;
};

}  // namespace troupe
