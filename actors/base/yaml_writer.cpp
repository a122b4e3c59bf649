#include <yaml.h>

#include <nlohmann/json.hpp>

#include <algorithm>

#include "actors/base/text.hpp"
#include "actors/base/yaml.hpp"

namespace troupe::yaml {
namespace {

/// Makes one event with libyaml's function `initialize`, and emits it.
template <class Initialize, class... Args>
bool emit(yaml_emitter_t& emitter, Initialize initialize, Args... args) {
  yaml_event_t event;
  return initialize(&event, args...) != 0 && yaml_emitter_emit(&emitter, &event) != 0;
}

/// libyaml also quotes whatever could not be read back without quotes.
bool emit_text(yaml_emitter_t& emitter, const std::string& text, bool quoted) {
  return emit(emitter, yaml_scalar_event_initialize, nullptr, nullptr,
              reinterpret_cast<const yaml_char_t*>(text.c_str()), static_cast<int>(text.size()), 1,
              1, quoted ? YAML_DOUBLE_QUOTED_SCALAR_STYLE : YAML_PLAIN_SCALAR_STYLE);
}

bool emit_node(yaml_emitter_t& emitter, const Node& node) {
  const bool map = node.kind == Node::Kind::map;
  if (!map && node.kind != Node::Kind::list) {
    return emit_text(emitter, node.kind == Node::Kind::null ? "null" : node.text, node.quoted);
  }
  const auto emit_child = [&](const Node& child) {
    return (!map || emit_text(emitter, child.key, false)) && emit_node(emitter, child);
  };
  return (map ? emit(emitter, yaml_mapping_start_event_initialize, nullptr, nullptr, 1,
                     YAML_BLOCK_MAPPING_STYLE)
              : emit(emitter, yaml_sequence_start_event_initialize, nullptr, nullptr, 1,
                     YAML_BLOCK_SEQUENCE_STYLE)) &&
         std::ranges::all_of(node.children, emit_child) &&
         emit(emitter,
              map ? yaml_mapping_end_event_initialize : yaml_sequence_end_event_initialize);
}

int append_output(void* text, unsigned char* bytes, std::size_t size) {
  static_cast<std::string*>(text)->append(bytes, bytes + size);
  return 1;
}

std::string in_quotes(const std::string& text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace

Result<std::string> as_yaml(const Node& node) {
  std::string text;
  yaml_emitter_t emitter;
  yaml_emitter_initialize(&emitter);
  yaml_emitter_set_output(&emitter, append_output, &text);
  yaml_emitter_set_unicode(&emitter, 1);
  yaml_emitter_set_width(&emitter, -1);
  const bool written =
      emit(emitter, yaml_stream_start_event_initialize, YAML_UTF8_ENCODING) &&
      emit(emitter, yaml_document_start_event_initialize, nullptr, nullptr, nullptr, 1) &&
      emit_node(emitter, node) && emit(emitter, yaml_document_end_event_initialize, 1);
  yaml_emitter_delete(&emitter);
  return written ? Result<std::string>(text)
                 : bad_input("{}a key or a value is not UTF-8 text", as_prefix(node.where));
}

std::string as_json(const Node& node) {
  if (node.kind == Node::Kind::null) {
    return "null";
  }
  if (node.kind == Node::Kind::scalar) {
    return node.quoted || contains(node.text, '\n') ? in_quotes(node.text) : node.text;
  }
  const bool map = node.kind == Node::Kind::map;
  std::string text;
  for (const Node& child : node.children) {
    text +=
        (text.empty() ? "\n" : ",\n") + (map ? in_quotes(child.key) + ": " : "") + as_json(child);
  }
  return (map ? "{" : "[") + replace_all(text, "\n", "\n  ") + (text.empty() ? "" : "\n") +
         (map ? "}" : "]");
}

}  // namespace troupe::yaml
