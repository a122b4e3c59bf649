#include <nlohmann/json.hpp>

#include "apps/cli/commands.hpp"
#include "apps/dashboard/api.hpp"

namespace troupe {

Result<std::string> start_dashboard(Process& process, const HttpOptions& options,
                                    std::unique_ptr<Archive> archive, CoordinatorClient* client,
                                    const Path& folder) {
  if (options.address.empty()) {
    return "";
  }
  Dashboard dashboard = TRY(serve_dashboard(
      std::make_shared<Api>(std::move(archive), client, process.registry()), options, folder));
  process.console().announce("Dashboard: " + dashboard.link);
  process.before_exit(std::move(dashboard.linger));
  return dashboard.link;
}

Result<int> show_dashboard(Process& process, const std::string& folder, HttpOptions options) {
  auto archive = TRY(archive_in(folder, process.registry()));
  options.address = options.address.empty() ? "127.0.0.1" : options.address;
  // For its signals, which must be set up before any other thread starts.
  TRY(process.start());
  const std::string link =
      TRY(start_dashboard(process, options, std::move(archive), nullptr, folder));
  process.before_exit(nullptr);
  process.console().print_result({{"dashboard", link}}, "");
  return exit_status_for(wait_for_the_end(process.inbox()).value_or(Signal{}));
}

}  // namespace troupe
