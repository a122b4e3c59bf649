#include <spdlog/spdlog.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include <algorithm>
#include <csignal>

#include "actors/base/machine.hpp"
#include "actors/base/resources.hpp"
#include "actors/base/text.hpp"
#include "actors/runtime/plugins.hpp"
#include "actors/runtime/process/helper.hpp"
#include "apps/node/commands.hpp"
#include "apps/node/job_report.hpp"
#include "apps/node/table.hpp"

namespace troupe {
namespace {

/// Before any thread or plugin could read it.
void confine_this_process(const pb::Allocation& allocation) {
  Environment environment = current_environment();
  confine(environment, allocation);
  ::clearenv();
  for (const std::string& entry : environment) {
    const std::size_t equals = entry.find('=');
    ::setenv(entry.substr(0, equals).c_str(), entry.substr(equals + 1).c_str(), 1);
  }
}

Json whole_if_possible(double value) {
  return value == std::floor(value) ? Json(std::llround(value)) : Json(value);
}

int show_nodes(Process& process, const pb::NodeList& list) {
  std::vector<std::vector<std::string>> rows{
      {"NAME", "HOST", "PID", "CPUS", "MEMORY", "DEVICES", ""}};
  Json nodes = Json::array();
  for (const pb::NodeInfo& node : list.nodes()) {
    Json devices = Json::array();
    std::map<std::string, std::pair<int, int>> kinds;
    std::size_t gpus = 0;
    for (int i = 0; i < node.devices_size(); ++i) {
      devices.emplace_back(device_as_json(node.devices(i)))["leased"] = node.devices_leased(i);
      auto& [leased, count] = kinds[node.devices(i).kind()];
      leased += node.devices_leased(i) ? 1 : 0;
      ++count;
      gpus += node.devices(i).type() == pb::Device::TPU ? 0 : 1;
    }
    std::string offer;
    for (const auto& [kind, counts] : kinds) {
      offer +=
          fmt::format("{}{}/{} {}", offer.empty() ? "" : ", ", counts.first, counts.second, kind);
    }
    std::map<std::string, std::string> labels;
    for (const auto& [key, value] : node.labels()) {
      labels[key] = value;
    }
    std::string notes = std::string(node.draining() ? "draining " : "") +
                        (node.topology().empty() ? "" : node.topology() + ' ');
    for (const auto& [key, value] : labels) {
      notes += fmt::format("{}={} ", key, value);
    }
    rows.push_back(
        {node.name(), node.host(), std::to_string(node.pid()),
         fmt::format("{:g}/{:g}", node.cpus_leased(), node.cpus()),
         fmt::format("{:.3g}/{:.3g} GiB", static_cast<double>(node.memory_leased()) / (1 << 30),
                     static_cast<double>(node.memory()) / (1 << 30)),
         offer, notes});
    nodes.push_back({{"name", node.name()},
                     {"host", node.host()},
                     {"pid", node.pid()},
                     {"cpus", whole_if_possible(node.cpus())},
                     {"cpus_leased", whole_if_possible(node.cpus_leased())},
                     {"memory", node.memory()},
                     {"memory_leased", node.memory_leased()},
                     {"gpus", gpus},
                     {"tpus", devices.size() - gpus},
                     {"devices", devices},
                     {"topology", node.topology().empty() ? Json() : Json(node.topology())},
                     {"labels", labels},
                     {"draining", node.draining()}});
  }
  process.console().print_result(
      {{"nodes", nodes}}, nodes.empty() ? "No worker has joined; start one with `troupe worker`.\n"
                                        : format_table(rows));
  return 0;
}

Result<Host*> start_connected(Process& process, const EndpointOptions& endpoint) {
  Host* host = TRY(process.start_host());
  TRY(connect(*host, endpoint));
  return host;
}

}  // namespace

Result<int> run_coordinator(Process& process, const EndpointOptions& endpoint,
                            const CoordinatorOptions& options) {
  log_as_service();
  const Path folder = options.folder.empty() ? default_coordinator_folder() : Path(options.folder);
  Host& host = *TRY(process.start_host());
  TRY(host.become_coordinator(folder, TRY(parse_lease(options.lease))));
  TRY(offer_to_own_coordinator(host, folder));
  const Endpoint opened =
      TRY(open_port(host, CoordinatorKind::standing, {options.listen, options.advertise}, folder,
                    endpoint.key_file));
  TRY(host.open(true));
  process.console().print_result(
      {{"address", opened.address.text()},
       {"key_file", opened.key_file.string()},
       {"join", join_command(opened)}},
      fmt::format("Listening on {}, with its state in {}. Join a worker with:\n  {}\n{}",
                  opened.address.text(), folder.string(), join_command(opened),
                  options.listen.empty() ? "To admit other machines, use --listen 0.0.0.0:7470.\n"
                                         : "On another machine, copy the key file there first.\n"));
  const std::optional<Signal> signal = wait_for_the_end(process.inbox());
  if (!signal) {
    return fail("the coordinator stopped unexpectedly");
  }
  spdlog::info("saving the runs, and stopping");
  return exit_status_for(*signal);
}

Result<int> run_worker_process(Process& process) {
  Fd parent = TRY(take_parent_socket());
  // Even if this process is stopped or stuck. Its keepers then end the user's programs.
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  pb::ProcessSetup setup;
  if (!receive_message(parent.get(), setup)) {
    return 1;
  }
  confine_this_process(setup.allocation());
  Result<> loaded;
  for (const pb::Plugin& plugin : std::exchange(*setup.mutable_plugins(), {})) {
    loaded = loaded.and_then([&] { return load_plugin(plugin, process.registry()); });
  }
  Host& host = *TRY(process.start_host());
  if (const Result<> reported = host.report_for_work(std::move(parent), setup, loaded); !reported) {
    // Usually the run ended while this process was starting. If not, its pool says so.
    spdlog::debug("no work: {}", reported.error().message);
    return 1;
  }
  const std::optional<Signal> signal = wait_for_the_end(process.inbox());
  return signal ? exit_status_for(*signal) : 0;
}

Result<int> list_nodes(Process& process, const EndpointOptions& endpoint) {
  return show_nodes(process, TRY(TRY(start_connected(process, endpoint))->list_nodes()));
}

Result<int> drain_node(Process& process, const EndpointOptions& endpoint, const std::string& node,
                       bool undo) {
  pb::Drain request;
  request.set_node(node);
  request.set_undo(undo);
  const pb::NodeList list = TRY(TRY(start_connected(process, endpoint))->drain(request));
  process.console().say(
      undo
          ? fmt::format("{} takes work again.", node)
          : fmt::format("{} takes no more work, and its jobs may finish. To undo that, add --undo.",
                        node));
  return show_nodes(process, list);
}

}  // namespace troupe
