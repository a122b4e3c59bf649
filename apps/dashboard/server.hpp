#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "actors/base/files.hpp"

namespace troupe {

class Api;

/// The values of --http and --http-host.
struct HttpOptions {
  std::string address;
  std::vector<std::string> hosts = {};
};

struct Dashboard {
  /// It holds the token.
  std::string link;
  /// Waits until the pages that are open have seen how things ended.
  std::function<void()> linger;
};

/// Serves until the process ends, on threads of its own. The token is kept in `folder`, if that can
/// be written. If the process ends with its run, `afterwards` is the command that shows the run
/// then.
Result<Dashboard> serve_dashboard(std::shared_ptr<const Api> api, const HttpOptions& options,
                                  const Path& folder, const std::string& afterwards);

}  // namespace troupe
