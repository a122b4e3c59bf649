#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "messages/wire.pb.h"
#include "troupe/registry.hpp"
#include "troupe/workplace.hpp"

namespace troupe {

/// A worker that a provider has asked for.
struct Machine {
  enum class State : std::uint8_t { pending, running, ended };

  /// That of its node, once it has joined.
  std::string name;
  std::string place = {};
  State state = State::pending;
  /// What is wrong with it, or how it ended, in the system's own words.
  std::string trouble = {};
  /// Its time is nearly up.
  bool expiring = false;
  bool releasable = true;
  /// Why it waits, if that is worth saying and no fault.
  std::string delay = {};
};

/// What all the machines of one run have in common.
struct MachineOrder {
  static MachineOrder of(const pb::RunSpec& spec, const pb::Listening& listening,
                         const Path& run_folder);

  /// `troupe worker` without its program, its name and its key. With `sized` it offers `resources`,
  /// and otherwise all that it finds.
  [[nodiscard]] std::vector<std::string> worker_arguments(const std::string& addresses,
                                                          bool sized) const;

  /// Fit for a Slurm job's name, and for Kubernetes.
  std::string node_group;
  pb::Pool pool;
  pb::Resources resources;
  pb::Listening listening;
  /// Where the experiment's paths start, and where scripts and logs go.
  Path folder;
  Path records;
};

/// One system that has machines. All calls come from one thread, and may block.
class Provider {
public:
  virtual ~Provider() = default;

  /// Each host, if it takes one machine. A queue is one place, which takes any number.
  [[nodiscard]] virtual std::vector<std::string> hosts() const { return {}; }
  /// Those of an earlier coordinator too. One that has ended is listed once.
  virtual Result<std::vector<Machine>> look() = 0;
  virtual Result<> start(const std::string& place, unsigned count) = 0;
  virtual Result<> release(const std::string& name) = 0;
  virtual Result<> release_all() = 0;
  /// The end of what its worker has printed.
  virtual std::string crash_report(const std::string& name) = 0;
  /// For --dry-run: what starting so many would hand to the system, with no key in it.
  [[nodiscard]] virtual std::string describe(unsigned count) const = 0;
};

// An error's key is below the pool's params.
Result<std::unique_ptr<Provider>> make_ssh_provider(MachineOrder order);
Result<std::unique_ptr<Provider>> make_slurm_provider(MachineOrder order);
Result<std::unique_ptr<Provider>> make_kubernetes_provider(MachineOrder order);
Result<std::unique_ptr<Provider>> make_provider(MachineOrder order);

/// `sbatch` with the pool's partition and account.
std::vector<std::string> sbatch_command(const pb::Pool& pool);

/// Runs one of the system's commands, and returns what it printed. If it fails, the error is its
/// own words. `input` is its stdin.
Result<std::string> run_tool(const std::vector<std::string>& argv, const Path& folder,
                             std::string_view input = "");

}  // namespace troupe
