#include <spdlog/spdlog.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cctype>
#include <csignal>

#include "actors/base/machine.hpp"
#include "actors/base/text.hpp"
#include "actors/runtime/plugins.hpp"
#include "actors/runtime/process/helper.hpp"
#include "apps/node/commands.hpp"
#include "apps/node/run_report.hpp"

namespace troupe {
namespace {

/// Returns the signal, or nothing if the coordinator went first.
std::optional<Signal> wait_for_the_end(Inbox& inbox) {
  for (;;) {
    const Event event = inbox.next();
    if (const auto* signal = std::get_if<Signal>(&event)) {
      return *signal;
    }
    if (std::holds_alternative<Disconnected>(event)) {
      return std::nullopt;
    }
  }
}

Result<pb::NodeInfo> describe_this_node(const WorkerOptions& options) {
  pb::NodeInfo info;
  info.set_name(options.name.empty() ? host_name() : options.name);
  info.set_host(host_name());
  info.set_pid(static_cast<std::uint32_t>(::getpid()));
  info.set_cpus(options.cpus.value_or(usable_cpus()));
  if (std::isnan(info.cpus()) || info.cpus() < 0.001 || info.cpus() > 100000) {
    return bad_input("--cpus must be between 0.001 and 100000, not {}", info.cpus());
  }
  if (info.name().size() > 255 ||
      !std::ranges::all_of(info.name(), [](unsigned char c) { return std::isprint(c) != 0; })) {
    return bad_input("--name must be at most 255 printable ASCII characters");
  }
  return info;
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
  TRY(host.become_coordinator(folder));
  const Endpoint opened =
      TRY(open_port(host, CoordinatorKind::standing, options.listen, folder, endpoint.key_file));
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

Result<int> run_worker(Process& process, const EndpointOptions& endpoint,
                       const WorkerOptions& options) {
  log_as_service();
  const pb::NodeInfo info = TRY(describe_this_node(options));
  TRY(find_endpoint(endpoint));
  Host& host = *TRY(process.start_host());
  bool has_joined = false;
  const auto join = [&] {
    return connect(host, endpoint).and_then([&] { return host.join(info); });
  };
  // A key that was given and never worked is a mistake. Anything else may mend itself.
  const auto is_final = [&](const Error& error) {
    return error.fault == Fault::rejected && !has_joined && !endpoint.key_file.empty();
  };
  for (;;) {
    std::optional<Signal> signal = TRY(keep_trying(process.inbox(), join, is_final));
    if (!signal) {
      spdlog::info("joined the coordinator as {}, with {} CPUs", info.name(), info.cpus());
      if (!std::exchange(has_joined, true)) {
        process.console().print_result({{"name", info.name()}, {"cpus", info.cpus()}}, "");
      }
      signal = wait_for_the_end(process.inbox());
    }
    if (signal) {
      return exit_status_for(*signal);
    }
    spdlog::warn("lost the coordinator");
  }
}

Result<int> run_worker_process(Process& process) {
  Fd parent = TRY(take_parent_socket());
  // Even if this process is stopped or stuck. Its keepers then end the user's programs.
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  pb::ProcessSetup setup;
  if (!receive_message(parent.get(), setup)) {
    return 1;
  }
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
  const pb::NodeList list = TRY(TRY(start_connected(process, endpoint))->list_nodes());
  std::size_t name_width = 4;
  std::size_t host_width = 4;
  for (const pb::NodeInfo& node : list.nodes()) {
    name_width = std::max(name_width, node.name().size());
    host_width = std::max(host_width, node.host().size());
  }
  const auto row = [&](const auto& name, const auto& host, const auto& pid, const auto& cpus,
                       const auto& leased) {
    return fmt::format("{:<{}}  {:<{}}  {:>7}  {:>6}  {:>6}\n", name, name_width, host, host_width,
                       pid, cpus, leased);
  };
  std::string table = row("NAME", "HOST", "PID", "CPUS", "LEASED");
  Json nodes = Json::array();
  const auto count = [](double value) {
    return value == std::floor(value) ? Json(std::llround(value)) : Json(value);
  };
  for (const pb::NodeInfo& node : list.nodes()) {
    table += row(node.name(), node.host(), node.pid(), node.cpus(), node.cpus_leased());
    nodes.push_back({{"name", node.name()},
                     {"host", node.host()},
                     {"pid", node.pid()},
                     {"cpus", count(node.cpus())},
                     {"cpus_leased", count(node.cpus_leased())}});
  }
  process.console().print_result(
      {{"nodes", nodes}},
      nodes.empty() ? "No worker has joined; start one with `troupe worker`.\n" : table);
  return 0;
}

Result<int> cancel_run(Process& process, const EndpointOptions& endpoint, const std::string& run) {
  pb::StopRun request;
  request.set_run(run);
  request.set_user(user_name());
  request.set_status(pb::Run::CANCELLED);
  const pb::RunEnded ended = TRY(TRY(start_connected(process, endpoint))->stop_run(request));
  process.console().print_result(run_as_json(ended.run()), run_as_text(ended.run(), 0));
  return 0;
}

}  // namespace troupe
