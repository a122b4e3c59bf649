#include "actors/job/job_plan.hpp"

#include <algorithm>
#include <cctype>

#include "actors/base/resources.hpp"
#include "actors/job/sweep.hpp"

namespace troupe {
namespace {

using Facts = std::map<std::string, std::string>;

std::string hosts_variable(const std::string& group) {
  std::string name = group.empty() ? "TROUPE_HOSTS" : "TROUPE_HOSTS_" + group;
  std::ranges::transform(name, name.begin(), [](unsigned char c) {
    return std::isalnum(c) != 0 ? static_cast<char>(std::toupper(c)) : '_';
  });
  return name;
}

/// All that the tasks of an attempt have in common.
pb::StartTask common_part(const pb::Run& run, const pb::TaskId& id) {
  const pb::Experiment& experiment = run.spec().experiment();
  pb::StartTask task;
  *task.mutable_id() = id;
  if (experiment.has_tune()) {
    for (const pb::Point point = trial_point(experiment.tune(), id.unit());
         const pb::Value& value : point.values()) {
      (*task.mutable_placeholders())[value.name()] = value.text();
    }
  }
  task.set_setup(experiment.setup());
  task.set_folder(run.spec().folder());
  *task.mutable_files() = run.spec().tree();
  task.set_output(output_path(run.spec(), id.unit()));
  task.set_run_folder(run.folder());
  if (experiment.job().has_time_limit()) {
    task.set_time_limit(experiment.job().time_limit());
  }
  task.set_grace(experiment.job().grace());
  task.set_log_limit(experiment.job().log_limit());
  return task;
}

pb::ProcessPlan plan_process(const pb::Experiment& experiment, const pb::Group& group,
                             const Facts& facts) {
  pb::ProcessPlan process;
  process.set_auxiliary(group.auxiliary());
  *process.mutable_command() = group.command();
  *process.mutable_env() = group.env();
  process.mutable_env()->insert(experiment.env().begin(), experiment.env().end());
  process.mutable_facts()->insert(facts.begin(), facts.end());
  process.set_cpus(group.resources().cpus());
  process.set_memory(group.resources().memory());
  return process;
}

}  // namespace

std::vector<pb::Group> groups_of(const pb::Job& job) {
  if (!job.groups().empty()) {
    return {job.groups().begin(), job.groups().end()};
  }
  pb::Group group;
  *group.mutable_command() = job.command();
  *group.mutable_nodes() = job.nodes();
  group.set_procs_per_node(job.procs_per_node());
  *group.mutable_resources() = job.resources();
  return {group};
}

pb::LeaseRequest lease_for_job(const pb::RunSpec& spec) {
  pb::LeaseRequest request;
  *request.mutable_claimant() = claimant_of(spec);
  for (const pb::Group& group : groups_of(spec.experiment().job())) {
    pb::Demand& demand = *request.add_demands();
    demand.set_min_nodes(group.nodes().min());
    demand.set_max_nodes(group.nodes().max());
    pb::Resources& resources = *demand.mutable_resources() = group.resources();
    const std::uint32_t processes = group.procs_per_node();
    resources.set_cpus(resources.cpus() * processes);
    if (resources.has_memory()) {
      resources.set_memory(resources.memory() * processes);
    }
    if (resources.has_gpus()) {
      resources.mutable_gpus()->set_count(resources.gpus().count() * processes);
    }
    if (resources.has_tpus()) {
      resources.mutable_tpus()->set_count(resources.tpus().count() * processes);
    }
  }
  return request;
}

std::string output_path(const pb::RunSpec& spec, std::uint64_t unit) {
  return spec.experiment().has_tune() ? fmt::format("output/{}", unit) : "output";
}

std::map<std::string, pb::StartTask> plan_tasks(const pb::Run& run, pb::TaskId id,
                                                std::uint32_t restarts,
                                                const pb::LeaseGranted& grant) {
  const pb::Experiment& experiment = run.spec().experiment();
  const std::vector<pb::Group> groups = groups_of(experiment.job());
  std::vector<pb::Allocation> allocations(grant.allocations().begin(), grant.allocations().end());
  std::ranges::stable_sort(allocations, {}, &pb::Allocation::group);

  Facts facts{{"TROUPE_RUN", run.id()},
              {"TROUPE_ATTEMPT", std::to_string(id.attempt())},
              {"TROUPE_RESTARTS", std::to_string(restarts)}};
  if (experiment.has_tune()) {
    facts["TROUPE_TRIAL"] = std::to_string(id.unit());
  }
  std::map<std::string, pb::StartTask> tasks;
  std::uint32_t world = 0;
  for (const pb::Allocation& allocation : allocations) {
    std::string& hosts = facts[hosts_variable(groups[allocation.group()].name())];
    hosts += (hosts.empty() ? "" : ",") + allocation.host();
    world += groups[allocation.group()].procs_per_node();
    tasks.try_emplace(allocation.node_id());
  }
  facts["WORLD_SIZE"] = std::to_string(world);
  id.set_parts(static_cast<std::uint32_t>(tasks.size()));
  for (auto& [node, task] : tasks) {
    task = common_part(run, id);
  }

  std::vector<std::uint32_t> ranks_in_group(groups.size());
  for (std::uint32_t rank = 0; const pb::Allocation& allocation : allocations) {
    const pb::Group& group = groups[allocation.group()];
    pb::StartTask& task = tasks.at(allocation.node_id());
    facts["TROUPE_NODE"] = allocation.node();
    facts["TROUPE_GROUP"] = group.name();
    facts["LOCAL_WORLD_SIZE"] = std::to_string(group.procs_per_node());
    for (std::uint32_t local = 0; local < group.procs_per_node(); ++local, ++rank) {
      facts["RANK"] = std::to_string(rank);
      facts["LOCAL_RANK"] = std::to_string(local);
      facts["TROUPE_GROUP_RANK"] = std::to_string(ranks_in_group[allocation.group()]++);
      pb::ProcessPlan& process = *task.add_processes() = plan_process(experiment, group, facts);
      process.set_rank(rank);
      process.set_allocation(task.allocations_size());
    }
    *task.add_allocations() = allocation;
  }
  return tasks;
}

}  // namespace troupe
