#include "actors/experiment/settings.hpp"

#include <nlohmann/json.hpp>

#include "actors/base/hash.hpp"
#include "actors/base/text.hpp"
#include "actors/base/yaml.hpp"
#include "actors/experiment/resources.hpp"
#include "messages/schema.pb.h"

namespace troupe {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

nlohmann::json to_json(const Message& message);

std::string dump(const nlohmann::json& value) {
  return value.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

/// A singular field, or element `index` of a repeated one.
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
    case FieldDescriptor::CPPTYPE_INT32:
      return get(&R::GetInt32, &R::GetRepeatedInt32);
    case FieldDescriptor::CPPTYPE_INT64:
      return get(&R::GetInt64, &R::GetRepeatedInt64);
    case FieldDescriptor::CPPTYPE_BOOL:
      return get(&R::GetBool, &R::GetRepeatedBool);
    case FieldDescriptor::CPPTYPE_FLOAT:
      // Convert the float through its shortest spelling, or 0.1 would show as 0.10000000149.
      return parse_number(fmt::format("{}", get(&R::GetFloat, &R::GetRepeatedFloat))).value_or(0);
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return get(&R::GetDouble, &R::GetRepeatedDouble);
    case FieldDescriptor::CPPTYPE_ENUM:
      return lower_case(get(&R::GetEnum, &R::GetRepeatedEnum)->name());
    case FieldDescriptor::CPPTYPE_STRING: {
      const std::string text = get(&R::GetString, &R::GetRepeatedString);
      const pb::Rule& rule = field.options().GetExtension(pb::rule);
      return rule.json() || rule.any() ? nlohmann::json::parse(text, nullptr, false)
                                       : nlohmann::json(text);
    }
    case FieldDescriptor::CPPTYPE_MESSAGE:
      return to_json(field.is_repeated() ? reflection.GetRepeatedMessage(message, &field, index)
                                         : reflection.GetMessage(message, &field));
  }
  return nullptr;
}

/// A list, or an object for a map.
nlohmann::json values_of(const Message& message, const FieldDescriptor& field) {
  auto values = field.is_map() ? nlohmann::json::object() : nlohmann::json::array();
  for (int i = 0; i < message.GetReflection()->FieldSize(message, &field); ++i) {
    nlohmann::json value = value_of(message, field, i);
    if (field.is_map()) {
      values[value["key"].is_string() ? value["key"].get<std::string>() : dump(value["key"])] =
          value["value"];
    } else {
      values.push_back(std::move(value));
    }
  }
  return values;
}

/// Whether a singular field has a value of its own, or a default that stands in for one.
bool has_value(const Message& message, const FieldDescriptor& field) {
  return !field.has_presence() || field.has_default_value() ||
         message.GetReflection()->HasField(message, &field);
}

/// Some messages are written in a file in a shorter form than their fields. Returns that form.
std::optional<nlohmann::json> as_written(const Message& message) {
  using google::protobuf::DynamicCastToGenerated;
  if (const auto* command = DynamicCastToGenerated<pb::Command>(&message)) {
    return command->has_shell() ? nlohmann::json(command->shell())
                                : nlohmann::json(command->argv());
  }
  if (const auto* value = DynamicCastToGenerated<pb::Value>(&message)) {
    return nlohmann::json::parse(value->json(), nullptr, false);
  }
  if (const auto* devices = DynamicCastToGenerated<pb::Devices>(&message)) {
    return devices->has_kind() || devices->has_topology()
               ? nlohmann::json(format_devices(*devices))
               : nlohmann::json::parse(format_devices(*devices));
  }
  if (const auto* point = DynamicCastToGenerated<pb::Point>(&message)) {
    auto object = nlohmann::json::object();
    for (const pb::Value& value : point->values()) {
      object[value.name()] = to_json(value);
    }
    return object;
  }
  return std::nullopt;
}

nlohmann::json to_json(const Message& message) {
  if (auto written = as_written(message)) {
    return *written;
  }
  auto object = nlohmann::json::object();
  for (int i = 0; i < message.GetDescriptor()->field_count(); ++i) {
    const FieldDescriptor& field = *message.GetDescriptor()->field(i);
    if (field.is_repeated()) {
      object[field.name()] = values_of(message, field);
    } else {
      object[field.name()] = has_value(message, field) ? value_of(message, field, 0) : nullptr;
    }
  }
  return object;
}

struct Lister {
  const Registry& registry;
  Settings settings = {};

  void add_section(const Message& message, const std::string& path, const std::string& part_kind) {
    const auto& type = *message.GetDescriptor();
    for (int i = 0; i < type.field_count(); ++i) {
      const FieldDescriptor& field = *type.field(i);
      const std::string key = yaml::key_path(path, field.name());
      if (!part_kind.empty() && field.name() == "params") {
        add_params(message, field, key, part_kind);
      } else if (field.is_repeated()) {
        add_repeated(message, field, key);
      } else if (!has_value(message, field)) {
        continue;
      } else if (field.message_type() != nullptr) {
        add_message(message.GetReflection()->GetMessage(message, &field), field, key);
      } else {
        add(key, value_of(message, field, 0));
      }
    }
  }

  void add(const std::string& key, const nlohmann::json& value) { settings[key] = dump(value); }

  void add_message(const Message& message, const FieldDescriptor& field, const std::string& key) {
    if (const auto written = as_written(message)) {
      add(key, *written);
    } else {
      add_section(message, key, field.options().GetExtension(pb::rule).part());
    }
  }

  void add_params(const Message& part, const FieldDescriptor& field, const std::string& key,
                  const std::string& kind) {
    const auto& reflection = *part.GetReflection();
    const std::string bytes = reflection.GetString(part, &field);
    const std::string name =
        reflection.GetString(part, part.GetDescriptor()->FindFieldByName("type"));
    if (const auto params = registry.parse_params(kind, name, bytes)) {
      add_section(**params, key, "");
    } else {
      // These params belong to a plugin that this node has not loaded, so list their hash.
      add(key, "params " + to_hex(sha256({bytes})).substr(0, 8));
    }
  }

  void add_repeated(const Message& message, const FieldDescriptor& field, const std::string& key) {
    const nlohmann::json values = values_of(message, field);
    if (field.options().GetExtension(pb::rule).keyed()) {
      for (int i = 0; i < static_cast<int>(values.size()); ++i) {
        const std::string entry = yaml::key_path(key, values[i]["name"].get<std::string>());
        add_section(message.GetReflection()->GetRepeatedMessage(message, &field, i), entry, "");
        settings.erase(entry + ".name");
        if (settings.contains(entry + ".choices")) {
          // These keys have defaults, but mean something only for a range.
          settings.erase(entry + ".type");
          settings.erase(entry + ".log");
        }
      }
    } else if (field.is_map()) {
      for (const auto& entry : values.items()) {
        add(yaml::key_path(key, entry.key()), entry.value());
      }
    } else if (!values.empty()) {
      add(key, values);
    }
  }
};

}  // namespace

Settings list_settings(const Message& message, const Registry& registry) {
  Lister lister{registry};
  lister.add_section(message, "", "");
  return std::move(lister.settings);
}

std::string settings_as_json(const Settings& settings) {
  std::string text;
  for (const auto& [key, value] : settings) {
    text += fmt::format("{}\n  {}: {}", text.empty() ? "" : ",", dump(key), value);
  }
  return '{' + text + "\n}\n";
}

std::string message_as_json(const Message& message) { return dump(to_json(message)); }

std::optional<std::string> default_as_json(const FieldDescriptor& field) {
  const Message& blank =
      *google::protobuf::MessageFactory::generated_factory()->GetPrototype(field.containing_type());
  return !field.is_repeated() && has_value(blank, field)
             ? std::optional(dump(value_of(blank, field, 0)))
             : std::nullopt;
}

}  // namespace troupe
