#include "actors/experiment/submission/job_setup.hpp"

#include <algorithm>

#include <set>
#include "actors/base/hash.hpp"
#include "actors/base/machine.hpp"
#include "actors/base/text.hpp"
#include "actors/experiment/command.hpp"
#include "actors/experiment/resources.hpp"
#include "actors/experiment/run_record.hpp"
#include "actors/experiment/submission/metric_setup.hpp"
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

/// Gives the job the command that calls its function.
Result<> complete_function(pb::RunSpec& spec) {
  pb::Job& job = *spec.mutable_experiment()->mutable_job();
  if (!job.has_function()) {
    return job.has_interpreter() || job.has_reuse_process()
               ? bad_setting(job.has_interpreter() ? "job.interpreter" : "job.reuse_process",
                             "is for a job with a 'function'")
               : Result<>();
  }
  if (job.has_command() || !job.groups().empty() || job.warm_spares()) {
    return bad_setting("job.function", "takes the place of 'command', 'groups' and 'warm_spares'");
  }
  if (job.reuse_process() && is_scarce(job.resources())) {
    return bad_setting(
        "job.reuse_process",
        "an idle process would hold on to devices or memory that the next job is given");
  }
  const bool pickled = !spec.function_file().empty();
  const std::size_t colon = job.function().rfind(':');
  const std::string source = pickled ? "-" : job.function().substr(0, colon);
  if (!pickled && (colon == std::string::npos || source.empty() || job.function().ends_with(':'))) {
    return bad_setting("job.function",
                       "expected FILE.py:NAME or MODULE:NAME, such as fit.py:train");
  }
  if (source.ends_with(".py") && !path_exists(Path(spec.folder()) / source)) {
    return bad_setting("job.function", "there is no file {}",
                       (Path(spec.folder()) / source).string());
  }
  const std::string python = job.has_interpreter()
                                 ? job.interpreter()
                                 : environment_variable("PYTHON_EXEC").value_or("python3");
  for (const std::string& word : {python, std::string("-m"), std::string("troupe._function"),
                                  source, job.function().substr(colon + 1)}) {
    job.mutable_command()->add_argv(word);
  }
  return {};
}

Result<> complete_groups(pb::Job& job) {
  if (job.has_command() == !job.groups().empty()) {
    return job.has_command()
               ? bad_setting("job.groups", "a job has 'command' or 'groups', not both")
               : bad_setting("job.command", "missing; add this key, or 'function'");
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
  if (resources.tpus().has_share()) {
    return bad_setting(key + ".tpus", "a TPU chip cannot be shared; ask for a whole number");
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

bool uses_placeholder(const pb::Experiment& experiment, const std::string& name) {
  std::string text;
  for (const pb::Group& group : groups_of(experiment.job())) {
    text += group.SerializeAsString();
  }
  for (const auto& [variable, value] : experiment.env()) {
    text += value;
  }
  return experiment.job().has_function() || contains(text, '{' + name + '}') ||
         contains(text, "{--" + name + '}') ||
         (contains(text, fmt::format("{{{}}}", all_values_name)) &&
          is_searched(experiment.tune(), name));
}

bool is_searched(const pb::Tune& tune, const std::string& name) {
  return std::ranges::count(tune.space(), name, &pb::Dimension::name) > 0 ||
         (!tune.points().empty() &&
          std::ranges::count(tune.points(0).values(), name, &pb::Value::name) > 0);
}

std::vector<std::string> unused_names(const pb::Experiment& experiment) {
  const pb::Tune& tune = experiment.tune();
  std::vector<std::string> names;
  std::set<std::string> conditions;
  for (const pb::Dimension& dimension : tune.space()) {
    names.push_back(dimension.name());
    for (const pb::Value& parent : dimension.when().values()) {
      conditions.insert(parent.name());
    }
  }
  for (int i = 0; !tune.points().empty() && i < tune.points(0).values_size(); ++i) {
    names.push_back(tune.points(0).values(i).name());
  }
  std::erase_if(names, [&](const std::string& name) {
    return conditions.contains(name) || uses_placeholder(experiment, name);
  });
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
  TRY(complete_function(spec));
  TRY(spec.own_loop() ? Result<>() : complete_groups(job));
  TRY(check_fault_tolerance(job, spec.folder()));
  experiment.mutable_after()->MergeFrom(job.after());
  job.clear_after();
  for (const pb::Group& group : groups_of(job)) {
    for (const std::string& script : scripts_of(group.command(), spec.folder())) {
      add_digest(spec, script,
                 TRY(at("job.command", sha256_of_file(Path(spec.folder()) / script))));
    }
  }
  TRY(complete_recorded_metrics(spec));
  spec.set_trial_count(1);
  if (experiment.has_tune() && !is_search(spec)) {
    spec.set_trial_count(TRY(count_trials(experiment.tune())));
    warn_of_sweep(submission);
  }
  return {};
}

}  // namespace troupe
