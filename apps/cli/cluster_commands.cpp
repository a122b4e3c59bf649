#include <spdlog/spdlog.h>

#include <nlohmann/json.hpp>

#include "actors/base/text.hpp"
#include "apps/cli/commands.hpp"
#include "apps/cli/local_node.hpp"
#include "apps/reports/node_report.hpp"

namespace troupe {
namespace {

int show_nodes(Process& process, const pb::NodeList& list) {
  process.console().print_result(nodes_as_json(list), nodes_as_text(list));
  return 0;
}

Result<CoordinatorClient*> start_connected(Process& process, const EndpointOptions& endpoint) {
  CoordinatorClient* client = TRY(process.start());
  TRY(connect(*client, endpoint));
  return client;
}

}  // namespace

Result<int> run_coordinator(Process& process, const EndpointOptions& endpoint,
                            const CoordinatorOptions& options) {
  log_as_service();
  const Path folder = options.folder.empty() ? default_coordinator_folder() : Path(options.folder);
  CoordinatorClient& client = *TRY(process.start());
  TRY(process.become_coordinator(folder, TRY(parse_lease(options.lease))));
  const Endpoint opened =
      TRY(open_port(process.coordinator(), CoordinatorKind::standing,
                    {options.listen, options.advertise}, folder, endpoint.key_file));
  const std::string link = TRY(serve_coordinator(process, options.http, client, folder));
  TRY(process.coordinator().open(true));
  keep_local_node(process, folder);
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
