#include "actors/base/registry.hpp"

#include <stdexcept>

#include "actors/base/text.hpp"

namespace troupe {

void Registry::insert(std::string_view kind, std::string_view name, Entry entry) {
  if (!entries_.emplace(std::pair(std::string(kind), std::string(name)), std::move(entry)).second) {
    throw std::invalid_argument(fmt::format("the {} '{}' is registered twice", kind, name));
  }
}

Result<const Registry::Entry*> Registry::find(std::string_view kind, std::string_view name) const {
  if (const auto found = entries_.find({std::string(kind), std::string(name)});
      found != entries_.end()) {
    return &found->second;
  }
  std::vector<std::string> known;
  for (const auto& [key, entry] : entries_) {
    if (key.first == kind) {
      known.push_back(key.second);
    }
  }
  return bad_input("unknown {} {}; {}", kind, quote(name), suggest(name, known));
}

Result<std::unique_ptr<google::protobuf::Message>> Registry::parse_params(
    std::string_view kind, std::string_view name, const std::string& params) const {
  const Entry* entry = TRY(find(kind, name));
  std::unique_ptr<Message> message(entry->params->New());
  if (!message->ParseFromString(params)) {
    return bad_input("the params of the {} {} are damaged", kind, quote(name));
  }
  return message;
}

}  // namespace troupe
