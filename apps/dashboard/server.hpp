#pragma once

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

/// Serves until the process ends, on threads of its own. The token is kept in `folder`, if that can
/// be written. Returns the link to open, which holds the token.
Result<std::string> serve_dashboard(std::shared_ptr<const Api> api, const HttpOptions& options,
                                    const Path& folder);

}  // namespace troupe
