#include "actors/experiment/submission/submission.hpp"

#include <google/protobuf/stubs/strutil.h>

#include <algorithm>

#include "actors/base/hash.hpp"
#include "actors/base/machine.hpp"
#include "actors/base/text.hpp"
#include "actors/experiment/schema_reader.hpp"
#include "actors/experiment/settings.hpp"
#include "actors/experiment/submission/inputs.hpp"
#include "actors/experiment/submission/job_setup.hpp"
#include "actors/experiment/submission/search_setup.hpp"
#include "actors/experiment/submission/training_setup.hpp"
#include "actors/experiment/submission/wandb_sweep.hpp"
#include "actors/experiment/sweep.hpp"
#include "actors/process/plugins.hpp"
#include "actors/process/program.hpp"
#include "actors/scheduler/autoscaler/node_group.hpp"
#include "actors/tuner/proposer.hpp"
#include "troupe/pool_manager.hpp"

namespace troupe {
namespace {

constexpr std::size_t max_name_characters = 100;
/// A file's name may have 255 bytes, and a run's folder adds such as "-evaluation@12" to the name.
constexpr std::size_t max_name_bytes = 230;

/// The longest start of `name` that is within both limits, and ends with a whole character.
std::string_view shortened_name(std::string_view name) {
  std::size_t size = 0;
  for (std::size_t characters = 0; size < name.size() && characters < max_name_characters;
       ++characters) {
    const std::size_t next =
        size + std::max(1, google::protobuf::UTF8FirstLetterNumBytes(
                               &name[size], static_cast<int>(name.size() - size)));
    if (next > max_name_bytes) {
      break;
    }
    size = next;
  }
  return name.substr(0, size);
}

/// A name becomes a folder, and part of USER/NAME@VERSION.
bool fits_in_name(unsigned char c) { return c >= ' ' && c != '/' && c != '@' && c != 0x7f; }

/// Protobuf strings must be UTF-8, which a file's name need not be.
std::string name_from(const Path& file) {
  std::string name(shortened_name(file.stem().string()));
  const bool utf8 = google::protobuf::internal::IsStructurallyValidUTF8(name);
  std::ranges::replace_if(
      name, [&](unsigned char c) { return !fits_in_name(c) || (c > 0x7f && !utf8); }, '_');
  return name.starts_with('.') ? '_' + name.substr(1) : name;
}

Result<> check_settings(const pb::Experiment& experiment) {
  const std::array sections{experiment.has_train(), experiment.has_job(), experiment.has_actor()};
  if (const auto count = std::ranges::count(sections, true); count != 1) {
    return count > 1 ? bad_setting(experiment.has_actor() ? "actor" : "job",
                                   "an experiment has only one of `train`, `job` and `actor`")
                     : bad_setting("train", "missing; add this key, or `job` or `actor`");
  }
  if (experiment.has_tune() && experiment.has_actor()) {
    return bad_setting("tune", "wraps `job` or `train`, and not `actor`");
  }
  const std::string& name = experiment.name();
  if (name.empty() || shortened_name(name) != name || name.starts_with('.') ||
      !std::ranges::all_of(name, fits_in_name)) {
    return bad_setting(
        "name",
        "use 1 to {} characters, of at most {} bytes in all, with no '/' or '@' and no dot first",
        max_name_characters, max_name_bytes);
  }
  for (const auto& [variable, value] : experiment.env()) {
    if (variable.empty() ||
        variable.find_first_of(std::string_view("=\0", 2)) != std::string::npos) {
      return bad_setting("env." + variable, "is not the name of a variable; write NAME: value");
    }
  }
  return {};
}

/// The run comes after those whose output it reads.
Result<> complete_inputs(Submission& submission) {
  pb::Experiment& experiment = *submission.request.mutable_spec()->mutable_experiment();
  for (const auto& [name, run] :
       std::map<std::string, std::string>(experiment.inputs().begin(), experiment.inputs().end())) {
    const std::string key = "inputs." + name;
    TRY(check_name(key, name));
    if (!experiment.has_job() || experiment.has_train()) {
      return bad_setting(
          "inputs", "are for a `job`; use `after`, and name the files in the other run's folder");
    }
    if (is_searched(experiment.tune(), name) || name == experiment.tune().budget().name()) {
      return bad_setting(key, "`tune` has that name too");
    }
    if (run == experiment.name()) {
      return bad_setting(key, "the inputs form a cycle: {0} needs {0}", run);
    }
    if (std::ranges::count(experiment.after(), run) == 0) {
      experiment.add_after(run);
    }
  }
  return {};
}

Result<> pass_variables(Submission& submission) {
  for (const std::string& name : submission.request.spec().experiment().passed_env()) {
    const std::optional<std::string> value = variable_in(current_environment(), name);
    if (!value) {
      return bad_setting("env." + name,
                         "has no value, so it is to be passed on, but it is not set here");
    }
    submission.request.add_passed_env(name + '=' + *value);
  }
  return {};
}

/// Moves the names that `env` gives no value to `passed_env`. `env` may also be a list of such
/// names.
void separate_passed_names(yaml::Node& root) {
  using Kind = yaml::Node::Kind;
  yaml::Node* env = root.find("env");
  if (env == nullptr || env->children.empty()) {
    return;
  }
  yaml::Node passed{.kind = Kind::list, .where = env->where, .key = "passed_env"};
  for (yaml::Node& entry : std::exchange(env->children, {})) {
    if (const std::size_t equals = entry.text.find('=');
        env->kind == Kind::list && entry.kind == Kind::scalar) {
      entry.key = entry.text.substr(0, equals);
      entry.text.erase(0, equals + 1);
      entry.kind = equals == std::string::npos ? Kind::null : Kind::scalar;
    }
    if (entry.kind == Kind::null) {
      passed.children.push_back({.kind = Kind::scalar, .where = entry.where, .text = entry.key});
    } else {
      env->children.push_back(std::move(entry));
    }
  }
  env->kind = Kind::map;
  root.children.push_back(std::move(passed));
}

/// Empty outside a repository. That is checked first, since git takes milliseconds to start.
std::string git_commit_of(const Path& folder) {
  Path root = folder;
  while (!path_exists(root / ".git") && root.has_relative_path()) {
    root = root.parent_path();
  }
  if (!path_exists(root / ".git")) {
    return "";
  }
  const Workplace workplace = workplace_in(folder);
  const auto described =
      Program(workplace).run({"git", "--no-optional-locks", "describe", "--always", "--dirty",
                              "--abbrev=40", "--exclude=*"},
                             5s);
  return std::string(last_line(described.value_or("")));
}

Result<> add_files(Submission& submission, const Registry& registry,
                   const SubmissionOptions& options) {
  pb::RunSpec& spec = *submission.request.mutable_spec();
  std::optional<Snapshot> snapshot;
  if (const auto& patterns = spec.experiment().files(); !patterns.empty()) {
    snapshot = TRY(at("files", Snapshot::take(spec.folder(), {patterns.begin(), patterns.end()},
                                              options.state_folder)));
    *spec.mutable_tree() = snapshot->tree();
    spec.set_copy_size(snapshot->disk_size());
  }
  if (options.notes_inputs) {
    *spec.mutable_inputs() =
        find_inputs(spec, snapshot ? &*snapshot : nullptr, options.state_folder, registry);
  }
  submission.snapshot = std::move(snapshot);
  return {};
}

void warn_of_device_variables(Submission& submission) {
  for (const char* name : {"CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "TPU_VISIBLE_CHIPS"}) {
    if (submission.request.spec().experiment().env().contains(name)) {
      submission.warnings.push_back(
          fmt::format("env.{} has no effect; ask for devices under `resources`", name));
    }
  }
}

/// A flat slice of eight chips, such as v5e:2x4, is one host, unless the experiment asks for two.
bool is_one_host(const pb::Experiment& experiment, const pb::Devices& tpus) {
  const std::uint32_t hosts =
      experiment.has_job() ? experiment.job().nodes().min() : experiment.pool().workers();
  return tpus.count() == 8 && std::ranges::count(tpus.topology(), 'x') == 1 && hosts != 2;
}

/// Turns a slice such as v5e:4x4 into a machine for each of its hosts.
void spread_slice(pb::Experiment& experiment, unsigned chips_per_host) {
  pb::Resources& resources = experiment.has_job() ? *experiment.mutable_job()->mutable_resources()
                                                  : *experiment.mutable_pool()->mutable_resources();
  const std::uint32_t hosts = resources.tpus().count() / chips_per_host;
  resources.set_topology(resources.tpus().topology());
  resources.mutable_tpus()->set_count(chips_per_host);
  resources.mutable_tpus()->clear_topology();
  if (!experiment.has_job()) {
    experiment.mutable_pool()->set_workers(hosts);
  } else if (!experiment.job().has_nodes()) {
    experiment.mutable_job()->mutable_nodes()->set_min(hosts);
  }
}

Result<> note_pool_traits(pb::RunSpec& spec, const PoolManager& manager) {
  const pb::Experiment& experiment = spec.experiment();
  const PoolTraits pool = manager.pool_traits();
  pb::PartTraits& traits = *spec.mutable_traits();
  traits.set_remote_machines(pool.remote);
  traits.set_shared_nodes(pool.nodes == PoolTraits::Nodes::shared);
  // A plain training places a node for each worker. All else needs nodes to follow its queue.
  const bool follows_queue = pool.nodes == PoolTraits::Nodes::machines || experiment.has_job() ||
                             experiment.has_tune() || experiment.pool().has_machines() ||
                             spec.workers_on_demand();
  traits.set_own_machines(manager.uses_other_nodes() && !traits.shared_nodes() && follows_queue);
  return experiment.pool().has_machines() && !traits.own_machines()
             ? bad_setting("pool.workers",
                           "a range is for a pool that starts machines, such as slurm")
             : Result<>();
}

/// Builds each part once, to learn what it needs and to hear its complaints now.
Result<> complete(Submission& submission, const yaml::Node& root, const Registry& registry,
                  const SubmissionOptions& options) {
  pb::RunSpec& spec = *submission.request.mutable_spec();
  pb::Experiment& experiment = *spec.mutable_experiment();
  TRY(check_settings(experiment));
  const auto manager = TRY(at("pool", registry.make<PoolManager>(experiment.pool())));
  submission.uses_other_nodes = manager->uses_other_nodes();
  const yaml::Node* train = root.find("train");
  submission.names_optimizer = train != nullptr && train->find("optimizer") != nullptr;
  TRY(note_pool_traits(spec, *manager));
  TRY(at("tune.searcher", note_searcher_traits(spec, registry)));
  spec.set_local(!submission.uses_other_nodes);
  if (options.scoring && !experiment.has_train()) {
    return bad_setting("train", "missing; its objective is what scores a policy");
  }
  const unsigned chips = manager->pool_traits().tpus_per_machine;
  if (const pb::Devices& tpus =
          (experiment.has_job() ? experiment.job().resources() : experiment.pool().resources())
              .tpus();
      chips > 0 && tpus.has_topology() && tpus.count() > chips && !is_one_host(experiment, tpus)) {
    spread_slice(experiment, chips);
  }
  if (experiment.has_train() && experiment.has_tune()) {
    TRY(wrap_training(submission, root, registry));
  }
  if (experiment.has_job()) {
    TRY(complete_job(submission));
  } else {
    TRY(complete_resources("pool.resources", *experiment.mutable_pool()->mutable_resources(), 1));
  }
  TRY(complete_inputs(submission));
  TRY(pass_variables(submission));
  if (!experiment.has_job() && !experiment.metrics().empty()) {
    return bad_setting("metrics", "are read from a `job`; a training or an actor reports its own");
  }
  if (is_search(spec)) {
    TRY(complete_search(submission, root, registry));
  } else if (experiment.has_train()) {
    TRY(complete_training(submission, registry, options.scoring));
  }
  if (submission.uses_other_nodes) {
    TRY(at("pool", manager->prepare_machines(order_for(spec, {}, {}))));
  }
  if (spec.traits().own_machines()) {
    TRY(NodeGroupSize::of(spec, manager->machine_hosts().size()));
  }
  TRY(add_files(submission, registry, options));
  warn_of_device_variables(submission);
  spec.set_git_commit(git_commit_of(spec.folder()));
  if (!submission.uses_other_nodes) {
    for (std::string& variable : current_environment()) {
      submission.request.add_environment(std::move(variable));
    }
  }
  return {};
}

/// The place of the value at a key path, or of the nearest one above it that the file has.
const std::string& locate(const yaml::Node& node, std::string_view path) {
  const std::size_t dot = path.find('.');
  const yaml::Node* child = node.find(path.substr(0, dot));
  if (child == nullptr) {
    return node.where;
  }
  return dot == std::string_view::npos ? child->where : locate(*child, path.substr(dot + 1));
}

/// Loads the plugins. This comes before the rest of the file is read, which may name their parts.
Result<> add_plugins(const yaml::Node& listed, Submission& submission, Registry& registry) {
  pb::Experiment only_plugins;
  TRY(read_message({.kind = yaml::Node::Kind::map, .where = listed.where, .children = {listed}},
                   only_plugins, registry, {}));
  auto plugins =
      load_plugins(submission.request.spec().folder(),
                   {only_plugins.plugins().begin(), only_plugins.plugins().end()}, registry);
  if (!plugins) {
    return bad_input("{}: plugins: {}", listed.where, plugins.error().message);
  }
  for (pb::Plugin& plugin : *plugins) {
    attach_plugin(std::move(plugin), submission);
  }
  return {};
}

Result<Submission> read(const SubmissionOptions& options, Registry& registry) {
  yaml::Node root = options.content
                        ? *options.content
                        : TRY(yaml::parse(TRY(read_file(options.file, yaml::max_file_size)),
                                          options.file.string()));
  Submission submission;
  pb::RunSpec& spec = *submission.request.mutable_spec();
  // W&B's agent looks for the program where it is run, which is often not beside the sweep's file.
  const yaml::Node* program = is_wandb_sweep(root) ? root.find("program") : nullptr;
  const bool works_here = program != nullptr && path_exists(program->text);
  if (is_wandb_sweep(root)) {
    root = TRY(experiment_of_sweep(root, submission.warnings));
  }
  for (const std::string& assignment : options.private_overrides) {
    TRY(yaml::assign(root, assignment));
    spec.mutable_overrides()->add_from_file(assignment);
  }
  for (const std::string& assignment : options.overrides) {
    TRY(yaml::assign(root, assignment));
    spec.mutable_overrides()->add_typed(assignment);
  }
  // A pipe, such as /dev/stdin, has no folder of its own.
  spec.set_folder(
      !options.content && !is_pipe(options.file) && !works_here
          ? std::filesystem::canonical(std::filesystem::absolute(options.file).parent_path())
          : std::filesystem::current_path());
  if (const yaml::Node* plugins = root.find("plugins")) {
    TRY(add_plugins(*plugins, submission, registry));
  }
  std::erase_if(root.children, [&](const yaml::Node& child) {
    return child.key == "tune" && (child.kind == yaml::Node::Kind::null || options.scoring);
  });
  pb::Experiment& experiment = *spec.mutable_experiment() =
      TRY(read_experiment(root, registry, options.standing));
  spec.set_file(options.file);
  spec.set_workers_on_demand(options.workers_on_demand);
  spec.set_own_loop(options.own_loop);
  if (const std::string& function = options.pickled_function; !function.empty()) {
    spec.set_function_hash(function.substr(0, function.find('\n')));
    spec.set_function_file(to_hex(sha256({function})));
    submission.attachments[spec.function_file()] = function;
  }
  if (options.own_loop || !options.pickled_function.empty()) {
    // No file decides its results, which is not the same as not knowing which do.
    spec.mutable_inputs();
  }
  if (!experiment.has_name()) {
    experiment.set_name(name_from(options.file));
  }
  spec.set_user(options.standing ? user_name() : "");
  if (const Result<> checked = complete(submission, root, registry, options); !checked) {
    const Error& error = checked.error();
    return error.key.empty()
               ? Failure(error)
               : bad_input("{}: {}: {}", locate(root, error.key), error.key, error.message);
  }
  if (options.scoring) {
    // A run of its own, so that it can go on beside the training.
    experiment.set_name(experiment.name() + "-evaluation");
    submission.request.set_on_change(pb::Submit::FRESH);
  }
  submission.request.set_resolved(settings_as_json(list_settings(experiment, registry)));
  return submission;
}

}  // namespace

Result<std::pair<std::string, std::vector<std::string>>> read_dependencies(
    const Path& file, std::span<const std::string> overrides) {
  yaml::Node root = TRY(yaml::parse(TRY(read_file(file, yaml::max_file_size)), file.string()));
  for (const std::string& assignment : overrides) {
    TRY(yaml::assign(root, assignment));
  }
  std::vector<std::string> needed;
  const yaml::Node* job = root.find("job");
  for (const yaml::Node* listed :
       std::initializer_list<const yaml::Node*>{root.find("inputs"), root.find("after"),
                                                job != nullptr ? job->find("after") : nullptr}) {
    if (listed != nullptr) {
      needed.push_back(listed->text);
      std::ranges::transform(listed->children, std::back_inserter(needed), &yaml::Node::text);
    }
  }
  return std::pair(root.find("name") != nullptr ? root.find("name")->text : name_from(file),
                   needed);
}

void attach_plugin(pb::Plugin plugin, Submission& submission) {
  pb::RunSpec& spec = *submission.request.mutable_spec();
  add_digest(spec, plugin.name(), sha256({plugin.library()}));
  *spec.add_plugins() = *spec.files().rbegin();
  submission.attachments[spec.files().rbegin()->sha256()] = std::move(*plugin.mutable_library());
}

bool is_pipe(const Path& file) {
  std::error_code missing;
  return file == "/dev/stdin" || std::filesystem::is_other(file, missing);
}

Result<pb::Experiment> read_experiment(yaml::Node root, const Registry& registry, bool standing) {
  if (yaml::Node* pool = root.find("pool"); pool != nullptr && pool->find("workers") != nullptr &&
                                            pool->find("workers")->kind == yaml::Node::Kind::map) {
    pool->find("workers")->key = "machines";
  }
  separate_passed_names(root);
  pb::Experiment experiment;
  // Create the section, so that its defaults are listed among the settings.
  experiment.mutable_pool()->mutable_resources();
  TRY(read_message(root, experiment, registry,
                   {{"optimizer", "adam"},
                    {"strategy", "gradient"},
                    {"pool", standing ? "cluster" : "processes"}}));
  return experiment;
}

Result<std::vector<pb::Plugin>> load_plugins(const Path& folder,
                                             const std::vector<std::string>& names,
                                             Registry& registry) {
  std::vector<pb::Plugin> plugins;
  plugins.reserve(names.size());
  for (const std::string& name : names) {
    if (std::ranges::count(names, name) > 1) {
      return fail("{} is listed twice", name);
    }
    plugins.push_back(TRY(read_plugin(folder, name)));
  }
  TRY(probe_plugins(plugins));
  for (const pb::Plugin& plugin : plugins) {
    TRY(load_plugin(plugin, registry));
  }
  return plugins;
}

Result<Submission> read_submission(const SubmissionOptions& options, Registry& registry) {
  Result<Submission> submission = without_throwing([&] { return read(options, registry); });
  if (!submission) {
    submission.error().fault = Fault::bad_input;
  }
  return submission;
}

}  // namespace troupe
