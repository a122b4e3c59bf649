#pragma once

#include <string>

#include <vector>
#include "apps/dashboard/api.hpp"

namespace troupe {

/// The dashboard's page for one run, or for a comparison of several, with its scripts and the API's
/// answers inside.
Result<std::string> report_page(const Api& api, const std::vector<std::string>& keys);

}  // namespace troupe
