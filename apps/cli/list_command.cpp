#include <nlohmann/json.hpp>

#include "actors/base/text.hpp"
#include "actors/experiment/settings.hpp"
#include "apps/cli/commands.hpp"
#include "messages/schema.pb.h"

namespace troupe {
namespace {

using google::protobuf::FieldDescriptor;

std::string type_of(const FieldDescriptor& field) {
  const pb::Rule& rule = field.options().GetExtension(pb::rule);
  if (field.is_map() || rule.json()) {
    return "mapping";
  }
  std::string type = "integer";
  if (const auto* choices = field.enum_type()) {
    type = "";
    for (int i = 0; i < choices->value_count(); ++i) {
      type += (i == 0 ? "" : "|") + lower_case(choices->value(i)->name());
    }
  } else if (field.message_type() != nullptr) {
    // These two may also be written as text.
    const std::string name = lower_case(field.message_type()->name());
    type = name == "part" || name == "command" ? name : "mapping";
  } else if (field.cpp_type() == FieldDescriptor::CPPTYPE_STRING) {
    type = "text";
  } else if (field.cpp_type() == FieldDescriptor::CPPTYPE_BOOL) {
    type = "true|false";
  } else if (field.cpp_type() == FieldDescriptor::CPPTYPE_DOUBLE ||
             field.cpp_type() == FieldDescriptor::CPPTYPE_FLOAT) {
    type = rule.duration() ? "seconds" : "number";
  }
  return field.is_repeated() && !rule.per_group() ? "list of " + type : type;
}

}  // namespace

Result<int> list_parts(Process& process, const std::vector<std::string>& plugins) {
  if (const auto loaded = load_plugins({}, plugins, process.registry()); !loaded) {
    return bad_input("{}", loaded.error().message);
  }
  Json parts = Json::array();
  std::string text;
  for (const auto& [kind, name, params] : process.registry().list()) {
    if (kind == "internal") {
      continue;
    }
    if (parts.empty() || parts.back()["kind"] != kind) {
      text += kind + '\n';
    }
    text += fmt::format("  {}\n", name);
    Json fields = Json::array();
    for (int i = 0; i < params->field_count(); ++i) {
      const FieldDescriptor& field = *params->field(i);
      const bool required =
          field.is_required() || field.options().GetExtension(pb::rule).required();
      const std::optional<std::string> standard = default_as_json(field);
      fields.push_back({{"name", field.name()},
                        {"type", type_of(field)},
                        {"required", required},
                        {"default", Json::parse(standard.value_or("null"))}});
      text += fmt::format("    {:<25} {:<16} {}\n", field.name(), type_of(field),
                          required ? "required" : standard.value_or("optional"));
    }
    parts.push_back({{"kind", kind}, {"name", name}, {"params", fields}});
  }
  process.console().print_result({{"parts", parts}}, text);
  return 0;
}

}  // namespace troupe
