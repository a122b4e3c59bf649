#pragma once

// Teaches CAF 0.17 to carry Protobuf messages and Troupe's errors.

#include <google/protobuf/message.h>

#include <caf/all.hpp>

#include <type_traits>

#include "troupe/error.hpp"

namespace troupe {

caf::error save_message(caf::serializer& sink, const google::protobuf::Message& message);
caf::error load_message(caf::deserializer& source, google::protobuf::Message& message);

caf::error to_caf(const Error& error);
Error from_caf(const caf::error& error);

}  // namespace troupe

namespace google::protobuf {

/// Argument-dependent lookup finds this for every generated message, through its base class.
template <class Inspector, class T>
  requires std::is_base_of_v<Message, T>
typename Inspector::result_type inspect(Inspector& inspector, T& message) {
  if constexpr (std::is_base_of_v<caf::serializer, Inspector>) {
    return troupe::save_message(inspector, message);
  } else if constexpr (std::is_base_of_v<caf::deserializer, Inspector>) {
    return troupe::load_message(inspector, message);
  } else {
    // Only the name: messages hold keys, environments and megabytes of floats.
    std::string name = message.GetTypeName();
    return inspector(name);
  }
}

}  // namespace google::protobuf
