#include "actors/base/yaml.hpp"

#include <yaml.h>

#include <nlohmann/json.hpp>

#include <algorithm>
#include <charconv>
#include <map>
#include <optional>
#include <set>

#include "actors/base/text.hpp"

namespace troupe::yaml {
namespace {

std::string_view view(const yaml_char_t* text) {
  return text == nullptr ? "" : reinterpret_cast<const char*>(text);
}

/// The code unit of a `\uXXXX` escape at the start of `text`.
std::optional<unsigned> code_unit(std::string_view text) {
  unsigned unit = 0;
  const bool valid = text.size() >= 6 && text.starts_with("\\u") &&
                     std::from_chars(&text[2], &text[2] + 4, unit, 16).ptr == &text[2] + 4;
  return valid ? std::optional(unit) : std::nullopt;
}

/// JSON is YAML but for two things: it spells large code points as surrogate pairs, and it allows
/// tabs around the outermost braces.
std::string json_as_yaml(std::string_view json) {
  std::string text;
  const std::size_t last = json.rfind('}');
  const std::size_t first = json.find('{');
  for (std::size_t i = 0; i < json.size(); ++i) {
    if (json[i] != '\\') {
      text += json[i] == '\t' && (i < first || i > last) ? ' ' : json[i];
      continue;
    }
    const unsigned high = code_unit(json.substr(i)).value_or(0);
    const unsigned low = high >> 10 == 0x36 ? code_unit(json.substr(i + 6)).value_or(0) : 0;
    if (low >> 10 == 0x37) {
      text += fmt::format("\\U{:08X}", 0x10000 + ((high & 0x3ff) << 10) + (low & 0x3ff));
      i += 11;
    } else {
      text += json.substr(i++, 2);
    }
  }
  return text;
}

/// One of libyaml's events, copied so that it owns nothing of the parser's.
struct Event {
  yaml_event_type_t type;
  std::size_t line;
  std::string anchor = {};
  std::string tag = {};
  std::string text = {};
  bool quoted = false;
};

/// Text that starts like a JSON object counts, even with a mistake further on.
bool looks_like_json(std::string_view text) {
  return (text.starts_with('{') && trim(text.substr(1)).starts_with('"')) ||
         nlohmann::json::accept(text);
}

class Parser {
public:
  /// `from_file` says whether a line's number means anything to the user.
  Parser(std::string_view text, std::string_view source, bool from_file)
      : text_(text), source_(source), from_file_(from_file), is_json_(source.ends_with(".json")) {
    if (looks_like_json(trim(text))) {
      text_ = json_as_yaml(text);
      is_json_ = true;
    }
    yaml_parser_initialize(&parser_);
    yaml_parser_set_input_string(&parser_, reinterpret_cast<const yaml_char_t*>(text_.c_str()),
                                 text_.size());
  }
  Parser(const Parser&) = delete;
  Parser& operator=(const Parser&) = delete;
  ~Parser() { yaml_parser_delete(&parser_); }

  Result<Node> document() {
    Node root{.where = where(1)};
    for (;;) {
      const Event event = TRY(next());
      if (event.type == YAML_STREAM_END_EVENT) {
        return root;
      }
      if (event.type != YAML_DOCUMENT_START_EVENT) {
        continue;
      }
      const Event first = TRY(next());
      Node node = TRY(value(first, "", 0));
      if (node.kind == Node::Kind::null) {
        continue;
      }
      if (root.kind != Node::Kind::null) {
        return bad_input("{}: a second document starts here; keep one per file", where(event.line));
      }
      root = std::move(node);
    }
  }

private:
  [[nodiscard]] std::string where(std::size_t line) const {
    return from_file_ ? fmt::format("{}:{}", source_, line) : source_;
  }

  [[nodiscard]] Failure syntax_error() const {
    const std::string_view problem = parser_.problem != nullptr ? parser_.problem : "out of memory";
    if (parser_.error == YAML_READER_ERROR) {
      const auto before = std::string_view(text_).substr(0, parser_.problem_offset);
      return bad_input("{}: {}; save the file as UTF-8 text",
                       where(1 + static_cast<std::size_t>(std::ranges::count(before, '\n'))),
                       problem);
    }
    const std::string_view context = parser_.context != nullptr ? parser_.context : "";
    if (context.ends_with("quoted scalar") && problem.starts_with("found unexpected")) {
      return bad_input("{}: this quote is never closed", where(parser_.context_mark.line + 1));
    }
    std::string message(problem);
    if (!context.empty()) {
      message += fmt::format(" {} from line {}", context, parser_.context_mark.line + 1);
    }
    if (is_json_) {
      message = replace_all(replace_all(message, "a flow mapping", "an object"), "a flow sequence",
                            "an array");
      message += contains_any(text_, {"// ", "/*"}) ? "; it may have no comments" : "";
    } else if (contains(text_, "\n\t")) {
      message += "; indent with spaces, not tabs";
    }
    if (trim(text_).starts_with("```")) {
      message += "; remove the lines of ``` around it";
    }
    if (contains(text_, "\u00A0")) {
      message += "; the file holds a non-breaking space, which counts as a letter";
    }
    if (contains_any(text_, {"\u201C", "\u201D"})) {
      message += "; the file holds curly quotes, which count as letters";
    }
    return bad_input("{}: not valid {}: {}", where(parser_.problem_mark.line + 1),
                     is_json_ ? "JSON" : "YAML", message);
  }

  Result<Event> next() {
    yaml_event_t raw;
    if (yaml_parser_parse(&parser_, &raw) == 0) {
      return syntax_error();
    }
    Event event{raw.type, raw.start_mark.line + 1};
    const auto name = [&](const auto& data) {
      event.anchor = view(data.anchor);
      event.tag = view(data.tag);
    };
    if (raw.type == YAML_SCALAR_EVENT) {
      name(raw.data.scalar);
      event.text.assign(reinterpret_cast<const char*>(raw.data.scalar.value),
                        raw.data.scalar.length);
      event.quoted = event.tag.empty() ? raw.data.scalar.style != YAML_PLAIN_SCALAR_STYLE
                                       : event.tag.ends_with(":str");
    } else if (raw.type == YAML_SEQUENCE_START_EVENT) {
      name(raw.data.sequence_start);
    } else if (raw.type == YAML_MAPPING_START_EVENT) {
      name(raw.data.mapping_start);
    } else if (raw.type == YAML_ALIAS_EVENT) {
      event.anchor = view(raw.data.alias.anchor);
    }
    yaml_event_delete(&raw);
    return event;
  }

  /// Counts one value against the limits.
  Result<> charge(std::size_t text_size, std::size_t depth, std::size_t line) {
    if (depth > max_depth) {
      return bad_input("{}: nested deeper than the limit of {} levels", where(line), max_depth);
    }
    values_ += 1;
    text_size_ += text_size;
    if (values_ > max_values || text_size_ > max_text_size) {
      return bad_input(
          "{}: with its aliases expanded, the file passes the limit of {} values or {}",
          where(line), max_values, format_bytes(max_text_size));
    }
    return {};
  }

  Result<> charge_copy(const Node& node, std::size_t depth, std::size_t line) {
    TRY(charge(node.text.size() + node.key.size(), depth, line));
    for (const Node& child : node.children) {
      TRY(charge_copy(child, depth + 1, line));
    }
    return {};
  }

  Result<Node> alias(const Event& event, std::size_t depth) {
    // An anchor is recorded when its value ends, so an alias inside that value is unknown too.
    const auto found = anchors_.find(event.anchor);
    if (found == anchors_.end()) {
      return bad_input("{}: the alias *{} names no value that is complete above it",
                       where(event.line), event.anchor);
    }
    TRY(charge_copy(found->second, depth, event.line));
    return found->second;
  }

  Result<Node> value(const Event& event, const std::string& path, std::size_t depth) {
    if (event.type == YAML_ALIAS_EVENT) {
      return alias(event, depth);
    }
    TRY(charge(event.text.size(), depth, event.line));
    if (!event.tag.empty() &&
        (!event.tag.starts_with("tag:yaml.org,2002:") || contains(event.tag, '/'))) {
      return bad_input("{}: the tag {} is not supported; quote the value if it is text",
                       where(event.line), quote(event.tag));
    }
    Node node{.where = where(event.line), .text = event.text, .quoted = event.quoted};
    if (event.type == YAML_SEQUENCE_START_EVENT) {
      TRY(fill_list(node, path, depth));
    } else if (event.type == YAML_MAPPING_START_EVENT) {
      TRY(fill_map(node, path, depth));
    } else if (event.quoted ||
               !(node.text.empty() || node.text == "~" || lower_case(node.text) == "null")) {
      node.kind = Node::Kind::scalar;
    }
    if (!event.anchor.empty()) {
      TRY(charge_copy(node, depth, event.line));
      anchors_.insert_or_assign(event.anchor, node);
    }
    return node;
  }

  Result<> fill_list(Node& list, const std::string& path, std::size_t depth) {
    list.kind = Node::Kind::list;
    for (;;) {
      const Event event = TRY(next());
      if (event.type == YAML_SEQUENCE_END_EVENT) {
        return {};
      }
      Node item = TRY(value(event, path, depth + 1));
      list.children.push_back(std::move(item));
    }
  }

  Result<> fill_map(Node& map, const std::string& path, std::size_t depth) {
    map.kind = Node::Kind::map;
    std::map<std::string, std::size_t> lines;
    std::vector<Node> merged;
    for (;;) {
      const Event event = TRY(next());
      if (event.type == YAML_MAPPING_END_EVENT) {
        return merge(map, merged);
      }
      const Node key = TRY(value(event, path, depth + 1));
      if (key.kind == Node::Kind::list || key.kind == Node::Kind::map) {
        return bad_input("{}: a key must be plain text; quote a value that starts with a bracket",
                         where(event.line));
      }
      const std::string child_path = key_path(path, key.text.substr(0, 80));
      const Event start = TRY(next());
      Node child = TRY(value(start, child_path, depth + 1));
      // YAML would read {"size": 1,024} as a size of 1, and a key without a value.
      if (is_json_ && !key.quoted && parse_number(key.text) && child.kind == Node::Kind::null) {
        return bad_input(
            "{}: not valid JSON: {} stands alone; write decimals with a point, and thousands as "
            "1000",
            where(event.line), quote(key.text));
      }
      child.where = where(event.line);
      child.key = key.text;
      if (key.text == "<<" && !key.quoted) {
        merged.push_back(std::move(child));
      } else if (const auto [first, fresh] = lines.emplace(key.text, event.line); fresh) {
        map.children.push_back(std::move(child));
      } else {
        return bad_input("{}: {}: repeated key, first set on line {}; remove one of the two",
                         child.where, child_path, first->second);
      }
    }
  }

  /// The map's own keys win over merged ones, and earlier sources over later.
  static Result<> merge(Node& map, std::vector<Node>& sources) {
    std::set<std::string> taken;
    for (const Node& child : map.children) {
      taken.insert(child.key);
    }
    for (Node& source : sources) {
      const bool several = source.kind == Node::Kind::list;
      for (Node& other : several ? std::span(source.children) : std::span(&source, 1)) {
        if (other.kind != Node::Kind::map) {
          return bad_input("{}: '<<' merges a mapping, or a list of them", source.where);
        }
        for (Node& child : other.children) {
          if (taken.insert(child.key).second) {
            map.children.push_back(std::move(child));
          }
        }
      }
    }
    return {};
  }

  std::string text_;
  std::string source_;
  bool from_file_;
  bool is_json_;
  yaml_parser_t parser_ = {};
  std::map<std::string, Node> anchors_;
  std::size_t values_ = 0;
  std::size_t text_size_ = 0;
};

}  // namespace

const Node* Node::find(std::string_view child_key) const {
  const auto found = std::ranges::find(children, child_key, &Node::key);
  return kind != Kind::map || found == children.end() ? nullptr : &*found;
}

Node* Node::find(std::string_view child_key) {
  return const_cast<Node*>(std::as_const(*this).find(child_key));
}

Result<Node> parse(std::string_view text, std::string_view source) {
  return Parser(without_byte_order_mark(text), source, true).document();
}

Result<Node> parse_value(std::string_view text, std::string_view where) {
  return Parser(text, where, false).document();
}

Result<> assign(Node& root, std::string_view assignment) {
  const std::size_t equals = assignment.find('=');
  const std::string_view path = trim(assignment.substr(0, equals));
  if (equals == std::string_view::npos || path.empty() ||
      static_cast<std::size_t>(std::ranges::count(path, '.')) > max_depth) {
    return bad_input("--set {}: expected KEY=VALUE, such as train.sigma=0.2", quote(assignment));
  }
  return assign(root, path,
                TRY(parse_value(assignment.substr(equals + 1), fmt::format("--set {}", path))));
}

Result<> assign(Node& root, std::string_view path, Node value) {
  const std::string source = value.where;
  Node* node = &root;
  for (bool more = true; more;) {
    if (node->kind != Node::Kind::map && node->kind != Node::Kind::null) {
      return bad_input("{}{} is not a mapping, so set it as a whole", as_prefix(source),
                       quote(node->key));
    }
    node->kind = Node::Kind::map;
    const std::size_t dot = path.find('.');
    const std::string key(path.substr(0, dot));
    Node* child = node->find(key);
    node =
        child != nullptr ? child : &node->children.emplace_back(Node{.where = source, .key = key});
    more = dot != std::string_view::npos;
    path.remove_prefix(more ? dot + 1 : 0);
  }
  value.key = node->key;
  *node = std::move(value);
  return {};
}

std::string as_prefix(const std::string& where) { return where.empty() ? "" : where + ": "; }

std::string key_path(std::string_view parent, std::string_view key) {
  return parent.empty() ? std::string(key) : fmt::format("{}.{}", parent, key);
}

}  // namespace troupe::yaml
