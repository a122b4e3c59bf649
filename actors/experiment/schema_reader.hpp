#pragma once

#include <map>
#include <string>

#include "actors/base/yaml.hpp"
#include "troupe/registry.hpp"

namespace troupe {

/// For each kind of part, the type that applies when a file names none.
using DefaultParts = std::map<std::string, std::string>;

/// Fills `message` from `root`, following the field types and the rules of messages/schema.proto.
/// An error reads "FILE:LINE: KEY: what is wrong; what to do".
Result<> read_message(const yaml::Node& root, google::protobuf::Message& message,
                      const Registry& registry, const DefaultParts& defaults);

}  // namespace troupe
