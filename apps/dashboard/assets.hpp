#pragma once

#include <map>
#include <string_view>

namespace troupe {

/// The files of web/ and Chart.js, by name. The build generates this function.
const std::map<std::string_view, std::string_view>& dashboard_assets();

}  // namespace troupe
