#include "actors/node/rank_command.hpp"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include <algorithm>
#include <span>

#include "actors/base/hash.hpp"
#include "actors/base/machine.hpp"
#include "actors/base/text.hpp"
#include "actors/experiment/resources.hpp"
#include "actors/experiment/sweep.hpp"
#include "actors/node/devices.hpp"
#include "actors/process/workplace.hpp"

namespace troupe {
namespace {

/// As Python's string.Template does it, which torchrun uses.
std::string expand_local_rank(std::string_view word, std::uint32_t local_rank) {
  const auto in_name = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  constexpr std::string_view bare = "$local_rank";
  constexpr std::string_view braced = "${local_rank}";
  std::string expanded;
  while (!word.empty()) {
    const bool is_bare =
        word.starts_with(bare) && (word.size() == bare.size() || !in_name(word[bare.size()]));
    if (is_bare || word.starts_with(braced)) {
      expanded += std::to_string(local_rank);
      word.remove_prefix(is_bare ? bare.size() : braced.size());
    } else {
      expanded += word.front();
      word.remove_prefix(word.starts_with("$$") ? 2 : 1);
    }
  }
  return expanded;
}

std::vector<std::string> argv_for(const RankInWorld& rank, const Stage& stage,
                                  const NodeDirectory& directory) {
  const pb::StartAssignment& assignment = rank.assignment;
  std::vector<std::string> argv = words_of(assignment, rank.process, stage, directory);
  stage.edits.redirect(argv);
  // A pickled function names its script's own interpreter, which other machines may lack.
  if (!assignment.function_file().empty() && argv[0].starts_with('/') && !path_exists(argv[0])) {
    argv[0] = "python3";
  }
  if (assignment.id().check()) {
    const pb::NodeCheck& check = assignment.job().node_check();
    return check.has_command() ? argv_of(check.command(), stage.values)
                               : std::vector<std::string>{python_target(argv) ? argv[0] : "python3",
                                                          "-m", "troupe._check"};
  }
  for (std::size_t i = 1; assignment.has_launch() && i < argv.size(); ++i) {
    argv[i] = expand_local_rank(argv[i], rank.process.local_rank());
  }
  return argv;
}

/// What stays the same from one attempt to the next, and so may be read at import.
Environment lasting_environment(const RankInWorld& rank, const Stage& stage,
                                const NodeDirectory& directory) {
  const pb::StartAssignment& assignment = rank.assignment;
  const pb::ProcessPlan& process = rank.process;
  Environment environment =
      assignment.environment().empty() || directory.launch
          ? directory.environment
          : Environment(assignment.environment().begin(), assignment.environment().end());
  if (!directory.launch) {
    set_variable(environment, "OMP_NUM_THREADS",
                 std::to_string(std::max(1, static_cast<int>(process.cpus()))));
  } else if (process.local_size() > 1) {
    set_default_variable(environment, "OMP_NUM_THREADS", "1");
  }
  // Or what Python prints would reach the log in blocks, and not at all if it is killed.
  set_variable(environment, "PYTHONUNBUFFERED", "1");
  if (is_ranked(assignment, *stage.framework)) {
    set_default_variable(environment, "TORCH_NCCL_ASYNC_ERROR_HANDLING", "1");
  }
  if (assignment.job().has_hang_timeout()) {
    set_variable(environment, "PYTHONFAULTHANDLER", "1");
  }
  add_passed_variables(environment, assignment);
  // A Protobuf map has no order, and a spare's key needs one.
  for (const auto& [name, value] :
       std::map<std::string, std::string>(process.env().begin(), process.env().end())) {
    if (const auto filled = fill_in_variable(name, value, stage.values, stage.lists)) {
      set_variable(environment, name, *filled);
    }
  }
  const std::string path = variable_in(environment, "PYTHONPATH").value_or("");
  const bool hooked = (is_ranked(assignment, *stage.framework) && stage.framework->has_store()) ||
                      process.env().contains(wandb_variable);
  const std::string hook = hooked ? (directory.python() / "troupe/_startup:").string() : "";
  set_variable(environment, "PYTHONPATH",
               hook + path + (path.empty() ? "" : ":") + directory.python().string());

  if (!directory.launch) {
    confine(environment, assignment.allocations(static_cast<int>(process.allocation())));
  } else if (!directory.launch->devices.empty()) {
    show_gpus(environment, directory.launch->devices);
  }
  if (assignment.launch().virtual_local_rank()) {
    const auto visible = visible_gpus(environment);
    std::vector<std::string> ids = split(visible.value_or(""), ',');
    ids.resize(process.local_size());
    show_gpus(environment, visible ? std::string(trim(ids[process.local_rank()]))
                                   : std::to_string(process.local_rank()));
  }
  return environment;
}

Variables rank_variables(const RankInWorld& rank, const Framework& framework) {
  const pb::ProcessPlan& process = rank.process;
  const bool virtual_rank = rank.assignment.launch().virtual_local_rank();
  using std::to_string;
  Variables variables = framework.variables(rank);
  variables.insert(variables.end(),
                   {{"RANK", to_string(process.rank())},
                    {"WORLD_SIZE", to_string(rank.assignment.world_size())},
                    {"LOCAL_RANK", to_string(virtual_rank ? 0 : process.local_rank())},
                    {"LOCAL_WORLD_SIZE", to_string(process.local_size())}});
  std::erase_if(variables, [&](const auto& entry) { return process.env().contains(entry.first); });
  return variables;
}

Variables attempt_variables(const RankInWorld& rank, const Stage& stage,
                            const std::string& channel) {
  const pb::ProcessPlan& process = rank.process;
  Variables variables = is_ranked(rank.assignment, *stage.framework)
                            ? rank_variables(rank, *stage.framework)
                            : Variables();
  variables.insert(variables.end(), process.facts().begin(), process.facts().end());
  using std::to_string;
  variables.insert(variables.end(), {{"PWD", stage.folder},
                                     {"TROUPE_GROUP", process.role()},
                                     {"TROUPE_GROUP_RANK", to_string(process.role_rank())},
                                     {"TROUPE_RESTARTS", to_string(rank.assignment.restarts())},
                                     {"TROUPE_OUTPUT_DIR", stage.values.at("output_dir")},
                                     {"TROUPE_CHANNEL", channel},
                                     {"TROUPE_CHECKPOINT", stage.checkpoint},
                                     {"TROUPE_CHECKPOINT_DIR", stage.checkpoint_dir}});
  return variables;
}

/// What apps/python/troupe/_function.py calls the function with, and what it calls the results.
std::string describe_call(const pb::StartAssignment& assignment, const Stage& stage) {
  nlohmann::json call{{"values", nlohmann::json::object()}, {"metrics", nlohmann::json::array()}};
  for (const pb::Point* point : {&assignment.trial().point(), &assignment.trial().derived()}) {
    for (const pb::Value& value : point->values()) {
      call["values"][value.name()] = nlohmann::json::parse(value.json());
    }
  }
  for (const pb::Value& value : assignment.absent()) {
    call["absent"].push_back(value.name());
  }
  call["folders"]["output_dir"] = to_hex(stage.values.at("output_dir"));
  for (const auto& [name, folder] : assignment.inputs()) {
    call["folders"][name] = to_hex(stage.values.at(name));
  }
  for (const pb::Metric& metric : assignment.metrics()) {
    call["metrics"].push_back(metric.name());
  }
  return call.dump();
}

/// `target` is the place of the script in the command.
pb::Spare spare_for(const RankInWorld& rank, const Stage& stage, const NodeDirectory& directory,
                    RankCommand& command, std::ptrdiff_t target, const Variables& variables) {
  const auto script = command.argv.begin() + target;
  std::vector<std::string> modules = stage.framework->modules();
  const auto& more = rank.assignment.job().preload();
  modules.insert(modules.end(), more.begin(), more.end());
  std::vector<std::string> argv(command.argv.begin(), script);
  // A function's command is a warm interpreter already.
  const bool calls_function = rank.assignment.job().has_function();
  if (!calls_function) {
    argv.push_back(directory.python() / "troupe/_spare.py");
    argv.push_back(fmt::format("{}", fmt::join(modules, ",")));
  }

  constexpr std::string_view nul("\0", 1);
  pb::Spare spare;
  spare.set_key(fingerprint(fmt::format(
      "{} {} {} {} {} {}", rank.assignment.id().run(), rank.assignment.setup(),
      stage.shared_checkpoint_dir.empty() ? "" : stage.checkpoint_dir.string(),
      rank.assignment.submitted(), fmt::join(argv, nul), fmt::join(command.environment, nul))));
  argv.insert(argv.end(), script, command.argv.end());
  for (std::string& word : after_setup(rank.assignment.setup(), argv, command.environment)) {
    spare.add_argv(std::move(word));
  }
  nlohmann::json request{{"folder", to_hex(stage.folder.string())}};
  for (const std::string& word : std::span(script, command.argv.end())) {
    request["arguments"].push_back(to_hex(word));
  }
  for (const auto& [name, value] : variables) {
    request["variables"][name] = to_hex(value);
  }
  if (calls_function) {
    request["call"] = describe_call(rank.assignment, stage);
  }
  spare.set_request(request.dump());
  return spare;
}

}  // namespace

bool is_ranked(const pb::StartAssignment& assignment, const Framework& framework) {
  const pb::Job& job = assignment.job();
  return assignment.world_size() > 1 || job.nodes().max() > 1 || assignment.has_launch() ||
         assignment.id().check() || (job.has_framework() && framework.needs_ranks());
}

void add_passed_variables(Environment& environment, const pb::StartAssignment& assignment) {
  for (const std::string& entry : assignment.passed_env()) {
    set_variable(environment, entry.substr(0, entry.find('=')), entry.substr(entry.find('=') + 1));
  }
}

std::vector<std::string> words_of(const pb::StartAssignment& assignment,
                                  const pb::ProcessPlan& process, const Stage& stage,
                                  const NodeDirectory& directory) {
  const auto& more = assignment.trial().args();
  if (!assignment.has_launch()) {
    return argv_of(extended(process.command(), more), stage.values, stage.lists);
  }
  std::vector<std::string> argv =
      directory.launch ? directory.launch->command : argv_of(process.command(), {});
  argv.insert(argv.end(), more.begin(), more.end());
  return argv;
}

RankCommand command_for(const RankInWorld& rank, const Stage& stage, const NodeDirectory& directory,
                        const std::string& channel) {
  RankCommand command{
      argv_for(rank, stage, directory), lasting_environment(rank, stage, directory), {}};
  const Variables variables = attempt_variables(rank, stage, channel);
  const pb::Job& job = rank.assignment.job();
  if (const auto target = job.has_function()  ? 1
                          : job.warm_spares() ? python_target(command.argv)
                                              : std::nullopt) {
    command.spare =
        spare_for(rank, stage, directory, command, static_cast<std::ptrdiff_t>(*target), variables);
  }
  for (const auto& [name, value] : variables) {
    set_variable(command.environment, name, value);
  }
  command.argv = after_setup(rank.assignment.setup(), std::move(command.argv), command.environment);
  return command;
}

}  // namespace troupe
