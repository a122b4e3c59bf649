// Protobuf messages as Python's dictionaries.
#pragma once

#include <google/protobuf/message.h>

#include <functional>

#include "actors/tasks/frames.hpp"
#include "troupe/error.hpp"

namespace troupe {

/// A new message of a type that some plugin has, from Protobuf's JSON form.
Result<std::unique_ptr<google::protobuf::Message>> message_from_json(const std::string& type,
                                                                     std::string_view json);

/// The record of a dictionary with all of the message's fields. Protobuf's JSON would turn large
/// integers and bytes into text. `refer` may give a reference to put in a string's place, or else
/// 0.
std::string record_of(const google::protobuf::Message& message,
                      const std::function<RefId(const std::string&)>& refer);

}  // namespace troupe
