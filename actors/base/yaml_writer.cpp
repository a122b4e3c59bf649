#include <nlohmann/json.hpp>

#include "actors/base/text.hpp"
#include "actors/base/yaml.hpp"

namespace troupe::yaml {
namespace {

std::string in_quotes(const std::string& text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

bool is_container(const Node& node) {
  return node.kind == Node::Kind::map || node.kind == Node::Kind::list;
}

std::string leaf_of(const Node& node) {
  if (node.kind == Node::Kind::scalar) {
    return node.quoted || node.text.find('\n') != std::string::npos ? in_quotes(node.text)
                                                                    : node.text;
  }
  if (node.kind == Node::Kind::null) {
    return "null";
  }
  return node.kind == Node::Kind::map ? "{}" : "[]";
}

std::string indented(const std::string& text) { return replace_all(text, "\n", "\n  "); }

std::string block_of(const Node& node) {
  std::string text;
  for (const Node& child : node.children) {
    const bool plain = !child.key.empty() && child.key.front() != '-' &&
                       child.key.find_first_of(" \t\n:#\"'{}[],&*!|>%@`?") == std::string::npos;
    const std::string key = plain ? child.key : in_quotes(child.key);
    text += (text.empty() ? "" : "\n") + (node.kind == Node::Kind::map ? key + ':' : "-");
    text += child.children.empty() ? ' ' + leaf_of(child) : indented('\n' + block_of(child));
  }
  return node.children.empty() ? leaf_of(node) : text;
}

}  // namespace

std::string as_yaml(const Node& node) { return block_of(node) + '\n'; }

std::string as_json(const Node& node) {
  if (!is_container(node) || node.children.empty()) {
    return leaf_of(node);
  }
  const bool map = node.kind == Node::Kind::map;
  std::string text;
  for (const Node& child : node.children) {
    text +=
        (text.empty() ? "\n" : ",\n") + (map ? in_quotes(child.key) + ": " : "") + as_json(child);
  }
  return (map ? "{" : "[") + indented(text) + (map ? "\n}" : "\n]");
}

}  // namespace troupe::yaml
