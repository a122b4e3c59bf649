#pragma once

#include <map>

#include "actors/process/program.hpp"
#include "actors/scheduler/autoscaler/provider.hpp"

namespace troupe {

/// Commands such as ssh and srun, which run a worker elsewhere for as long as they live. The worker
/// gets the key on its stdin, and ends when that closes.
class RemoteShells {
public:
  struct RemoteShell {
    std::string place;
    Workplace workplace;
    Program program{workplace};
    Fd input;
  };

  explicit RemoteShells(const MachineOrder& order) : order_(order) {}
  RemoteShells(const RemoteShells&) = delete;
  RemoteShells& operator=(const RemoteShells&) = delete;
  ~RemoteShells() { release_all(); }

  /// With `file`, the command reads that in place of the key.
  Result<> start(const std::string& name, const std::string& place,
                 const std::vector<std::string>& argv, const Path& file = {});
  /// With the exit status of each that has ended. Only a worker that complains is known to be
  /// running.
  std::vector<std::pair<Machine, ExitStatus>> look();
  /// Its command is given a while to end by itself.
  void release(const std::string& name);
  void release_all();
  [[nodiscard]] std::string crash_report(const std::string& name) const;

private:
  const MachineOrder& order_;
  std::map<std::string, std::unique_ptr<RemoteShell>> held_;
  std::multimap<Instant, std::unique_ptr<RemoteShell>> leaving_;
};

}  // namespace troupe
