#include "troupe/registry.hpp"

#include <fmt/format.h>

#include <stdexcept>

#include "actors/base/text.hpp"

namespace troupe {

namespace {

/// Troupe starts these itself, so users are not offered them.
bool is_internal(std::string_view name) { return name.starts_with("troupe."); }

}  // namespace

void Registry::insert(std::string_view kind, std::string_view name, Entry entry) {
  if (!entries_.emplace(std::pair(std::string(kind), std::string(name)), std::move(entry)).second) {
    throw std::invalid_argument(fmt::format("the {} '{}' is registered twice", kind, name));
  }
}

std::vector<Registry::Listing> Registry::list() const {
  std::vector<Listing> listings;
  listings.reserve(entries_.size());
  for (const auto& [key, entry] : entries_) {
    if (!is_internal(key.second)) {
      listings.push_back({key.first, key.second, entry.params->GetDescriptor()});
    }
  }
  return listings;
}

Result<const Registry::Entry*> Registry::find(std::string_view kind, std::string_view name) const {
  if (const auto found = entries_.find({std::string(kind), std::string(name)});
      found != entries_.end()) {
    return &found->second;
  }
  std::vector<std::string> known;
  for (const auto& [key, entry] : entries_) {
    if (key.first == kind && !is_internal(key.second)) {
      known.push_back(key.second);
    }
  }
  if (known.empty()) {
    return bad_input("unknown {} {}; none is built in, so name its library under `plugins`", kind,
                     quote(name));
  }
  const std::string advice = suggest(name, known);
  return bad_input(
      "unknown {} {}; {}{}", kind, quote(name), advice,
      advice.ends_with('?') ? fmt::format(" The known ones are: {}", fmt::join(known, ", ")) : "");
}

Result<std::unique_ptr<google::protobuf::Message>> Registry::parse_params(
    std::string_view kind, std::string_view name, const std::string& params) const {
  const Entry* entry = TRY(find(kind, name));
  std::unique_ptr<Message> message(entry->params->New());
  if (!message->ParsePartialFromString(params)) {
    return bad_input("the params of the {} {} are damaged", kind, quote(name));
  }
  return message;
}

}  // namespace troupe
