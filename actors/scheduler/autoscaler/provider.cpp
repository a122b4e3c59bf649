#include "actors/scheduler/autoscaler/provider.hpp"

#include <fmt/format.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "actors/base/machine.hpp"
#include "actors/experiment/resources.hpp"
#include "actors/process/losses.hpp"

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

}  // namespace

MachineOrder MachineOrder::of(const pb::RunSpec& spec, const pb::Listening& listening,
                              const Path& run_folder) {
  return {spec.node_group(), spec.experiment().pool(), shape_for(spec), listening,
          spec.folder(),     run_folder / "machines"};
}

std::vector<std::string> MachineOrder::worker_arguments(const std::string& addresses,
                                                        bool sized) const {
  std::vector<std::string> words{"worker", "--fleet=" + node_group, "--coordinator=" + addresses,
                                 fmt::format("--patience={}", pool.patience())};
  for (const auto& [key, value] :
       std::map<std::string, std::string>(resources.labels().begin(), resources.labels().end())) {
    words.push_back(fmt::format("--label={}={}", key, value));
  }
  if (resources.has_topology()) {
    words.push_back("--topology=" + resources.topology());
  }
  if (!sized) {
    return words;
  }
  words.push_back(fmt::format("--cpus={}", resources.cpus()));
  if (resources.has_memory()) {
    words.push_back(fmt::format("--memory={}", resources.memory()));
  }
  for (const auto& [flag, devices] :
       {std::pair("gpus", resources.gpus()), {"tpus", resources.tpus()}}) {
    words.push_back(fmt::format("--{}={}{}{}", flag, devices.kind(), devices.has_kind() ? ":" : "",
                                devices.count()));
  }
  return words;
}

Result<std::unique_ptr<Provider>> make_provider(MachineOrder order) {
  if (order.pool.type() == "ssh") {
    return make_ssh_provider(std::move(order));
  }
  return order.pool.type() == "slurm" ? make_slurm_provider(std::move(order))
                                      : make_kubernetes_provider(std::move(order));
}

Result<std::string> run_tool(const std::vector<std::string>& argv, const Path& folder,
                             std::string_view input) {
  Workplace workplace;
  workplace.folder = path_exists(folder) ? folder : "/";
  workplace.environment = current_environment();
  // Those of a job that this process runs in would shape the jobs that it submits, and the
  // user's filters would hide them.
  std::erase_if(workplace.environment, [](const std::string& entry) {
    return entry.starts_with("SQUEUE_") || entry.starts_with("SCANCEL_") ||
           (entry.starts_with("SLURM_") && !entry.starts_with("SLURM_CONF") &&
            !entry.starts_with("SLURM_JWT=") && !entry.starts_with("SLURM_CLUSTERS="));
  });
  // In memory, as it may hold the key.
  const Fd stdin_file(::memfd_create("input", MFD_CLOEXEC));
  if (!write_all(stdin_file.get(), input) || ::lseek(stdin_file.get(), 0, SEEK_SET) != 0) {
    return system_failure("cannot create shared memory");
  }
  std::string output;
  Program tool(workplace);
  tool.read_from(stdin_file.get());
  tool.on_output = [&output](int stream, std::string_view text) {
    output += stream == STDOUT_FILENO ? text : "";
  };
  TRY(tool.start(argv));
  if (tool.wait(Clock::now() + tool_limit) != Program::Event::exited) {
    return fail("{} did not answer within {}", argv.front(),
                format_seconds(to_seconds(tool_limit)));
  }
  if (!tool.status().succeeded()) {
    const std::string words(trim(tool.crash_report()));
    return words.empty() ? ended_badly(Fault::failed, argv.front(), tool) : fail("{}", words);
  }
  return output;
}

}  // namespace troupe
