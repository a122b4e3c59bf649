#pragma once

#include <string>

#include "apps/reports/console.hpp"
#include "messages/wire.pb.h"

namespace troupe {

Json nodes_as_json(const pb::NodeList& list);
std::string nodes_as_text(const pb::NodeList& list);

}  // namespace troupe
