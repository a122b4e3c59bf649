#pragma once

#include <map>
#include <string_view>

namespace troupe {

/// The page's own files, by name.
const std::map<std::string_view, std::string_view>& dashboard_assets();

}  // namespace troupe
