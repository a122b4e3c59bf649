#pragma once

#include <string_view>

#include "actors/base/yaml.hpp"

namespace troupe {

/// Parses Hjson, which is how DeepSpeed reads its files: JSON in which comments are allowed, and
/// commas and most quotes are optional. `source` names it in errors and in `Node::where`.
Result<yaml::Node> parse_hjson(std::string_view text, std::string_view source);

}  // namespace troupe
