#include "actors/experiment/schema_reader.hpp"

#include <google/protobuf/io/zero_copy_stream_impl_lite.h>

#include <nlohmann/json.hpp>

#include <charconv>
#include <cmath>
#include <limits>

#include "actors/base/text.hpp"
#include "actors/experiment/resources.hpp"
#include "messages/experiment.pb.h"

namespace troupe {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using yaml::Node;
using Kind = Node::Kind;

const pb::Rule& rule_of(const FieldDescriptor& field) {
  return field.options().GetExtension(pb::rule);
}

template <class... Args>
Failure wrong(const Node& node, const std::string& path, fmt::format_string<Args...> format,
              Args&&... args) {
  return bad_input("{}{}{}", yaml::as_prefix(node.where), yaml::as_prefix(path),
                   fmt::format(format, std::forward<Args>(args)...));
}

Failure mismatch(const Node& node, const std::string& path, std::string_view expected) {
  std::string found = "nothing";
  if (node.kind == Kind::scalar) {
    found = quote(node.text);
    if (node.quoted && parse_number(node.text)) {
      found += " in quotes; remove them";
    } else if (parse_number(replace_all(node.text, ",", "")) && !parse_number(node.text)) {
      found += "; write decimals with a point, and thousands as 1000 or 1_000";
    }
  } else if (node.kind == Kind::list) {
    found = "a list";
  } else if (node.kind == Kind::map) {
    found = "a mapping";
    if (node.children.size() == 1 && node.children[0].kind == Kind::null) {
      found += fmt::format("; if you meant the text, quote it: \"{{{}}}\"", node.children[0].key);
    }
  }
  return wrong(node, path, "expected {}, found {}", expected, found);
}

/// Digits alone, read exactly: a double would round a 64-bit seed.
template <class Integer>
std::optional<Integer> exact_integer(const std::string& text) {
  const std::string digits = replace_all(text.substr(text.starts_with('+') ? 1 : 0), "_", "");
  const bool hex = digits.starts_with("0x");
  const char* end = digits.data() + digits.size();
  Integer value = 0;
  const auto [stop, error] =
      std::from_chars(digits.data() + (hex ? 2 : 0), end, value, hex ? 16 : 10);
  const bool valid = error == std::errc() && stop == end && (hex || parse_number(text));
  return valid ? std::optional(value) : std::nullopt;
}

Result<> check_bounds(double value, const pb::Rule& rule, const Node& node,
                      const std::string& path) {
  const auto beyond = [&](std::string_view relation, double bound) {
    return wrong(node, path, "must be {} {}, not {}", relation, bound, node.text);
  };
  if (rule.has_above() && value <= rule.above()) {
    return beyond("greater than", rule.above());
  }
  if (rule.has_below() && value >= rule.below()) {
    return beyond("less than", rule.below());
  }
  if (rule.has_min() && value < rule.min()) {
    return beyond("at least", rule.min());
  }
  if (rule.has_max() && value > rule.max()) {
    return beyond("at most", rule.max());
  }
  return {};
}

Result<double> read_real(const Node& node, const pb::Rule& rule, const std::string& path) {
  std::optional<double> value;
  if (node.kind == Kind::scalar && (rule.duration() || !node.quoted)) {
    value = rule.duration() ? parse_seconds(node.text) : parse_number(node.text);
  }
  if (!value || !std::isfinite(*value)) {
    return mismatch(node, path,
                    rule.duration() ? "seconds, or a time such as 500ms or 2m" : "a number");
  }
  TRY(check_bounds(*value, rule, node, path));
  return *value;
}

template <class Integer>
Result<Integer> read_integer(const Node& node, const pb::Rule& rule, const std::string& path) {
  if (rule.size()) {
    const auto bytes = node.kind == Kind::scalar ? parse_bytes(node.text) : std::nullopt;
    if (!bytes || *bytes < rule.min() || *bytes > rule.max()) {
      return mismatch(node, path, "a size such as 512MiB or 2GB");
    }
    return static_cast<Integer>(*bytes);
  }
  if (node.kind != Kind::scalar || node.quoted) {
    return mismatch(node, path, "a whole number");
  }
  const auto exact = exact_integer<Integer>(node.text);
  const auto value = exact ? static_cast<double>(*exact) : parse_number(node.text);
  if (!value || !std::isfinite(*value) || *value != std::floor(*value)) {
    return mismatch(node, path, "a whole number");
  }
  TRY(check_bounds(*value, rule, node, path));
  if (exact) {
    return *exact;
  }
  using Limits = std::numeric_limits<Integer>;
  if (*value < static_cast<double>(Limits::min()) || *value >= static_cast<double>(Limits::max())) {
    return wrong(node, path, "must be between {} and {}, not {}", Limits::min(), Limits::max(),
                 node.text);
  }
  return static_cast<Integer>(*value);
}

Result<std::string> read_text(const Node& node, const std::string& path) {
  if (node.kind != Kind::scalar) {
    return mismatch(node, path, "text");
  }
  if (contains(node.text, '\0')) {
    return wrong(node, path, "must not hold a NUL character");
  }
  return node.text;
}

Result<bool> read_flag(const Node& node, const std::string& path) {
  const std::string word = node.kind == Kind::scalar && !node.quoted ? lower_case(node.text) : "";
  if (is_one_of(word, {"true", "yes", "on"})) {
    return true;
  }
  return is_one_of(word, {"false", "no", "off"}) ? Result<bool>(false)
                                                 : mismatch(node, path, "true or false");
}

/// Equal settings must give equal bytes, which a map field does not promise by itself.
std::string serialize_stably(const Message& message) {
  std::string bytes;
  {
    google::protobuf::io::StringOutputStream sink(&bytes);
    google::protobuf::io::CodedOutputStream stream(&sink);
    stream.SetSerializationDeterministic(true);
    message.SerializePartialToCodedStream(&stream);
  }
  return bytes;
}

Result<int> read_enum(const Node& node, const FieldDescriptor& field, const std::string& path) {
  std::vector<std::string> names;
  for (int i = 0; i < field.enum_type()->value_count(); ++i) {
    names.push_back(lower_case(field.enum_type()->value(i)->name()));
    if (node.kind == Kind::scalar && names.back() == lower_case(node.text)) {
      return field.enum_type()->value(i)->number();
    }
  }
  return wrong(node, path, "unknown value {}; {}", quote(node.text), suggest(node.text, names));
}

/// Without a schema, a plain scalar is typed by how it looks.
nlohmann::json to_json(const Node& node) {
  if (node.kind == Kind::scalar) {
    const std::string word = lower_case(node.text);
    if (node.quoted) {
      return node.text;
    }
    if (word == "true" || word == "false") {
      return word == "true";
    }
    if (const auto integer = exact_integer<std::int64_t>(node.text)) {
      return *integer;
    }
    const auto real = parse_number(node.text);
    return real && std::isfinite(*real) ? nlohmann::json(*real) : nlohmann::json(node.text);
  }
  if (node.kind == Kind::null) {
    return nullptr;
  }
  auto json = node.kind == Kind::list ? nlohmann::json::array() : nlohmann::json::object();
  for (const Node& child : node.children) {
    if (node.kind == Kind::list) {
      json.push_back(to_json(child));
    } else {
      json[child.key] = to_json(child);
    }
  }
  return json;
}

Result<> read_command(const Node& node, pb::Command& command, const std::string& path) {
  if (node.kind == Kind::scalar && !trim(node.text).empty()) {
    command.set_shell(TRY(read_text(node, path)));
    return {};
  }
  if (node.kind != Kind::list || node.children.empty()) {
    return mismatch(node, path, "a shell line, or a list of a program and its arguments");
  }
  for (const Node& word : node.children) {
    command.add_argv(TRY(read_text(word, path)));
  }
  return {};
}

Result<> read_scalar(const Node& node, pb::Value& value, const std::string& path) {
  if (node.kind == Kind::list) {
    value.set_list(true);
    std::string text;
    for (const Node& child : node.children) {
      pb::Value& item = *value.add_items();
      TRY(read_scalar(child, item, path));
      text += (value.items_size() > 1 ? " " : "") + (item.list() ? item.json() : item.text());
    }
    if (!node.children.empty()) {
      value.set_text(text);
    }
  } else {
    value.set_text(node.kind == Kind::null ? "null" : TRY(read_text(node, path)));
  }
  value.set_json(to_json(node).dump());
  return {};
}

/// A stepped range is of floats if its start or its step is written as one, as in Python. So
/// {low: 16, high: 64, step: 16} gives 16, and {low: 0, high: 1, step: 0.5} gives 0.0.
void infer_type(const Node& node, pb::Dimension& dimension) {
  const auto is_float = [&](const char* key, double number) {
    const Node* written = node.find(key);
    return written != nullptr &&
           (number != std::floor(number) || written->text.find('.') != std::string::npos);
  };
  if (!dimension.has_type() && dimension.has_step() &&
      (is_float("low", dimension.low()) || is_float("step", dimension.step()))) {
    dimension.set_type(pb::Dimension::FLOAT);
  }
}

Result<> read_point(const Node& node, pb::Point& point, const std::string& path) {
  if (node.kind != Kind::map) {
    return mismatch(node, path, "keys with values");
  }
  for (const Node& child : node.children) {
    pb::Value& value = *point.add_values();
    value.set_name(child.key);
    TRY(read_scalar(child, value, yaml::key_path(path, child.key)));
  }
  return {};
}

Result<> read_devices(const Node& node, pb::Devices& devices, const std::string& path) {
  const auto parsed = node.kind == Kind::scalar ? parse_devices(node.text) : std::nullopt;
  if (!parsed) {
    return mismatch(node, path,
                    "a whole number, a fraction below 1, or a kind and a number such as a100:2");
  }
  devices = *parsed;
  return {};
}

/// Wraps the node as `{KEY: node}`. A section may be written as just the value of its main key.
Node under(const std::vector<std::string>& keys, const Node& node) {
  Node section{.kind = Kind::map, .where = node.where};
  for (const std::string& key : keys) {
    section.children.emplace_back(node).key = key;
  }
  return section;
}

Failure unknown_key(const Node& node, const Descriptor& type, const std::string& parent) {
  const std::string path = yaml::key_path(parent, node.key.substr(0, 80));
  std::vector<std::string> known;
  for (int i = 0; i < type.field_count(); ++i) {
    const FieldDescriptor& field = *type.field(i);
    // The key may only be indented wrongly.
    if (field.message_type() != nullptr && !field.is_map() &&
        field.message_type()->FindFieldByName(node.key) != nullptr) {
      return wrong(node, path, "unknown key; did you mean to put it under '{}'?", field.name());
    }
    known.push_back(field.name());
  }
  return wrong(node, path, "unknown key; {}", suggest(node.key, known));
}

struct Reader {
  const Registry& registry;
  const DefaultParts& defaults;

  Result<> read(const Node& node, Message& message, const std::string& path) {
    const Descriptor& type = *message.GetDescriptor();
    if (node.kind != Kind::map && node.kind != Kind::null) {
      return mismatch(node, path, "keys with values");
    }
    for (const Node& child : node.children) {
      const FieldDescriptor* field = type.FindFieldByName(child.key);
      if (field == nullptr) {
        return unknown_key(child, type, path);
      }
      // An optional part that is null is left out, so that --set can turn it off.
      if (const pb::Rule& rule = rule_of(*field); child.kind == Kind::null && rule.has_part() &&
                                                  !rule.required() && !field->is_required() &&
                                                  !defaults.contains(rule.part())) {
        continue;
      }
      TRY(read_field(child, message, *field, yaml::key_path(path, child.key)));
    }
    for (int i = 0; i < type.field_count(); ++i) {
      const FieldDescriptor& field = *type.field(i);
      if (node.find(field.name()) != nullptr) {
        continue;
      }
      const std::string field_path = yaml::key_path(path, field.name());
      if (rule_of(field).required() || field.is_required()) {
        return wrong(node, field_path, "missing; add this key");
      }
      if (defaults.contains(rule_of(field).part())) {
        TRY(read_field(Node{.where = node.where}, message, field, field_path));
      }
    }
    return {};
  }

  Result<> read_field(const Node& node, Message& message, const FieldDescriptor& field,
                      const std::string& path) {
    if (!field.is_repeated() || (rule_of(field).per_group() &&
                                 (node.kind == Kind::scalar ||
                                  (node.kind == Kind::map && field.message_type() != nullptr) ||
                                  (rule_of(field).required() && node.children.empty())))) {
      return read_value(node, message, field, path);
    }
    const bool keyed = rule_of(field).keyed();
    if (node.kind != Kind::null &&
        node.kind != (field.is_map() || keyed ? Kind::map : Kind::list)) {
      return mismatch(node, path,
                      field.is_map() || keyed ? "keys with values" : "a list such as [1, 2]");
    }
    for (const Node& child : node.children) {
      if (field.is_map()) {
        Message& entry = *message.GetReflection()->AddMessage(&message, &field);
        TRY(read_value({.kind = Kind::scalar, .where = child.where, .text = child.key}, entry,
                       *field.message_type()->map_key(), path));
        TRY(read_value(child, entry, *field.message_type()->map_value(),
                       yaml::key_path(path, child.key)));
      } else if (keyed) {
        Message& entry = *message.GetReflection()->AddMessage(&message, &field);
        const bool choices =
            child.kind == Kind::list && field.message_type()->FindFieldByName("choices") != nullptr;
        TRY(read(choices ? under({"choices"}, child) : child, entry,
                 yaml::key_path(path, child.key)));
        entry.GetReflection()->SetString(&entry, field.message_type()->FindFieldByName("name"),
                                         child.key);
        if (auto* dimension = google::protobuf::DynamicCastToGenerated<pb::Dimension>(&entry)) {
          infer_type(child, *dimension);
        }
      } else {
        TRY(read_value(child, message, field, path));
      }
    }
    return {};
  }

  /// Sets a singular field, or appends to a repeated one.
  Result<> read_value(const Node& node, Message& message, const FieldDescriptor& field,
                      const std::string& path) {
    using R = google::protobuf::Reflection;
    const R& reflection = *message.GetReflection();
    const pb::Rule& rule = rule_of(field);
    const auto store = [&](auto value, auto set, auto add) -> Result<> {
      (reflection.*(field.is_repeated() ? add : set))(&message, &field, TRY(std::move(value)));
      return {};
    };
    switch (field.cpp_type()) {
      case FieldDescriptor::CPPTYPE_UINT32:
        return store(read_integer<std::uint32_t>(node, rule, path), &R::SetUInt32, &R::AddUInt32);
      case FieldDescriptor::CPPTYPE_UINT64:
        return store(read_integer<std::uint64_t>(node, rule, path), &R::SetUInt64, &R::AddUInt64);
      case FieldDescriptor::CPPTYPE_INT32:
        return store(read_integer<std::int32_t>(node, rule, path), &R::SetInt32, &R::AddInt32);
      case FieldDescriptor::CPPTYPE_INT64:
        return store(read_integer<std::int64_t>(node, rule, path), &R::SetInt64, &R::AddInt64);
      case FieldDescriptor::CPPTYPE_BOOL:
        return store(read_flag(node, path), &R::SetBool, &R::AddBool);
      case FieldDescriptor::CPPTYPE_FLOAT:
        return store(
            read_real(node, rule, path).map([](double value) { return static_cast<float>(value); }),
            &R::SetFloat, &R::AddFloat);
      case FieldDescriptor::CPPTYPE_DOUBLE:
        return store(read_real(node, rule, path), &R::SetDouble, &R::AddDouble);
      case FieldDescriptor::CPPTYPE_ENUM:
        return store(read_enum(node, field, path), &R::SetEnumValue, &R::AddEnumValue);
      case FieldDescriptor::CPPTYPE_STRING:
        if (rule.json() && node.kind != Kind::map) {
          return mismatch(node, path, "keys with values");
        }
        return store(rule.json() || rule.any() ? to_json(node).dump() : read_text(node, path),
                     &R::SetString, &R::AddString);
      case FieldDescriptor::CPPTYPE_MESSAGE:
        return read_section(node,
                            field.is_repeated() ? *reflection.AddMessage(&message, &field)
                                                : *reflection.MutableMessage(&message, &field),
                            rule, path);
    }
    return {};
  }

  Result<> read_section(const Node& node, Message& section, const pb::Rule& rule,
                        const std::string& path) {
    using google::protobuf::DynamicCastToGenerated;
    if (auto* command = DynamicCastToGenerated<pb::Command>(&section)) {
      return read_command(node, *command, path);
    }
    if (auto* value = DynamicCastToGenerated<pb::Value>(&section)) {
      return read_scalar(node, *value, path);
    }
    if (auto* point = DynamicCastToGenerated<pb::Point>(&section)) {
      return read_point(node, *point, path);
    }
    if (auto* devices = DynamicCastToGenerated<pb::Devices>(&section)) {
      return read_devices(node, *devices, path);
    }
    if (DynamicCastToGenerated<pb::Range>(&section) != nullptr && node.kind == Kind::scalar) {
      return read(under({"min", "max"}, node), section, path);
    }
    if (DynamicCastToGenerated<pb::Metric>(&section) != nullptr && node.kind == Kind::scalar) {
      return read(under({"name"}, node), section, path);
    }
    if (section.GetDescriptor()->FindFieldByName("enabled") != nullptr &&
        node.kind == Kind::scalar) {
      return read(under({"enabled"}, node), section, path);
    }
    return rule.has_part() ? read_part(node, section, rule.part(), path)
                           : read(node, section, path);
  }

  /// Reads `{type, params}`, or a bare name as short for `{type: NAME}`.
  Result<> read_part(Node node, Message& part, const std::string& kind, const std::string& path) {
    if (node.kind == Kind::scalar) {
      node = under({"type"}, node);
    } else if (node.kind == Kind::list) {
      return mismatch(node, path, "a name, or `type` and `params`");
    }
    node.kind = Kind::map;
    const Node params =
        node.find("params") != nullptr ? *node.find("params") : Node{.where = node.where};
    std::erase_if(node.children, [](const Node& child) { return child.key == "params"; });
    if (node.find("type") == nullptr && defaults.contains(kind)) {
      node.children.push_back(
          {.kind = Kind::scalar, .where = node.where, .key = "type", .text = defaults.at(kind)});
    }
    const Descriptor& type = *part.GetDescriptor();
    const Node* name = node.find("type");
    if (name == nullptr) {
      TRY(read(node, part, path));
      return wrong(node, path + ".type", "missing; name the {} here", kind);
    }
    auto typed = registry.parse_params(kind, TRY(read_text(*name, path + ".type")), "");
    if (!typed) {
      return wrong(*name, path + ".type", "{}", typed.error().message);
    }
    for (const Node& child : node.children) {
      if (type.FindFieldByName(child.key) == nullptr &&
          (*typed)->GetDescriptor()->FindFieldByName(child.key) != nullptr) {
        return wrong(child, yaml::key_path(path, child.key),
                     "unknown key; did you mean to put it under 'params'?");
      }
    }
    TRY(read(node, part, path));
    TRY(read(params, **typed, path + ".params"));
    part.GetReflection()->SetString(&part, type.FindFieldByName("params"),
                                    serialize_stably(**typed));
    return {};
  }
};

}  // namespace

Result<> read_message(const Node& root, Message& message, const Registry& registry,
                      const DefaultParts& defaults) {
  return Reader{registry, defaults}.read(root, message, "");
}

}  // namespace troupe
