#include "apps/cli/launch/plan.hpp"

#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <cstring>

#include "actors/base/hash.hpp"
#include "actors/base/machine.hpp"
#include "actors/base/text.hpp"
#include "actors/node/devices.hpp"
#include "actors/process/program.hpp"

namespace troupe {
namespace {

using yaml::Node;
using Settings = std::map<std::string, std::string>;

constexpr std::uint16_t c10d_port = 29400;
constexpr std::uint16_t static_port = 29500;

Result<std::uint32_t> whole_number(const std::string& flag, const std::string& text, double least,
                                   double most) {
  const double number = parse_number(trim(text)).value_or(-1);
  if (number >= least && number <= most && number == std::floor(number)) {
    return static_cast<std::uint32_t>(number);
  }
  return bad_input("--{} must be a whole number from {} to {}, not {}", flag, least, most,
                   quote(text));
}

Result<> refuse_what_cannot_be_honoured(const LaunchFlags& flags) {
  const std::map<std::string, std::vector<std::string>> allowed{
      {"rdzv-backend", {"static", "c10d"}},
      {"start-method", {"spawn", "fork", "forkserver"}},
      {"event-log-handler", {"null"}},
      {"logs-specs", {"default"}},
      {"numa-binding", {}}};
  for (const auto& [flag, values] : allowed) {
    if (flags.has(flag) && std::ranges::count(values, flags.get(flag)) == 0) {
      return bad_input("--{} {} is not supported; {}", flag, quote(flags.get(flag)),
                       values.empty() ? "run numactl with --no-python instead"
                                      : suggest(flags.get(flag), values));
    }
  }
  if (flags.has("module") && flags.has("no-python")) {
    return bad_input("--module needs Python, and --no-python does without");
  }
  if (!parse_number(flags.get("monitor-interval", "0"))) {
    return bad_input("--monitor-interval must be a number of seconds");
  }
  const bool standing = flags.has("coordinator");
  for (const char* flag : {"log-dir", "redirects", "tee", "local-ranks-filter", "local-addr",
                           "duplicate-stdout-filters", "duplicate-stderr-filters", "rdzv-endpoint",
                           "rdzv-conf", "node-rank", "master-addr", "signals-to-handle"}) {
    if (standing && flags.has(flag)) {
      return bad_input(
          "--{} is for ranks on this host, and with --coordinator (or TROUPE_COORDINATOR) they run "
          "on its workers",
          flag);
    }
  }
  for (const char* flag : {"devices", "gpus"}) {
    if (flags.has(flag) && (standing || !flags.has("auto-tuner-json"))) {
      return bad_input("--{} is for --auto-tuner-json on this host", flag);
    }
  }
  for (const char* flag : {"detach", "wait-for-nodes"}) {
    if (!standing && flags.has(flag)) {
      return bad_input("--{} needs --coordinator", flag);
    }
  }
  return {};
}

// ---- The command

Result<std::vector<std::string>> command_of(const LaunchFlags& flags) {
  if (flags.script.empty()) {
    return bad_input("name the script to run; see `troupe launch --help`");
  }
  const bool here = !flags.has("coordinator");
  std::vector<std::string> command;
  if (!flags.has("no-python") || flags.has("run-path")) {
    command = {python_to_launch(here), "-u"};
    if (flags.has("module") && !flags.has("run-path")) {
      command.emplace_back("-m");
    } else if (here && !flags.has("dry-run") && !path_exists(flags.script.front())) {
      return bad_input("there is no script {}", quote(flags.script.front()));
    }
  }
  command.insert(command.end(), flags.script.begin(), flags.script.end());
  return command;
}

/// Asks PyTorch, as torchrun does, about devices that Troupe does not find itself. `module` is such
/// as `xpu`.
Result<std::uint32_t> count_through_pytorch(const std::string& module) {
  // The working folder is left out of the path, as it is for torchrun.
  constexpr const char* script = R"(import sys
sys.path = [entry for entry in sys.path if entry]
import torch
devices = getattr(torch, sys.argv[1])
print(devices.device_count() if devices.is_available() else 0))";
  const Workplace workplace = workplace_in(std::filesystem::current_path());
  const std::string printed =
      TRY(Program(workplace).run({python_to_launch(true), "-c", script, module}, 10min, "Python"));
  return whole_number("nproc-per-node", std::string(last_line(printed)), 0, 1024);
}

Result<std::uint32_t> count_own_gpus(const LaunchFlags& flags) {
  pb::NodeInfo machine;
  TRY(add_devices(machine, {}));
  std::uint32_t gpus = 0;
  bool sliced = false;
  for (const pb::Device& device : machine.devices()) {
    gpus += device.type() == pb::Device::TPU ? 0 : 1;
    sliced |= device.id().starts_with("MIG-");
  }
  if (!sliced) {
    return gpus;
  }
  // With most drivers, a process that is shown several slices can use only the first.
  export_gpus(machine);
  return flags.has("virtual-local-rank") ? gpus : 1;
}

Result<std::uint32_t> processes_of(const LaunchFlags& flags) {
  const auto devices = split(flags.get("devices", flags.get("gpus")), ',');
  const std::size_t for_tuner = devices.empty() ? 8 : devices.size();
  const std::string text =
      flags.get("nproc-per-node", std::to_string(flags.has("auto-tuner-json") ? for_tuner : 1));
  if (text.empty() || std::isalpha(static_cast<unsigned char>(text.front())) == 0) {
    return whole_number("nproc-per-node", text, 1, 1024);
  }
  if (flags.has("coordinator")) {
    return bad_input(
        "with --coordinator, --nproc-per-node must be a number; for a GPU each, add --set "
        "job.resources.gpus=1");
  }
  if (text == "cpu") {
    return usable_cpus();
  }
  const std::uint32_t gpus = text == "gpu" || text == "auto" ? TRY(count_own_gpus(flags)) : 0;
  if (gpus > 0) {
    return gpus;
  }
  if (text == "gpu") {
    return bad_input("--nproc-per-node gpu: this machine shows no GPU");
  }
  Result<std::uint32_t> others = count_through_pytorch(text == "auto" ? "accelerator" : text);
  if (others.value_or(0) > 0) {
    return others;
  }
  if (text == "auto") {
    return usable_cpus();
  }
  return bad_input("--nproc-per-node {}: PyTorch finds no such device{}", quote(text),
                   others ? "" : fmt::format(" ({})", last_line(others.error().text())));
}

Result<> check_a_gpu_for_each(const LaunchFlags& flags, std::uint32_t processes) {
  const std::string chosen = flags.get("devices", flags.get("gpus"));
  const auto list = chosen.empty() ? visible_gpus(current_environment()) : chosen;
  // torchrun lets one rank have an empty list.
  if (flags.has("virtual-local-rank") && list &&
      std::max<std::size_t>(1, split(*list, ',').size()) < processes) {
    return bad_input("--virtual-local-rank needs a GPU for each of {}, and the visible ones are {}",
                     count_of(processes, "rank"), quote(*list));
  }
  return {};
}

// ---- Output and signals

Result<StreamChoice> streams_of(const LaunchFlags& flags, const std::string& flag) {
  StreamChoice choice;
  for (const std::string& item : split(flags.get(flag), ',')) {
    const std::size_t colon = item.find(':');
    const auto streams = static_cast<int>(TRY(whole_number(flag, item.substr(colon + 1), 0, 3)));
    if (colon == std::string::npos) {
      choice.all = streams;
    } else {
      choice.by_rank[TRY(whole_number(flag, item.substr(0, colon), 0, 1023))] = streams;
    }
  }
  return choice;
}

/// Two commas stand for one.
std::vector<std::string> filters_of(const std::string& text) {
  const std::string nul(1, '\0');
  std::vector<std::string> filters = split(replace_all(text, ",,", nul), ',');
  for (std::string& filter : filters) {
    filter = replace_all(filter, nul, ",");
  }
  return filters;
}

Result<> plan_output(const LaunchFlags& flags, const std::string& run_id, OwnLaunch& own) {
  own.redirects = TRY(streams_of(flags, "redirects"));
  own.tee = TRY(streams_of(flags, "tee"));
  for (const std::string& rank : split(flags.get("local-ranks-filter"), ',')) {
    own.shown_ranks.insert(TRY(whole_number("local-ranks-filter", rank, 0, 1023)));
  }
  own.filters = {filters_of(flags.get("duplicate-stdout-filters")),
                 filters_of(flags.get("duplicate-stderr-filters"))};
  own.prefix = environment_variable("TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE").value_or(own.prefix);
  const std::string random = to_hex(random_bytes(4));
  Path folder = flags.get("log-dir");
  if (folder.empty() && (flags.get("redirects", "0") != "0" || flags.get("tee", "0") != "0")) {
    folder = Path(environment_variable("TMPDIR").value_or("/tmp")) / ("torchelastic_" + random);
  }
  if (std::filesystem::is_regular_file(folder)) {
    return bad_input("--log-dir {} is a file", quote(folder.string()));
  }
  if (!folder.empty() && folder != "/dev/null") {
    own.logs = std::filesystem::absolute(folder) / (replace_all(run_id, "/", "_") + '_' + random);
  }
  return {};
}

Result<std::vector<int>> signals_of(const std::string& names) {
  std::vector<int> signals;
  for (const std::string& name : split(names, ',')) {
    const std::array known{SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU};
    const auto* found = std::ranges::find(
        known, trim(name), [](int number) { return fmt::format("SIG{}", ::sigabbrev_np(number)); });
    if (found == known.end()) {
      return bad_input("--signals-to-handle: {} cannot be passed on", quote(name));
    }
    signals.push_back(*found);
  }
  return signals;
}

// ---- LaunchEndpoint

Result<Settings> rendezvous_settings(const LaunchFlags& flags, std::vector<std::string>& warnings) {
  const std::vector<std::string> times{
      "join_timeout",  "timeout",           "last_call_timeout",   "read_timeout",
      "close_timeout", "heartbeat_timeout", "keep_alive_interval", "keep_alive_max_attempt"};
  Settings settings;
  for (const std::string& item : split(flags.get("rdzv-conf"), ',')) {
    const std::string key(trim(item.substr(0, item.find('='))));
    const std::string value(trim(item.substr(item.find('=') + 1)));
    const double seconds = parse_number(value).value_or(-1);
    const bool is_time = std::ranges::count(times, key) > 0;
    if (!contains(item, '=') || key.empty() || value.empty()) {
      return bad_input("--rdzv-conf must be KEY=VALUE,..., not {}", quote(item));
    }
    const bool in_range = seconds >= 0 && seconds <= 1e8;
    if (is_time ? !in_range : key == "store_type" && value != "tcp") {
      return bad_input("--rdzv-conf {} is not supported", quote(item));
    }
    if (!is_time && !is_one_of(key, {"is_host", "store_type"})) {
      warnings.push_back(fmt::format("--rdzv-conf {} has no effect", quote(key)));
    }
    settings[key == "timeout" ? "join_timeout" : key] = value;
  }
  return settings;
}

Result<LaunchEndpoint> rendezvous_of(const LaunchFlags& flags, const Settings& settings) {
  const auto number = [&](const std::string& key, double otherwise) {
    return settings.contains(key) ? parse_number(settings.at(key)).value_or(0) : otherwise;
  };
  const bool fixed = flags.get("rdzv-backend", "static") == "static";
  LaunchEndpoint rendezvous;
  const std::string endpoint = flags.get("rdzv-endpoint");
  rendezvous.endpoint = {fixed ? flags.get("master-addr", "127.0.0.1") : "localhost",
                         fixed ? static_port : c10d_port};
  if (!endpoint.empty()) {
    rendezvous.endpoint = TRY(Address::parse(endpoint, rendezvous.endpoint.port));
  } else if (fixed && flags.has("master-port")) {
    rendezvous.endpoint.port = static_cast<std::uint16_t>(
        TRY(whole_number("master-port", flags.get("master-port"), 1, 65535)));
  }
  if (fixed) {
    rendezvous.is_host = TRY(whole_number("node-rank", flags.get("node-rank", "0"), 0, 9999)) == 0;
  } else if (settings.contains("is_host")) {
    rendezvous.is_host = settings.at("is_host").find_first_of("1tTyY") == 0;
  }
  rendezvous.join_timeout = number("join_timeout", rendezvous.join_timeout);
  rendezvous.read_timeout = number("read_timeout", rendezvous.read_timeout);
  if (settings.contains("keep_alive_interval") || settings.contains("keep_alive_max_attempt")) {
    rendezvous.link_timeout = std::clamp(
        number("keep_alive_interval", 5) * number("keep_alive_max_attempt", 3), 2.0, 86400.0);
  }
  return rendezvous;
}

// ---- The experiment

Node& put(Node& map, const std::string& key, const std::string& flag,
          const std::string& text = "") {
  map.kind = Node::Kind::map;
  return map.children.emplace_back(
      Node{.kind = Node::Kind::scalar, .where = flag, .key = key, .text = text});
}

void put_list(Node& map, const std::string& key, const std::string& flag,
              const std::vector<std::string>& words) {
  Node& list = put(map, key, flag);
  list.kind = Node::Kind::list;
  for (const std::string& word : words) {
    list.children.push_back({.kind = Node::Kind::scalar, .where = flag, .text = word});
  }
}

Node job_of(const LaunchFlags& flags, const std::vector<std::string>& command) {
  Node job{.where = "troupe launch", .key = "job"};
  put_list(job, "command", "SCRIPT", command);
  put(job, "grace", "--shutdown-timeout", flags.get("shutdown-timeout", "30"));
  put(job, "elastic", job.where, "true");
  for (const char* flag : {"max-restarts", "checkpoint-dir", "hang-timeout", "node-unit"}) {
    if (flags.has(flag)) {
      put(job, replace_all(flag, "-", "_"), fmt::format("--{}", flag), flags.get(flag));
    }
  }
  for (const char* flag : {"warm-spares", "node-check"}) {
    if (flags.has(flag)) {
      put(job, replace_all(flag, "-", "_"), fmt::format("--{}", flag), "true");
    }
  }
  if (flags.has("auto-tuner-json")) {
    put(job, "framework", "--auto-tuner-json", "paddle");
  }
  put_list(job, "preload", "--preload", split(flags.get("preload"), ','));
  if (!flags.has("coordinator")) {
    // As under torchrun, a host runs as many ranks as it is told to.
    put(put(job, "resources", job.where), "cpus", job.where, "0.001");
  }
  return job;
}

}  // namespace

std::string python_to_launch(bool here) {
  if (const auto chosen = environment_variable("PYTHON_EXEC")) {
    return *chosen;
  }
  for (const std::string& place : split(environment_variable("PATH").value_or(""), ':')) {
    for (const char* name : {"python3", "python"}) {
      if (here && ::access((Path(place) / name).c_str(), X_OK) == 0) {
        return name;
      }
    }
  }
  return "python3";
}

Result<LaunchPlan> plan_launch(const LaunchFlags& flags) {
  TRY(refuse_what_cannot_be_honoured(flags));
  const std::vector<std::string> command = TRY(command_of(flags));
  const std::string nodes = flags.get("nnodes", "1");
  const auto least = TRY(whole_number("nnodes", nodes.substr(0, nodes.find(':')), 1, 10000));
  const auto most = TRY(whole_number("nnodes", nodes.substr(nodes.find(':') + 1), least, 10000));
  const bool here = !flags.has("coordinator");
  const std::uint32_t processes = TRY(processes_of(flags));
  LaunchPlan plan;
  const Settings settings = TRY(rendezvous_settings(flags, plan.warnings));
  if (here && flags.has("standalone") && least > 1) {
    return bad_input("--standalone is one node, and --nnodes asks for {}", least);
  }
  const bool alone = most == 1 || (here && flags.has("standalone"));

  const bool has_id =
      flags.has("rdzv-id") || flags.has("rdzv-endpoint") || !alone || flags.has("master-port");
  plan.launch.set_run_id(has_id && !flags.has("standalone") ? flags.get("rdzv-id", "none")
                                                            : to_hex(random_bytes(16)));
  plan.launch.set_role(flags.get("role", "default"));
  plan.launch.set_signals(flags.get("signals-to-handle", "SIGTERM,SIGINT,SIGHUP,SIGQUIT"));
  plan.launch.set_virtual_local_rank(flags.has("virtual-local-rank"));
  plan.launch.set_own_nodes(here);
  if (alone) {
    plan.launch.set_master_port(
        TRY(whole_number("master-port", flags.get("master-port", "0"), 0, 65535)));
  }

  Node job = job_of(flags, command);
  put(job, "procs_per_node", "--nproc-per-node", std::to_string(processes));
  Node& range = put(job, "nodes", "--nnodes");
  put(range, "min", "--nnodes", std::to_string(least));
  put(range, "max", "--nnodes", std::to_string(alone ? 1 : most));
  if (here && !alone) {
    const LaunchEndpoint& rendezvous = plan.rendezvous.emplace(TRY(rendezvous_of(flags, settings)));
    put(job, "join_timeout", "--rdzv-conf", fmt::format("{}", rendezvous.join_timeout));
    put(job, "last_call", "--rdzv-conf",
        settings.contains("last_call_timeout") ? settings.at("last_call_timeout") : "5");
    put(plan.experiment, "pool", "--nnodes", "cluster");
  }
  plan.experiment.kind = Node::Kind::map;
  plan.experiment.where = job.where;
  plan.experiment.children.push_back(std::move(job));
  if (flags.has("metrics")) {
    put_list(plan.experiment, "metrics", "--metrics", split(flags.get("metrics"), ','));
  }
  if (flags.has("name")) {
    put(plan.experiment, "name", "--name", flags.get("name"));
  }
  if (!here) {
    return plan;
  }

  TRY(mend_amd_lists());
  TRY(check_a_gpu_for_each(flags, processes));
  plan.signals = TRY(signals_of(plan.launch.signals()));
  plan.own = std::make_shared<OwnLaunch>();
  plan.own->command = command;
  plan.own->devices = flags.get("devices", flags.get("gpus"));
  plan.own->folder = std::filesystem::current_path();
  TRY(plan_output(flags, plan.launch.run_id(), *plan.own));
  plan.node.mutable_launch()->set_processes(processes);
  if (!alone && flags.get("rdzv-backend", "static") == "static") {
    plan.node.mutable_launch()->set_node_rank(
        TRY(whole_number("node-rank", flags.get("node-rank", "0"), 0, most - 1)));
  }
  return plan;
}

}  // namespace troupe
