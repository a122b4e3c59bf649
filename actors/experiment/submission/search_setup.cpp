#include "actors/experiment/submission/search_setup.hpp"

#include <algorithm>

#include "actors/base/machine.hpp"
#include "actors/base/text.hpp"
#include "actors/experiment/command.hpp"
#include "actors/experiment/run_record.hpp"
#include "actors/experiment/submission/budget_setup.hpp"
#include "actors/experiment/submission/job_setup.hpp"
#include "actors/experiment/submission/metric_setup.hpp"
#include "actors/experiment/submission/training_setup.hpp"
#include "actors/experiment/sweep.hpp"
#include "actors/job/job_plan.hpp"
#include "actors/node/file_edits.hpp"
#include "actors/process/losses.hpp"
#include "actors/tuner/parallel/hybrid_proposer.hpp"

namespace troupe {
namespace {

void drop(yaml::Node& map, std::initializer_list<std::string_view> keys) {
  std::erase_if(map.children, [&](const yaml::Node& child) { return is_one_of(child.key, keys); });
}

// ---- Around `train`

/// What one trial runs: all but what its job has seen to.
Result<yaml::Node> training_of(yaml::Node root, const pb::Experiment& experiment) {
  drop(root, {"tune", "name", "files", "after", "priority", "preemptible", "setup", "env",
              "metrics", "passed_env"});
  if (yaml::Node* pool = root.find("pool");
      pool != nullptr && pool->kind == yaml::Node::Kind::map) {
    drop(*pool, {"params", "workers", "idle", "patience"});
    if (yaml::Node* resources = pool->find("resources")) {
      drop(*resources, {"labels", "topology", "memory"});
    }
  } else {
    drop(root, {"pool"});
  }
  const pb::Resources& resources = experiment.pool().resources();
  const bool plain = resources.gpus().count() + resources.tpus().count() == 0;
  TRY(yaml::assign(root, plain ? "pool.type=threads" : "pool.type=processes"));
  TRY(yaml::assign(root,
                   fmt::format("pool.workers={}", std::max(1U, experiment.pool().workers()))));
  return root;
}

/// Reads the experiment with each name at its ends, so that a misspelt one is refused now.
Result<> check_key_paths(const yaml::Node& training, const pb::Tune& tune,
                         const Registry& registry) {
  std::vector<pb::Value> values;
  for (const pb::Dimension& dimension : tune.space()) {
    // Its key may exist only where its condition holds.
    if (dimension.has_when()) {
      continue;
    }
    for (const pb::Value& choice : dimension.choices()) {
      values.emplace_back(choice).set_name(dimension.name());
    }
    for (const double end : {dimension.low(), dimension.high()}) {
      if (dimension.choices().empty()) {
        values.emplace_back().set_name(dimension.name());
        values.back().set_json(fmt::format("{}", end));
      }
    }
  }
  for (const pb::Point& point : tune.points()) {
    values.insert(values.end(), point.values().begin(), point.values().end());
  }
  for (const pb::Value& value : values) {
    const std::string key = "tune.space." + value.name();
    auto try_value = [&, root = training]() mutable -> Result<pb::Experiment> {
      TRY(yaml::assign(root, value.name(), TRY(yaml::parse_value(value.json(), ""))));
      return read_experiment(root, registry, false);
    };
    if (const auto usable = try_value(); !usable) {
      return bad_setting(key, "{}", usable.error().message);
    }
    if (!value.name().starts_with("train.") && value.name() != "seed") {
      return bad_setting(key, "around `train`, a name is a key such as train.sigma");
    }
  }
  return {};
}

// ---- Checks

Result<> estimate_with_tool(pb::RunSpec& spec, const pb::HybridParams& params) {
  const auto layouts = list_layouts(params, machines_of(spec.experiment().job()));
  const Workplace workplace = workplace_in(spec.folder());
  Program tool(workplace);
  for (const Layout& layout : layouts.value_or(std::vector<Layout>())) {
    std::vector<std::string> argv{environment_variable("PYTHON_EXEC").value_or("python3"),
                                  params.memory_estimation_tool()};
    const pb::Point point = point_of(layout, params);
    for (int i = 0; i < standard_dimensions; ++i) {
      const pb::Value& value = point.values(i);
      argv.insert(argv.end(),
                  {"--" + value.name(), value.json() == "null" ? "None" : value.text()});
    }
    const pb::HybridParams::Model& model = params.model_cfg();
    std::vector<const google::protobuf::FieldDescriptor*> fields;
    pb::HybridParams::Model::GetReflection()->ListFields(model, &fields);
    for (const auto* field : fields) {
      if (field->name() != "global_batch_size" && field->name() != "seq_length") {
        argv.insert(
            argv.end(),
            {"--" + field->name(),
             std::to_string(pb::HybridParams::Model::GetReflection()->GetUInt32(model, field))});
      }
    }
    const auto printed = tool.run(argv, 1min, "it");
    const auto mebibytes = parse_number(last_line(printed.value_or("")));
    if (!mebibytes) {
      return fail(
          "{}", printed ? "it printed no number\n" + tool.crash_report() : printed.error().text());
    }
    spec.mutable_hints()->add_estimates(*mebibytes);
  }
  return {};
}

Result<> complete_hybrid(pb::RunSpec& spec) {
  pb::Tune& tune = *spec.mutable_experiment()->mutable_tune();
  const pb::Job& job = spec.experiment().job();
  if (tune.has_repeats() || tune.has_budget() || !tune.from().empty()) {
    return bad_setting("tune.searcher", "takes no repeats, budget or from");
  }
  if (!tune.space().empty() || !tune.points().empty() || !tune.constraints().empty() ||
      !tune.enqueue().empty()) {
    return bad_setting("tune.searcher",
                       "has its space in its params; further names go under custom_search_dim");
  }
  if (!job.groups().empty() || can_grow(job) || spec.experiment().has_train()) {
    return bad_setting("tune.searcher", "needs a job with a fixed number of nodes, and no groups");
  }
  // What one trial shows decides whether the next is needed.
  tune.set_parallel(tune.has_parallel() ? tune.parallel() : 1);
  const pb::HybridParams params = hybrid_params_of(tune);
  const std::string key = "tune.searcher.params.memory_estimation_tool";
  if (params.has_memory_estimation_tool() && !params.has_max_mem_usage()) {
    return bad_setting(key, "needs a max_mem_usage to compare with");
  }
  const Result<> estimated =
      params.has_memory_estimation_tool() ? estimate_with_tool(spec, params) : Result<>();
  return estimated ? estimated : bad_setting(key, "{}", estimated.error().message);
}

Result<> check_takes_arguments(const pb::Job& job, const std::string& key) {
  for (const pb::Group& group : groups_of(job)) {
    if (!takes_arguments(group.command())) {
      return bad_setting(key,
                         "arguments go to the end of the command, where a pipe, a comment or "
                         "`&` would take them; end the line with the program that they are for");
    }
  }
  return {};
}

/// What `run_cmd` adds must reach the command, and the files that it edits must be readable.
Result<> check_run_cmd(const pb::RunSpec& spec, const Proposer& proposer, const pb::Point& point) {
  const std::string key = "tune.searcher.params.run_cmd";
  const pb::Job& job = spec.experiment().job();
  pb::Trial trial;
  *trial.mutable_point() = point;
  proposer.complete(trial, false);
  if (!trial.args().empty() && !spec.experiment().has_train()) {
    TRY(check_takes_arguments(job, key));
  }
  const Path folder = spec.folder();
  for (const pb::FileEdit& edit : trial.edits()) {
    const Path file = (folder / edit.file()).lexically_normal();
    if (const auto text = edited_text(trial, folder, file); !text) {
      return bad_setting(key, "{}", text.error().message);
    }
    if (spec.experiment().tune().parallel() > 1 &&
        std::ranges::none_of(job.command().argv(), [&](const std::string& word) {
          return names_file(word, folder, file);
        })) {
      return bad_setting("tune.parallel",
                         "trials would share {}, which is edited in place; name it in a "
                         "command that is a list, and each gets a copy",
                         edit.file());
    }
  }
  return {};
}

// ---- The best

Result<> apply_overrides(yaml::Node& root, const yaml::Node& overrides, const std::string& prefix,
                         pb::RunSpec& spec) {
  for (const yaml::Node& entry : overrides.children) {
    const std::string key = yaml::key_path(prefix, entry.key);
    const std::string top = key.substr(0, key.find('.'));
    const std::vector<std::string> known{"args",     "job",         "train",
                                         "pool",     "env",         "setup",
                                         "priority", "preemptible", "from_checkpoint"};
    const pb::Tune& tune = spec.experiment().tune();
    if (tune.has_budget() && (key == tune.budget().name() || key == "train.generations")) {
      spec.set_best_budget(parse_number(entry.text).value_or(0));
      if (spec.best_budget() > 0) {
        continue;
      }
      return bad_setting("tune.run_best", "{} must be a number above 0", key);
    }
    if (std::ranges::count(known, top) == 0) {
      return bad_setting("tune.run_best", "{} cannot be overridden; {}", quote(key),
                         suggest(top, known));
    }
    if (key == "args") {
      for (const yaml::Node& word : entry.children) {
        spec.add_best_args(word.text);
      }
      if (entry.kind != yaml::Node::Kind::list ||
          std::ranges::count(entry.children, yaml::Node::Kind::scalar, &yaml::Node::kind) !=
              std::ssize(entry.children)) {
        return bad_setting("tune.run_best.args", "expected a list such as [--epochs=100]");
      }
    } else if (key == "from_checkpoint") {
      if (!is_one_of(lower_case(entry.text), {"true", "false"})) {
        return bad_setting("tune.run_best.from_checkpoint", "expected true or false");
      }
      spec.set_best_from_checkpoint(lower_case(entry.text) == "true");
    } else if (entry.kind == yaml::Node::Kind::map && key == top) {
      TRY(apply_overrides(root, entry, key, spec));
    } else {
      TRY(yaml::assign(root, key, entry));
    }
  }
  return {};
}

Result<> add_best(Submission& submission, yaml::Node root, const Registry& registry) {
  pb::RunSpec& spec = *submission.request.mutable_spec();
  const yaml::Node overrides = *root.find("tune")->find("run_best");
  if (overrides.kind != yaml::Node::Kind::map && spec.experiment().tune().run_best() != "true") {
    return bad_setting("tune.run_best",
                       "expected true, false, or overrides such as {{job.nodes: 3}}");
  }
  drop(root, {"tune"});
  if (yaml::Node* job = root.find("job")) {
    drop(*job, {"time_limit"});
  }
  const pb::Tune& tune = spec.experiment().tune();
  if (tune.has_budget()) {
    spec.set_best_budget(tune.budget().max());
    // A winner that has trained in steps owes its result to a schedule, and not to its last values.
    spec.set_best_from_checkpoint(tune.budget().has_step());
  }
  TRY(apply_overrides(root, overrides, "", spec));
  Submission best;
  best.uses_other_nodes = submission.uses_other_nodes;
  pb::RunSpec& scratch = *best.request.mutable_spec();
  scratch.set_folder(spec.folder());
  *scratch.mutable_traits() = spec.traits();
  scratch.set_function_file(spec.function_file());
  *scratch.mutable_experiment() = TRY(read_experiment(root, registry, !is_embedded(spec)));
  if (scratch.experiment().has_train()) {
    TRY(wrap_training(best, root, registry));
  }
  TRY(complete_job(best));
  if (!spec.best_args().empty()) {
    TRY(check_takes_arguments(scratch.experiment().job(), "tune.run_best.args"));
  }
  pb::Experiment& experiment = *spec.mutable_best() = scratch.experiment();
  // It records what the search has optimised.
  auto metrics = tune.metric();
  metrics.MergeFrom(experiment.metrics());
  *experiment.mutable_metrics() = std::move(metrics);
  return {};
}

}  // namespace

Result<> wrap_training(Submission& submission, const yaml::Node& root, const Registry& registry) {
  pb::RunSpec& spec = *submission.request.mutable_spec();
  pb::Experiment& experiment = *spec.mutable_experiment();
  const yaml::Node training = TRY(training_of(root, experiment));
  Submission checked = submission;
  TRY(complete_training(checked, registry, std::nullopt));
  *spec.mutable_files() = checked.request.spec().files();
  submission.warnings = checked.warnings;

  pb::Job& job = *experiment.mutable_job();
  for (const char* word : {"{troupe}", "trial", "--dir={output_dir}"}) {
    job.mutable_command()->add_argv(word);
  }
  (*experiment.mutable_env())[trial_variable] = TRY(yaml::as_yaml(training));
  job.set_procs_per_node(std::max(1U, experiment.pool().workers()));
  // One process, with what all of its workers need.
  *job.mutable_resources() = experiment.pool().resources();
  *job.mutable_resources() = request_for_job(spec).demands(0).resources();
  job.clear_procs_per_node();
  experiment.mutable_pool()->clear_workers();
  experiment.mutable_pool()->clear_resources();
  if (!experiment.has_tune()) {
    return {};
  }
  pb::Tune& tune = *experiment.mutable_tune();
  if (tune.metric().empty()) {
    tune.add_metric()->set_name("reward");
  }
  imply_goals(spec, pb::Metric::MAXIMIZE);
  for (pb::Metric& metric : *tune.mutable_metric()) {
    metric.set_step("generations");
  }
  return check_key_paths(training, tune, registry);
}

Result<> complete_search(Submission& submission, const yaml::Node& root, const Registry& registry) {
  pb::RunSpec& spec = *submission.request.mutable_spec();
  const pb::Tune& tune = spec.experiment().tune();
  imply_goals(spec, pb::Metric::MINIMIZE);
  TRY(check_metrics(spec));
  if (traits_of(spec).tunes_layouts()) {
    TRY(complete_hybrid(spec));
  }
  const std::uint64_t copies = TRY(complete_budget(spec, registry));
  const auto proposer = TRY(make_proposer(spec, registry));
  const auto candidates = proposer->candidates();
  if (const auto unused = spec.experiment().has_train() || spec.own_loop()
                              ? std::vector<std::string>()
                              : unused_names(spec.experiment());
      !unused.empty()) {
    return bad_setting(tune.space().empty() ? "tune.points" : "tune.space." + unused.front(),
                       "nothing uses it; write {{{}}} in the command or in `env`", unused.front());
  }
  if (candidates) {
    TRY(check_run_cmd(spec, *proposer, candidates->front()));
  }
  const std::uint64_t size = candidates ? candidates->size() : max_searched + 1;
  const std::uint64_t trials =
      ((tune.has_trials() ? std::min(size, tune.trials()) : size) + copies) * tune.repeats();
  if (trials > max_searched && (tune.has_trials() || !tune.has_time()) && !spec.own_loop()) {
    return tune.has_trials()
               ? bad_setting(
                     "tune.trials", "a search may have {}{}", max_searched,
                     copies > 0 || tune.has_repeats() ? ", counting repeats and copies" : "")
               : bad_setting("tune.trials", "missing; a space this large needs 'trials' or 'time'");
  }
  spec.set_trial_count(spec.own_loop() ? max_searched : std::min(trials, max_searched));
  if (tune.repeats() > 1 && !spec.experiment().has_train() && !spec.own_loop() &&
      !uses_placeholder(spec.experiment(), "repeat")) {
    submission.warnings.emplace_back(
        "neither the command nor `env` uses {repeat}, so the repeats differ only if the command "
        "seeds itself by chance");
  }

  return runs_best(tune) ? add_best(submission, root, registry) : Result<>();
}

}  // namespace troupe
