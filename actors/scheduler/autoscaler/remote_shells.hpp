#pragma once

#include <map>
#include <memory>

#include "actors/process/program.hpp"
#include "troupe/pool_manager.hpp"

namespace troupe {

/// The base of managers whose machines are commands such as ssh and srun, which run a worker
/// elsewhere for as long as they live. A worker that is `--tethered` reads the key from its stdin,
/// answers with a NUL on its stdout, and ends when its stdin closes.
class RemoteShells : public PoolManager {
public:
  ~RemoteShells() override { std::ignore = release_all_machines(); }

  Result<> prepare_machines(const MachineOrder& order) override;
  /// Also drains what the commands print.
  Result<std::vector<MachineStatus>> list_machines() override;
  /// Its command is given a while to end by itself.
  Result<> release_machine(const std::string& name) final;
  Result<> release_all_machines() final;
  std::string machine_output(const std::string& name) final;

protected:
  /// Replaces any command of that name. With `file`, the command reads that in place of the key.
  Result<> start_shell(const std::string& name, const std::string& host,
                       const std::vector<std::string>& argv, const Path& file = {});
  bool is_running(const std::string& name);
  /// Called before a machine whose command has ended is listed.
  virtual void on_end(MachineStatus& /*machine*/, const ExitStatus& /*status*/) {}

  MachineOrder order_;

private:
  struct Shell {
    std::string host;
    Workplace workplace;
    Program program{workplace};
    Fd input;
  };

  std::map<std::string, std::unique_ptr<Shell>> held_;
  /// Those that have been released, by when they must have ended.
  std::multimap<Instant, std::unique_ptr<Shell>> leaving_;
};

}  // namespace troupe
