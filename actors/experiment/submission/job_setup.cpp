#include "actors/experiment/submission/job_setup.hpp"

#include <algorithm>

#include "actors/base/hash.hpp"
#include "actors/base/text.hpp"
#include "actors/experiment/command.hpp"
#include "actors/experiment/resources.hpp"
#include "actors/experiment/submission/training_setup.hpp"
#include "actors/experiment/sweep.hpp"
#include "actors/job/job_plan.hpp"

namespace troupe {
namespace {

/// `Group` is pb::Group, or the pb::Job itself if it has no groups. Both have these fields.
template <class Group>
Result<> complete_group(const std::string& key, Group& group) {
  const pb::Range& nodes = group.nodes();
  if (nodes.has_max() && nodes.max() < nodes.min()) {
    return bad_setting(key + ".nodes", "'max' is below 'min'");
  }
  return complete_resources(key + ".resources", *group.mutable_resources(), group.procs_per_node());
}

Result<> complete_groups(pb::Job& job) {
  if (job.has_command() == !job.groups().empty()) {
    return job.has_command()
               ? bad_setting("job.groups", "a job has 'command' or 'groups', not both")
               : bad_setting("job.command", "missing; add this key");
  }
  if (job.has_command()) {
    return complete_group("job", job);
  }
  if (job.has_nodes() || job.has_procs_per_node() || job.has_resources()) {
    return bad_setting("job",
                       "with 'groups', each has its own nodes, procs_per_node and resources");
  }
  if (std::ranges::all_of(job.groups(), &pb::Group::auxiliary)) {
    return bad_setting("job.groups",
                       "all are auxiliary, so nothing would say when the job is done");
  }
  for (pb::Group& group : *job.mutable_groups()) {
    TRY(complete_group("job.groups." + group.name(), group));
  }
  return {};
}

Result<> check_fault_tolerance(const pb::Job& job, const Path& folder) {
  for (const pb::Group& group : groups_of(job)) {
    const std::uint32_t most = std::max(group.nodes().min(), group.nodes().max());
    if (most / job.node_unit() * job.node_unit() < group.nodes().min()) {
      return bad_setting("job.node_unit", "no number of nodes from {} to {} is a multiple of {}",
                         group.nodes().min(), most, job.node_unit());
    }
  }
  if (job.warm_spares() && std::ranges::none_of(groups_of(job), [](const pb::Group& group) {
        return python_target(argv_of(group.command(), {})).has_value();
      })) {
    return bad_setting("job.warm_spares",
                       "needs a command such as [python3, train.py] or [python3, -m, train]");
  }
  if (!job.preload().empty() && !job.warm_spares()) {
    return bad_setting("job.preload", "is for warm spares, which are off");
  }
  if (job.has_start_timeout() && !job.has_hang_timeout()) {
    return bad_setting("job.start_timeout", "needs a hang_timeout too");
  }
  if (std::ranges::count(job.node_errors(), "") > 0) {
    return bad_setting("job.node_errors", "an empty text would match every failure");
  }
  if (job.has_checkpoint_dir() &&
      (folder / "")
          .string()
          .starts_with((folder / job.checkpoint_dir() / "").lexically_normal().string())) {
    return bad_setting("job.checkpoint_dir",
                       "must be a folder of its own, not the working folder or one above it");
  }
  return {};
}

void warn_of_sweep(Submission& submission) {
  const pb::RunSpec& spec = submission.request.spec();
  const pb::Experiment& experiment = spec.experiment();
  if (spec.trial_count() > 1 && experiment.files().empty() && experiment.tune().parallel() != 1) {
    submission.warnings.emplace_back(
        "trials run at the same time in one working folder; have them write to {output_dir}, or "
        "give each its own copy with `files`");
  }
  for (const std::string& name : unused_names(experiment)) {
    submission.warnings.push_back(fmt::format("neither the command nor `env` uses {{{}}}", name));
  }
}

}  // namespace

Result<> complete_resources(const std::string& key, pb::Resources& resources,
                            std::uint32_t processes) {
  if (resources.gpus().count() > 0 && resources.tpus().count() > 0) {
    return bad_setting(key, "ask for GPUs or TPUs, not both");
  }
  if (resources.gpus().has_topology()) {
    return bad_setting(key + ".gpus",
                       "is for each process; for several machines, set the job's 'nodes'");
  }
  if (resources.tpus().has_topology() && !resources.has_topology()) {
    resources.set_topology(resources.tpus().topology());
  }
  if (resources.has_topology() && chips_in(resources.topology()).value_or(0) == 0) {
    return bad_setting(key + ".topology", "expected a shape such as 4x4 or 2x2x4");
  }
  const std::uint64_t chips = std::uint64_t{resources.tpus().count()} * processes;
  if (chips > 8 || (chips & (chips - 1)) != 0) {
    return bad_setting(
        key + ".tpus",
        "makes {} chips on one node, which must be 1, 2, 4 or 8; for a larger slice, "
        "set 'topology' and the job's 'nodes'",
        chips);
  }
  return {};
}

std::vector<std::string> unused_names(const pb::Experiment& experiment) {
  std::string text;
  for (const pb::Group& group : groups_of(experiment.job())) {
    text += group.SerializeAsString();
  }
  for (const auto& [name, value] : experiment.env()) {
    text += value;
  }
  std::vector<std::string> names;
  for (const pb::Dimension& dimension : experiment.tune().space()) {
    names.push_back(dimension.name());
    for (const pb::Value& parent : dimension.when().values()) {
      text += '{' + parent.name() + '}';
    }
  }
  for (int i = 0;
       !experiment.tune().points().empty() && i < experiment.tune().points(0).values_size(); ++i) {
    names.push_back(experiment.tune().points(0).values(i).name());
  }
  std::erase_if(names, [&](const std::string& name) { return contains(text, '{' + name + '}'); });
  return names;
}

Result<> complete_job(Submission& submission) {
  pb::RunSpec& spec = *submission.request.mutable_spec();
  pb::Experiment& experiment = *spec.mutable_experiment();
  pb::Job& job = *experiment.mutable_job();
  if (experiment.pool().resources().ByteSizeLong() > 0) {
    return bad_setting("pool.resources", "is for a pool's workers; a job has job.resources");
  }
  if (experiment.pool().has_workers() && !spec.traits().own_machines()) {
    submission.warnings.emplace_back(
        "pool.workers has no effect on a job; tune.parallel limits a sweep");
  }
  TRY(complete_groups(job));
  TRY(check_fault_tolerance(job, spec.folder()));
  experiment.mutable_after()->MergeFrom(job.after());
  job.clear_after();
  for (const pb::Group& group : groups_of(job)) {
    for (const std::string& script : scripts_of(group.command(), spec.folder())) {
      add_digest(spec, script,
                 TRY(at("job.command", sha256_of_file(Path(spec.folder()) / script))));
    }
  }
  spec.set_trial_count(1);
  if (experiment.has_tune() && !is_search(spec)) {
    spec.set_trial_count(TRY(count_trials(experiment.tune())));
    warn_of_sweep(submission);
  }
  return {};
}

}  // namespace troupe
