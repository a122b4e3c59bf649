#include <nlohmann/json.hpp>

#include "actors/base/text.hpp"
#include "apps/cli/commands.hpp"
#include "apps/dashboard/api.hpp"

namespace troupe {
namespace {

Result<Dashboard> start_dashboard(Process& process, const HttpOptions& options,
                                  std::unique_ptr<Archive> archive, CoordinatorClient* client,
                                  const Path& folder, const std::string& afterwards = "") {
  Dashboard dashboard =
      TRY(serve_dashboard(std::make_shared<Api>(std::move(archive), client, process.registry()),
                          options, folder, afterwards));
  process.console().announce("Dashboard: " + dashboard.link);
  return dashboard;
}

Result<int> show_folder(Process& process, const std::string& given, const HttpOptions& options) {
  const Path folder = given.empty() ? "troupe-runs" : given;
  auto archive = TRY(archive_in(folder, process.registry()));
  const bool is_empty = TRY(archive->list()).empty();
  if (given.empty()) {
    // So that the token is kept.
    std::ignore = make_folders(folder);
  }
  // For its signals, which must be set up before any other thread starts.
  TRY(process.start());
  const Dashboard dashboard =
      TRY(start_dashboard(process, options, std::move(archive), nullptr, folder));
  if (is_empty) {
    process.console().say(fmt::format("{} holds no runs yet. They will be listed as they start.",
                                      std::filesystem::absolute(folder).string()));
  }
  process.console().print_result({{"dashboard", dashboard.link}}, "");
  return exit_status_for(wait_for_the_end(process.inbox()).value_or(Signal{}));
}

Result<int> show_coordinator(Process& process, const EndpointOptions& endpoint,
                             const HttpOptions& options) {
  CoordinatorClient& client = *TRY(process.start());
  client.yield_to_nodes();
  TRY(connect(client, endpoint));
  const Path folder = default_coordinator_folder().parent_path();
  std::ignore = make_folders(folder);
  const Dashboard dashboard =
      TRY(start_dashboard(process, options, coordinator_archive(client), &client, folder));
  process.console().print_result({{"dashboard", dashboard.link}}, "");
  std::optional<Signal> signal;
  while (!signal && !(signal = wait_for_the_end(process.inbox()))) {
    signal = TRY(keep_trying(
        process.inbox(), [&] { return connect(client, endpoint); },
        [](const Error& error) {
          return error.fault != Fault::unreachable && error.fault != Fault::lost;
        }));
  }
  return exit_status_for(signal.value_or(Signal{}));
}

}  // namespace

Result<std::string> serve_coordinator(Process& process, const HttpOptions& options,
                                      CoordinatorClient& client, const Path& folder) {
  if (options.address.empty()) {
    return "";
  }
  return TRY(start_dashboard(process, options, coordinator_archive(client, true), &client, folder))
      .link;
}

Result<> serve_embedded_run(Process& process, const HttpOptions& options, CoordinatorClient& client,
                            const Path& folder) {
  if (!options.address.empty()) {
    const std::string afterwards =
        "troupe dashboard " + shell_word(std::filesystem::absolute(folder).string());
    process.before_exit(
        TRY(start_dashboard(process, options, folder_archive({folder}, process.registry()), &client,
                            folder, afterwards))
            .linger);
  }
  return {};
}

Result<int> show_dashboard(Process& process, const EndpointOptions& endpoint,
                           const std::string& folder, HttpOptions options) {
  options.address = options.address.empty() ? "127.0.0.1" : options.address;
  return folder.empty() && !endpoint.coordinator.empty()
             ? show_coordinator(process, endpoint, options)
             : show_folder(process, folder, options);
}

}  // namespace troupe
