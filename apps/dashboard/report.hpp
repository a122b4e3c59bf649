#pragma once

#include <string>

#include "apps/dashboard/api.hpp"

namespace troupe {

/// The dashboard's page for one run, with its scripts and the API's answers inside.
Result<std::string> report_page(const Api& api, const std::string& run);

}  // namespace troupe
