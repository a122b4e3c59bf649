#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "troupe/error.hpp"

namespace troupe::yaml {

inline constexpr std::size_t max_file_size = std::size_t{1} << 20;
inline constexpr std::size_t max_depth = 32;
/// Bounds on a document once its aliases are expanded.
inline constexpr std::size_t max_values = 100'000;
inline constexpr std::size_t max_text_size = std::size_t{4} << 20;

/// A value with its aliases and `<<` merges resolved. Scalars stay text; the schema types them.
struct Node {
  enum class Kind : std::uint8_t { null, scalar, list, map };

  Kind kind = Kind::null;
  /// Where a message about this value should point, such as "train.yaml:12".
  std::string where;
  /// The key under which the parent map holds this value.
  std::string key = {};
  std::string text = {};
  bool quoted = false;
  std::vector<Node> children = {};

  [[nodiscard]] const Node* find(std::string_view child_key) const;
  Node* find(std::string_view child_key);
};

/// Parses one document of YAML or JSON. `source` names it in errors and in `Node::where`.
Result<Node> parse(std::string_view text, std::string_view source);

/// The same for text that comes from no file. `where`, which may be empty, gets no line number.
Result<Node> parse_value(std::string_view text, std::string_view where);

/// Applies "a.b.c=VALUE", where the value is YAML, creating the maps on the way.
Result<> assign(Node& root, std::string_view assignment);
Result<> assign(Node& root, std::string_view path, Node value);

// Plain scalars keep their spelling. Comments and anchors are lost.
Result<std::string> as_yaml(const Node& node);
std::string as_json(const Node& node);

/// "WHERE: " for the start of a message, or nothing if `where` is empty.
std::string as_prefix(const std::string& where);

/// "a" and "b" give "a.b"; an empty parent gives "b".
std::string key_path(std::string_view parent, std::string_view key);

}  // namespace troupe::yaml
