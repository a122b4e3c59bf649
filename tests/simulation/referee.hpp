#pragma once

#include <deque>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "actors/base/files.hpp"
#include "actors/experiment/sweep.hpp"
#include "messages/wire.pb.h"

namespace troupe::simulation {

/// How often each way of recovering was taken.
using Recoveries = std::map<std::string, std::uint64_t>;

/// What a trial at this point ends on. It prints higher values before.
double true_loss(const pb::Point& point);

/// Sees what really runs and what is really stored, and keeps the first promise that is broken.
class Referee {
public:
  struct Process {
    pb::StartAssignment plan;
    /// Whether its node has since died or let its lease run out, which may cost its result.
    std::function<bool()> node_lapsed;
    bool running = true;
    bool succeeded = false;
    /// It has failed by itself.
    bool crashed = false;
    std::string printed = {};
  };

  void note_order(const pb::StartAssignment& plan);
  Process& begin(const pb::StartAssignment& plan, std::function<bool()> node_lapsed);
  static void end(Process& process, const pb::Exit& exit);
  void note_stored(const pb::SaveTrials& changes);
  /// Every node has stored its part of the job's save of this step.
  void note_saved(const pb::AssignmentId& id, int step);
  /// `steps` has that of each node's part.
  void check_restored(const pb::AssignmentId& id, const std::vector<int>& steps);
  /// For a run that has succeeded.
  void check_result(const pb::Run& run);

  void broken(std::string_view promise, std::string_view how);
  [[nodiscard]] const std::string& verdict() const { return verdict_; }

  Recoveries recoveries;

private:
  struct Trial {
    /// In the order in which they began.
    std::vector<Process*> processes;
    /// With a budget: the total of the last stage that is stored as finished.
    double trained = 0;
    /// Of a job, and not of a service.
    bool ordered = false;
    bool stored_as_done = false;
    int saved_step = 0;
    pb::TrialRecord stored;
  };

  /// The processes of the latest attempt in which all succeeded.
  static std::vector<const Process*> last_success(const Trial& trial);
  void check_devices(const pb::StartAssignment& plan, bool begins);
  void check_trial(const pb::Run& run, JobId job);
  void check_search(const pb::Run& run);
  void check_stage(const pb::StartAssignment& plan, const Trial& trial);
  void check_stages(const pb::Run& run);

  std::deque<Process> processes_;
  std::map<std::pair<std::string, JobId>, Trial> trials_;
  std::string verdict_;
};

}  // namespace troupe::simulation
