#include "actors/job/job_plan.hpp"

#include <algorithm>
#include <cctype>

#include "actors/experiment/resources.hpp"
#include "actors/experiment/sweep.hpp"
#include "actors/store/files/folder.hpp"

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

/// All that the assignments of an attempt have in common.
pb::StartAssignment common_part(const pb::Run& run, const pb::RunSpec& spec,
                                const pb::AssignmentId& id, const pb::TrialRecord& record) {
  const pb::Experiment& experiment = spec.experiment();
  pb::StartAssignment assignment;
  *assignment.mutable_id() = id;
  if (record.has_trial()) {
    (*assignment.mutable_trial() = record.trial()).clear_readings();
    *assignment.mutable_metrics() = experiment.tune().metric();
    assignment.set_stops_early(experiment.tune().has_early_stop());
  } else if (experiment.has_tune()) {
    *assignment.mutable_trial()->mutable_point() = trial_point(experiment.tune(), id.trial());
  }
  for (int i = 0; i < assignment.metrics_size(); ++i) {
    *assignment.add_readings() =
        i < record.trial().readings_size() ? record.trial().readings(i) : pb::Reading();
  }
  assignment.mutable_readings()->MergeFrom(record.readings());
  assignment.mutable_metrics()->MergeFrom(experiment.metrics());
  if (id.best() && spec.best_from_checkpoint()) {
    assignment.set_start_from("output/" + std::to_string(record.trial().id()));
  } else if (!id.best() && record.trial().has_origin()) {
    assignment.set_start_from(origin_path(record.trial().origin()));
  }
  for (const pb::PinnedInput& input : spec.pinned_inputs()) {
    (*assignment.mutable_inputs())[input.name()] = input_path(input);
  }
  assignment.set_function_file(spec.function_file());
  assignment.set_setup(experiment.setup());
  assignment.set_folder(spec.folder());
  *assignment.mutable_files() = spec.tree();
  assignment.set_copy_size(spec.copy_size());
  assignment.set_output(output_path(spec, JobId::of(id)));
  assignment.set_run_folder(run.folder());
  pb::Job& job = *assignment.mutable_job() = experiment.job();
  job.clear_command();
  job.clear_groups();
  job.clear_resources();
  if (const pb::Trial& trial = record.trial();
      trial.has_time_limit() && (!job.has_time_limit() || trial.time_limit() < job.time_limit())) {
    job.set_time_limit(trial.time_limit());
  }
  if (id.check()) {
    assignment.clear_trial();
    assignment.clear_metrics();
    job.clear_function();
    job.set_time_limit(job.node_check().timeout());
    job.set_grace(0);
    job.set_warm_spares(false);
  }
  if (spec.has_launch()) {
    *assignment.mutable_launch() = spec.launch();
  }
  assignment.set_restarts(record.restarts());
  assignment.set_submitted(run.submitted());
  assignment.set_fresh(spec.fresh());
  assignment.set_elastic(is_elastic(job));
  *assignment.mutable_terminal() = spec.terminal();
  if (record.context().has_checkpoint()) {
    *assignment.mutable_checkpoint() = record.context().checkpoint();
  }
  if (record.context().has_step()) {
    assignment.set_step(record.context().step());
  }
  return assignment;
}

pb::ProcessPlan plan_process(const pb::Experiment& experiment, const pb::Group& group,
                             const Facts& facts) {
  pb::ProcessPlan process;
  process.set_auxiliary(group.auxiliary());
  *process.mutable_command() = group.command();
  *process.mutable_env() = group.env();
  process.mutable_env()->insert(experiment.env().begin(), experiment.env().end());
  process.mutable_facts()->insert(facts.begin(), facts.end());
  process.set_role(group.name());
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

pb::AllocationRequest request_for_job(const pb::RunSpec& spec) {
  pb::AllocationRequest request;
  (*request.mutable_requester() = requester_of(spec)).set_disk(spec.copy_size());
  for (const pb::Group& group : groups_of(spec.experiment().job())) {
    pb::Requester& requester = *request.mutable_requester();
    requester.set_processes(std::max(requester.processes(), group.procs_per_node()));
    pb::Demand& demand = *request.add_demands();
    const std::uint32_t unit = spec.experiment().job().node_unit();
    demand.set_max_nodes(group.nodes().max() / unit * unit);
    demand.set_min_nodes((group.nodes().min() + unit - 1) / unit * unit);
    demand.set_unit(unit);
    *demand.mutable_resources() = times(group.resources(), group.procs_per_node());
  }
  return request;
}

pb::AllocationRequest request_for_worker(const pb::RunSpec& spec, bool local) {
  pb::AllocationRequest request;
  (*request.mutable_requester() = requester_of(spec)).set_local(local);
  request.mutable_requester()->set_processes(1);
  request.mutable_requester()->set_disk(spec.copy_size());
  pb::Demand& demand = *request.add_demands();
  *demand.mutable_resources() = spec.experiment().pool().resources();
  demand.set_min_nodes(1);
  if (local) {
    demand.mutable_resources()->set_cpus(0);
    request.mutable_requester()->clear_node_group();
  }
  return request;
}

std::string output_path(const pb::RunSpec& spec, JobId job) {
  return spec.experiment().has_tune() || job.best ? "output/" + job.name() : "output";
}

std::vector<std::string> node_names(const std::vector<pb::Allocation>& allocations) {
  std::vector<std::string> names;
  for (const pb::Allocation& allocation : allocations) {
    if (std::ranges::count(names, allocation.node()) == 0) {
      names.push_back(allocation.node());
    }
  }
  return names;
}

std::vector<pb::Allocation> in_rank_order(const pb::AllocationGranted& grant,
                                          const pb::AllocationRequest& request) {
  std::vector<pb::Allocation> allocations(grant.allocations().begin(), grant.allocations().end());
  const auto& earlier = request.prefer_nodes();
  std::ranges::stable_sort(allocations, {}, [&](const pb::Allocation& one) {
    return std::tuple(one.group(), !one.launch().has_node_rank(), one.launch().node_rank(),
                      std::ranges::find(earlier, one.node()) - earlier.begin());
  });
  return allocations;
}

std::vector<pb::StartAssignment> plan_assignments(const pb::Run& run, const pb::RunSpec& spec,
                                                  const pb::AssignmentId& id,
                                                  const pb::TrialRecord& record,
                                                  const std::vector<pb::Allocation>& world) {
  const pb::Experiment& experiment = spec.experiment();
  const std::vector<pb::Group> groups = groups_of(experiment.job());
  const auto processes_on = [&](const pb::Allocation& allocation) {
    return allocation.has_launch() ? allocation.launch().processes()
                                   : groups[allocation.group()].procs_per_node();
  };
  Facts facts{{"TROUPE_RUN", run.id()}, {"TROUPE_ATTEMPT", std::to_string(id.attempt())}};
  if (experiment.has_tune()) {
    facts["TROUPE_TRIAL"] = std::to_string(id.trial());
  }
  std::vector<std::uint32_t> group_sizes(groups.size());
  for (const pb::Allocation& allocation : world) {
    std::string& hosts = facts[hosts_variable(groups[allocation.group()].name())];
    hosts += (hosts.empty() ? "" : ",") + allocation.host();
    group_sizes[allocation.group()] += processes_on(allocation);
  }

  std::vector<pb::StartAssignment> assignments;
  std::map<std::string, std::size_t> node_ranks;
  std::vector<std::uint32_t> ranks_in_group(groups.size());
  std::uint32_t rank = 0;
  for (const pb::Allocation& allocation : world) {
    const auto [entry, first] = node_ranks.try_emplace(allocation.node_id(), assignments.size());
    if (first) {
      assignments.emplace_back(common_part(run, spec, id, record))
          .set_node_rank(static_cast<std::uint32_t>(entry->second));
    }
    pb::StartAssignment& assignment = assignments[entry->second];
    facts["TROUPE_NODE"] = allocation.node();
    for (std::uint32_t local = 0; local < processes_on(allocation); ++local) {
      pb::ProcessPlan& process = *assignment.add_processes() =
          plan_process(experiment, groups[allocation.group()], facts);
      process.set_auxiliary(process.auxiliary() && !id.check());
      process.set_rank(rank++);
      process.set_local_rank(local);
      process.set_local_size(processes_on(allocation));
      process.set_role_rank(ranks_in_group[allocation.group()]++);
      process.set_role_size(group_sizes[allocation.group()]);
      process.set_allocation(assignment.allocations_size());
    }
    *assignment.add_allocations() = allocation;
  }
  for (pb::StartAssignment& assignment : assignments) {
    assignment.set_nodes(static_cast<std::uint32_t>(assignments.size()));
    assignment.set_world_size(rank);
  }
  return assignments;
}

}  // namespace troupe
