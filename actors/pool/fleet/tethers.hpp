#pragma once

#include <map>

#include "actors/pool/fleet/provider.hpp"
#include "actors/runtime/process/program.hpp"

namespace troupe {

/// Commands such as ssh and srun, which run a worker elsewhere for as long as they live. The worker
/// gets the key on its stdin, and ends when that closes.
class Tethers {
public:
  struct Tether {
    std::string place;
    Workplace workplace;
    Program program{workplace};
    Fd input;
  };

  explicit Tethers(const MachineOrder& order) : order_(order) {}
  Tethers(const Tethers&) = delete;
  Tethers& operator=(const Tethers&) = delete;
  ~Tethers() { release_all(); }

  /// With `file`, the command reads that in place of the key.
  Result<> start(const std::string& name, const std::string& place,
                 const std::vector<std::string>& argv, const Path& file = {});
  /// With the exit status of each that has ended. Only a worker that complains is known to be
  /// running.
  std::vector<std::pair<Machine, ExitStatus>> look();
  /// Its command is given a while to end by itself.
  void release(const std::string& name);
  void release_all();
  [[nodiscard]] std::string last_words(const std::string& name) const;

private:
  const MachineOrder& order_;
  std::map<std::string, std::unique_ptr<Tether>> held_;
  std::multimap<Instant, std::unique_ptr<Tether>> leaving_;
};

}  // namespace troupe
