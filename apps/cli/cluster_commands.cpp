#include <spdlog/spdlog.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include <algorithm>
#include <csignal>

#include "actors/base/machine.hpp"
#include "actors/base/text.hpp"
#include "actors/experiment/resources.hpp"
#include "actors/process/helper.hpp"
#include "actors/process/plugins.hpp"
#include "apps/cli/commands.hpp"
#include "apps/reports/node_report.hpp"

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

int show_nodes(Process& process, const pb::NodeList& list) {
  process.console().print_result(nodes_as_json(list), nodes_as_text(list));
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
  const std::string link =
      TRY(start_dashboard(process, options.http, coordinator_archive(host, true), &host, folder));
  // Its runs go on, so no page need wait for their end.
  process.before_exit(nullptr);
  TRY(host.open(true));
  process.console().print_result(
      {{"address", opened.address.text()},
       {"key_file", opened.key_file.string()},
       {"join", join_command(opened)},
       {"dashboard", link.empty() ? Json() : Json(link)}},
      fmt::format("Listening on {}, with its state in {}. Join a worker with:\n  {}\n{}",
                  opened.address.text(), folder.string(), join_command(opened),
                  opened.address.is_loopback()
                      ? "To admit other machines, use --listen 0.0.0.0:7470.\n"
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
