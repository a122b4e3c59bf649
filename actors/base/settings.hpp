#pragma once

#include <map>
#include <string>

#include "actors/base/registry.hpp"

namespace troupe {

/// Key paths such as "train.sigma", each with its value as JSON.
using Settings = std::map<std::string, std::string>;

/// Every setting that has a value or a default, the params of parts included.
Settings list_settings(const google::protobuf::Message& message, const Registry& registry);

}  // namespace troupe
