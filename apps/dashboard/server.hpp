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
  /// Waits a few seconds at most, so that a page that is open sees how things ended.
  std::function<void()> linger;
};

/// Serves until the process ends, on threads of its own. The token is kept in `folder`, if that can
/// be written.
Result<Dashboard> serve_dashboard(std::shared_ptr<const Api> api, const HttpOptions& options,
                                  const Path& folder);

}  // namespace troupe
