#include <fmt/format.h>

#include <algorithm>

#include "actors/base/machine.hpp"
#include "actors/base/text.hpp"
#include "actors/experiment/resources.hpp"
#include "actors/process/bundle.hpp"
#include "actors/process/program.hpp"
#include "actors/scheduler/autoscaler/node_group.hpp"

namespace troupe {
namespace {

constexpr Duration tool_limit = 2min;

void widen(pb::Resources& shape, const pb::Resources& each, std::uint32_t processes) {
  const pb::Resources needed = times(each, processes);
  const pb::Resources before = shape;
  shape.MergeFrom(needed);
  shape.set_cpus(std::max(before.has_cpus() ? before.cpus() : 0, needed.cpus()));
  if (before.memory() > needed.memory()) {
    shape.set_memory(before.memory());
  }
  if (before.gpus().count() > needed.gpus().count()) {
    *shape.mutable_gpus() = before.gpus();
  }
  if (before.tpus().count() > needed.tpus().count()) {
    *shape.mutable_tpus() = before.tpus();
  }
}

/// Enough for one worker, or for one node of any of the run's jobs.
pb::Resources shape_for(const pb::RunSpec& spec) {
  if (!spec.experiment().has_job()) {
    return spec.experiment().pool().resources();
  }
  pb::Resources shape;
  for (const pb::Job* job : {&spec.experiment().job(), &spec.best().job()}) {
    if (job->has_command()) {
      widen(shape, job->resources(), job->procs_per_node());
    }
    for (const pb::Group& group : job->groups()) {
      widen(shape, group.resources(), group.procs_per_node());
    }
  }
  return shape;
}

MachineOrder::Devices devices_for(const pb::Devices& devices) {
  return {devices.count(), devices.kind(),
          devices.has_spelling() ? devices.spelling() : devices.kind()};
}

}  // namespace

MachineOrder order_for(const pb::RunSpec& spec, const pb::Listening& listening,
                       const Path& run_folder) {
  const pb::Resources shape = shape_for(spec);
  return {.node_group = spec.node_group(),
          .cpus = shape.cpus(),
          .memory = shape.has_memory() ? std::optional(shape.memory()) : std::nullopt,
          .gpus = devices_for(shape.gpus()),
          .tpus = devices_for(shape.tpus()),
          .topology = shape.topology(),
          .labels = {shape.labels().begin(), shape.labels().end()},
          .addresses = fmt::format("{}", fmt::join(listening.addresses(), ",")),
          .own_address = listening.own_address(),
          .program = own_program(),
          .key_file = listening.key_file(),
          .folder = spec.folder(),
          .logs = run_folder / "machines",
          .patience = spec.experiment().pool().patience(),
          .grace = std::max(spec.experiment().job().grace(), spec.best().job().grace()),
          .needed = machines_needed(spec)};
}

std::vector<std::string> MachineOrder::worker_arguments(const std::string& coordinator,
                                                        bool sized) const {
  std::vector<std::string> words{"worker", "--fleet=" + node_group, "--coordinator=" + coordinator,
                                 fmt::format("--patience={}", patience)};
  for (const auto& [key, value] : labels) {
    words.push_back(fmt::format("--label={}={}", key, value));
  }
  if (!topology.empty()) {
    words.push_back("--topology=" + topology);
  }
  if (!sized) {
    return words;
  }
  words.push_back(fmt::format("--cpus={}", cpus));
  if (memory) {
    words.push_back(fmt::format("--memory={}", *memory));
  }
  for (const auto& [flag, devices] : {std::pair("gpus", gpus), {"tpus", tpus}}) {
    words.push_back(fmt::format("--{}={}{}{}", flag, devices.kind, devices.kind.empty() ? "" : ":",
                                devices.count));
  }
  return words;
}

Result<std::string> MachineOrder::run(const std::vector<std::string>& argv,
                                      std::string_view input) const {
  Workplace workplace;
  workplace.folder = path_exists(folder) ? folder : "/";
  workplace.environment = current_environment();
  // Slurm's variables for a job that this process runs in would shape the jobs that it submits,
  // and the user's filters for squeue, scancel and sinfo would hide things.
  std::erase_if(workplace.environment, [](const std::string& entry) {
    return entry.starts_with("SQUEUE_") || entry.starts_with("SCANCEL_") ||
           entry.starts_with("SINFO_") ||
           (entry.starts_with("SLURM_") && !entry.starts_with("SLURM_CONF") &&
            !entry.starts_with("SLURM_JWT=") && !entry.starts_with("SLURM_CLUSTERS="));
  });
  // The input stays in memory, as it may hold the key.
  const Fd stdin_file = TRY(memory_file("input", input));
  Program tool(workplace);
  tool.read_from(stdin_file.get());
  const Result<std::string> output = tool.run(argv, tool_limit);
  // The system's own words say more than its exit status.
  return output || output.error().detail.empty() ? output : fail("{}", trim(output.error().detail));
}

}  // namespace troupe
