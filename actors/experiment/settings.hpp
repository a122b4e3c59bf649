#pragma once

#include <map>
#include <optional>
#include <string>

#include "troupe/registry.hpp"

namespace troupe {

/// Key paths such as "train.sigma", each with its value as JSON.
using Settings = std::map<std::string, std::string>;

/// Every setting that has a value or a default, the params of parts included.
Settings list_settings(const google::protobuf::Message& message, const Registry& registry);

/// One object, with a line for each key path.
std::string settings_as_json(const Settings& settings);

/// Every field by its own name, with all integers as numbers, and `null` for an absent message.
std::string message_as_json(const google::protobuf::Message& message);

/// A field's default as JSON, or nothing if the field is simply absent unless set.
std::optional<std::string> default_as_json(const google::protobuf::FieldDescriptor& field);

}  // namespace troupe
