#include "actors/base/settings.hpp"

#include <nlohmann/json.hpp>

#include "actors/base/hash.hpp"
#include "actors/base/text.hpp"
#include "actors/base/yaml.hpp"
#include "messages/schema.pb.h"

namespace troupe {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

/// A singular field that is not a message, or element `index` of a repeated one.
nlohmann::json value_of(const Message& message, const FieldDescriptor& field, int index) {
  using R = google::protobuf::Reflection;
  const R& reflection = *message.GetReflection();
  const auto get = [&](auto single, auto repeated) {
    return field.is_repeated() ? (reflection.*repeated)(message, &field, index)
                               : (reflection.*single)(message, &field);
  };
  switch (field.cpp_type()) {
    case FieldDescriptor::CPPTYPE_UINT32:
      return get(&R::GetUInt32, &R::GetRepeatedUInt32);
    case FieldDescriptor::CPPTYPE_UINT64:
      return get(&R::GetUInt64, &R::GetRepeatedUInt64);
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return get(&R::GetDouble, &R::GetRepeatedDouble);
    case FieldDescriptor::CPPTYPE_ENUM:
      return lower_case(get(&R::GetEnum, &R::GetRepeatedEnum)->name());
    case FieldDescriptor::CPPTYPE_STRING: {
      const std::string text = get(&R::GetString, &R::GetRepeatedString);
      return field.options().GetExtension(pb::rule).json()
                 ? nlohmann::json::parse(text, nullptr, false)
                 : nlohmann::json(text);
    }
    default:
      return nullptr;
  }
}

class Lister {
public:
  explicit Lister(const Registry& registry) : registry_(registry) {}

  void add_section(const Message& message, const std::string& path, const std::string& part_kind) {
    const auto& type = *message.GetDescriptor();
    for (int i = 0; i < type.field_count(); ++i) {
      const FieldDescriptor& field = *type.field(i);
      const std::string key = yaml::key_path(path, field.name());
      if (!part_kind.empty() && field.name() == "params") {
        add_params(message, field, key, part_kind);
      } else if (field.is_repeated()) {
        add_repeated(message, field, key);
      } else if (field.message_type() != nullptr) {
        add_message(message.GetReflection()->GetMessage(message, &field), field, key);
      } else if (field.has_default_value() || message.GetReflection()->HasField(message, &field)) {
        add(key, value_of(message, field, 0));
      }
    }
  }

  Settings take() { return std::move(settings_); }

private:
  void add(const std::string& key, const nlohmann::json& value) {
    settings_[key] = value.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  }

  void add_message(const Message& message, const FieldDescriptor& field, const std::string& key) {
    const auto* command = google::protobuf::DynamicCastToGenerated<pb::Command>(&message);
    if (command == nullptr) {
      add_section(message, key, field.options().GetExtension(pb::rule).part());
    } else if (command->has_shell()) {
      add(key, command->shell());
    } else {
      add(key, std::vector(command->argv().begin(), command->argv().end()));
    }
  }

  void add_params(const Message& part, const FieldDescriptor& field, const std::string& key,
                  const std::string& kind) {
    const auto& reflection = *part.GetReflection();
    const std::string bytes = reflection.GetString(part, &field);
    const std::string name =
        reflection.GetString(part, part.GetDescriptor()->FindFieldByName("type"));
    if (const auto params = registry_.parse_params(kind, name, bytes)) {
      add_section(**params, key, "");
    } else {
      add(key, to_hex(bytes));
    }
  }

  void add_repeated(const Message& message, const FieldDescriptor& field, const std::string& key) {
    auto list = nlohmann::json::array();
    for (int i = 0; i < message.GetReflection()->FieldSize(message, &field); ++i) {
      if (field.is_map()) {
        const Message& entry = message.GetReflection()->GetRepeatedMessage(message, &field, i);
        add(yaml::key_path(key,
                           value_of(entry, *field.message_type()->map_key(), 0).get<std::string>()),
            value_of(entry, *field.message_type()->map_value(), 0));
      } else {
        list.push_back(value_of(message, field, i));
      }
    }
    if (!field.is_map()) {
      add(key, list);
    }
  }

  const Registry& registry_;
  Settings settings_;
};

}  // namespace

Settings list_settings(const Message& message, const Registry& registry) {
  Lister lister(registry);
  lister.add_section(message, "", "");
  return lister.take();
}

}  // namespace troupe
