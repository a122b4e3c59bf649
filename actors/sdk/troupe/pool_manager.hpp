#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "troupe/error.hpp"
#include "troupe/workplace.hpp"

namespace troupe {

enum class Place : std::uint8_t {
  /// Beside the run's trainer or driver.
  this_process,
  /// In a process of its own on the coordinator's machine.
  child_process,
  /// In a process of its own on whichever node the scheduler allocates, once there is one.
  leased_node,
};

/// Lets a pool manager add a node for the slot that it is placing.
class NodeStarter {
public:
  virtual ~NodeStarter() = default;

  /// `troupe worker`, with the flags that join this coordinator and offer what one slot needs.
  [[nodiscard]] virtual std::vector<std::string> join_command() const = 0;
  /// Runs a command on the coordinator's machine until its node is no longer needed. It should stay
  /// in the foreground for as long as its node lives.
  virtual Result<> start(const std::vector<std::string>& command) = 0;
};

struct PoolTraits {
  enum class Nodes : std::uint8_t {
    /// `place` starts them, if there are any.
    placed,
    /// It starts none, and uses those that have joined the coordinator for all runs to share.
    shared,
    /// Another system has them. `list_machines` and the methods after it take the place of `place`.
    machines,
  };

  Nodes nodes = Nodes::placed;
  /// Its machines dial in over the network, so an embedded coordinator listens on all interfaces.
  bool remote = false;
  /// A larger slice of TPUs is spread over machines with this many chips each. 0: it is not.
  unsigned tpus_per_machine = 0;
};

/// What all the machines of one run have in common. A machine runs one `troupe worker`.
struct MachineOrder {
  struct Devices {
    unsigned count = 0;
    /// Such as `a100`. Empty: any.
    std::string kind;
    /// The kind as the user wrote it, such as `A100_80GB`, for a system that matches exact text.
    std::string spelling = {};
  };

  /// `troupe worker` without its program, its `--name` and its `--key-file`. `coordinator` is
  /// usually `addresses`. With `sized` the worker offers what is ordered, else all that it finds.
  [[nodiscard]] std::vector<std::string> worker_arguments(const std::string& coordinator,
                                                          bool sized) const;
  /// Runs a short command in `folder`, with `input` as its stdin, and returns what it printed. If
  /// it fails, the error holds its stderr.
  [[nodiscard]] Result<std::string> run(const std::vector<std::string>& argv,
                                        std::string_view input = "") const;

  /// Names this run's machines, also after a restart. It suits a Slurm job and a Kubernetes object.
  std::string node_group;

  // Enough for one worker, or for one node of a job.
  double cpus = 1;
  std::optional<std::uint64_t> memory;
  Devices gpus;
  Devices tpus;
  std::string topology;
  std::map<std::string, std::string> labels;

  /// The coordinator's addresses, separated by commas, for other machines to try in turn.
  std::string addresses;
  /// The one that works on the coordinator's own machine, which also has the next four paths.
  std::string own_address;
  Path program;
  Path key_file;
  /// Where the experiment's relative paths start.
  Path folder;
  /// A folder for the machines' logs. It may not exist yet.
  Path logs;
  /// How many seconds a worker goes on without its coordinator.
  double patience = 0;
  /// How many seconds its processes may take to end, once a worker is told to stop.
  double grace = 0;
  /// With fewer machines than this, the run can do nothing.
  unsigned needed = 1;
};

struct MachineStatus {
  enum class State : std::uint8_t { pending, running, ended };

  /// Its worker's `--name`.
  std::string name;
  /// One of `machine_hosts`, if there are any.
  std::string host = {};
  /// One that is running and does not join within half of `patience` counts as failed.
  State state = State::pending;
  /// What is wrong with it, or how it ended, in the system's own words.
  std::string trouble = {};
  /// Its time is nearly up, so it should get no more work, and be replaced.
  bool expiring = false;
  bool releasable = true;
  /// Why it waits, if that is worth saying and is no fault.
  std::string delay = {};
  /// Its `trouble` can never pass, and another like it would fare no better.
  bool hopeless = false;
};

/// A job in a queue that runs the coordinator itself, for `troupe run --batch`.
struct CoordinatorJob {
  // Troupe fills these in.
  std::string name;
  /// Lines of sh that become the coordinator, and pass the script's arguments on to it.
  std::string shell;
  Path script_file;
  Path log_file;

  // The manager fills these in.
  /// What Troupe writes to `script_file`.
  std::string script = {};
  /// Submits that file, and prints the job's id. The script's arguments are appended to it.
  std::vector<std::string> submit = {};
};

/// Gets the nodes for one run. A simple manager overrides `place`; one for a system with a queue
/// overrides `pool_traits` and the methods about machines. Troupe decides how many are needed, and
/// retries what fails. All calls come from one thread, and may block.
class PoolManager {
public:
  static constexpr std::string_view kind = "pool";

  virtual ~PoolManager() = default;

  /// Whether workers live on nodes that dial the coordinator. Those keep their own environment, and
  /// need the coordinator to listen.
  [[nodiscard]] virtual bool uses_other_nodes() const { return true; }
  [[nodiscard]] virtual PoolTraits pool_traits() const { return {}; }
  /// How many workers to place when the experiment does not say. Nothing means as many as fit.
  [[nodiscard]] virtual std::optional<unsigned> default_workers(double /*cpus_each*/) const {
    return 1;
  }

  /// Called for each slot, counted from 0, and again whenever its worker must be replaced, unless
  /// the node that it started is still running. Also called when that node ends. For a job, or with
  /// `workers: {min, max}`, a slot is a node, and is placed when work waits for one.
  virtual Result<Place> place(unsigned /*slot*/, NodeStarter& /*nodes*/) {
    return Place::leased_node;
  }

  /// Called before `place` and all below; also at submission, where the addresses and the node
  /// group are not yet known, and an error from `bad_setting` names a key of the params.
  virtual Result<> prepare_machines(const MachineOrder& /*order*/) { return {}; }
  /// The hosts to choose from, each of which takes one machine. None: a queue takes any number.
  [[nodiscard]] virtual std::vector<std::string> machine_hosts() const { return {}; }
  /// Also those that an earlier coordinator started. List one that has ended once, unless it was
  /// released.
  virtual Result<std::vector<MachineStatus>> list_machines() { return {}; }
  /// How long the list just made may serve while no machine joins, leaves, starts or is released.
  /// Raise it for a system that should not be asked often.
  [[nodiscard]] virtual double seconds_between_listings() const { return 0; }
  /// An error of `Fault::rejected` means that the system has no room for more yet, so Troupe waits
  /// however long. One of `Fault::bad_input` can never pass. Any other is tried a few times.
  virtual Result<> start_machines(const std::string& /*host*/, unsigned /*count*/) {
    return fail("this pool manager does not override start_machines");
  }
  virtual Result<> release_machine(const std::string& /*name*/) { return {}; }
  /// Called when the run has ended, unless the next coordinator is to take the machines over.
  virtual Result<> release_all_machines() { return {}; }
  /// The end of what that machine's worker has printed.
  virtual std::string machine_output(const std::string& /*name*/) { return ""; }
  /// What the user should hear once, such as a setting that has no effect here.
  [[nodiscard]] virtual std::vector<std::string> machine_warnings() const { return {}; }
  /// For --dry-run: what starting so many would hand to the system, with no key in it.
  [[nodiscard]] virtual std::string describe_machines(unsigned /*count*/) const { return ""; }
  virtual Result<> plan_coordinator_job(CoordinatorJob& /*job*/) const {
    return bad_input("--batch is for the `slurm` pool, or a plugin's that offers it");
  }
};

}  // namespace troupe
