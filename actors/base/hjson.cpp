#include "actors/base/hjson.hpp"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <set>

#include "actors/base/text.hpp"

namespace troupe {
namespace {

using yaml::Node;

class HjsonParser {
public:
  HjsonParser(std::string_view text, std::string_view source)
      : rest_(without_byte_order_mark(text)), source_(source) {}

  Result<Node> document() {
    TRY(skip_blank());
    Node root{.kind = Node::Kind::map, .where = where()};
    TRY(members(root, take("{") ? "}" : "", 1));
    TRY(skip_blank());
    return rest_.empty() ? Result<Node>(std::move(root)) : unexpected("the end of the file");
  }

private:
  [[nodiscard]] std::string where() const { return fmt::format("{}:{}", source_, line_); }

  [[nodiscard]] Failure unexpected(std::string_view wanted) const {
    return bad_input("{}: not valid JSON: expected {}, found {}", where(), wanted,
                     rest_.empty() ? "the end of the file" : quote(rest_of_line()));
  }

  [[nodiscard]] std::string_view rest_of_line() const {
    return rest_.substr(0, rest_.find_first_of("\r\n"));
  }

  [[nodiscard]] bool comes_one_of(std::string_view set) const {
    return !rest_.empty() && contains(set, rest_.front());
  }

  std::string_view pass(std::size_t count) {
    const std::string_view passed = rest_.substr(0, count);
    line_ += static_cast<std::size_t>(std::ranges::count(passed, '\n'));
    rest_.remove_prefix(passed.size());
    return passed;
  }

  bool take(std::string_view text) { return rest_.starts_with(text) && !pass(text.size()).empty(); }

  Result<std::string_view> pass_until(std::string_view closer) {
    const std::size_t end = rest_.find(closer);
    if (end == std::string_view::npos) {
      return unexpected(fmt::format("a closing {}", closer));
    }
    return pass(end + closer.size()).substr(0, end);
  }

  /// Skips blank space and comments.
  Result<> skip_blank() {
    for (;;) {
      pass(rest_.find_first_not_of(" \t\r\n"));
      if (take("#") || take("//")) {
        pass(rest_of_line().size());
      } else if (take("/*")) {
        TRY(pass_until("*/"));
      } else {
        return {};
      }
    }
  }

  /// Reads the members of a map or a list, up to `closer`. An empty one means the end of the file.
  Result<> members(Node& parent, std::string_view closer, std::size_t depth) {
    if (depth > yaml::max_depth) {
      return bad_input("{}: nested deeper than the limit of {} levels", where(), yaml::max_depth);
    }
    std::set<std::string> keys;
    for (;;) {
      TRY(skip_blank());
      if (closer.empty() ? rest_.empty() : take(closer)) {
        return {};
      }
      if (rest_.empty()) {
        return unexpected(fmt::format("the {} that closes {}", closer, parent.where));
      }
      Node& child = parent.children.emplace_back(Node{.where = where()});
      if (parent.kind == Node::Kind::map) {
        child.key = TRY(key());
        if (!keys.insert(child.key).second) {
          return bad_input("{}: {}: repeated key; remove one of the two", child.where, child.key);
        }
      }
      TRY(value(child, depth));
      TRY(skip_blank());
      take(",");
    }
  }

  /// Reads a key and the colon after it.
  Result<std::string> key() {
    const bool quoted = comes_one_of("\"'");
    std::string name =
        quoted ? TRY(quoted_text()) : std::string(pass(rest_.find_first_of(" \t\r\n,:[]{}")));
    if (!quoted && !std::ranges::all_of(name, [](unsigned char c) { return c < 0x80; })) {
      return bad_input("{}: not valid JSON: {} needs plain quotes and spaces around it", where(),
                       quote(name));
    }
    TRY(skip_blank());
    if ((!quoted && name.empty()) || !take(":")) {
      return unexpected(name.empty() ? "a key" : fmt::format("':' after {}", quote(name)));
    }
    return name;
  }

  Result<> value(Node& node, std::size_t depth) {
    TRY(skip_blank());
    if (const bool map = take("{"); map || take("[")) {
      node.kind = map ? Node::Kind::map : Node::Kind::list;
      return members(node, map ? "}" : "]", depth + 1);
    }
    if (rest_.empty() || comes_one_of(",:]}")) {
      return unexpected("a value");
    }
    node.quoted = comes_one_of("\"'");
    if (take("'''")) {
      node.text = trim(TRY(pass_until("'''")));
    } else {
      node.text = node.quoted ? TRY(quoted_text()) : bare_text();
    }
    node.kind = !node.quoted && node.text == "null" ? Node::Kind::null : Node::Kind::scalar;
    return {};
  }

  /// A number, a truth value or null ends at punctuation. Any other text runs to the line's end.
  std::string bare_text() {
    const std::string_view word = trim(rest_.substr(0, rest_.find_first_of(",]}#/\r\n")));
    const bool literal = word == "true" || word == "false" || word == "null" || parse_number(word);
    return std::string(trim(pass(literal ? word.size() : rest_of_line().size())));
  }

  Result<std::string> quoted_text() {
    // Rewrite it as a JSON string, so that the JSON library can undo its escapes.
    std::string json = "\"";
    std::size_t at = 1;
    for (; at < rest_.size() && rest_[at] != rest_[0] && rest_[at] != '\n'; ++at) {
      if (rest_[at] == '\\') {
        json += rest_.substr(++at, 1) == "'" ? "'" : rest_.substr(at - 1, 2);
      } else {
        json += rest_[at] == '"' ? "\\\"" : rest_[at] == '\t' ? "\\t" : rest_.substr(at, 1);
      }
    }
    if (at >= rest_.size() || rest_[at] == '\n') {
      return bad_input("{}: this quote is never closed", where());
    }
    const auto text = nlohmann::json::parse(json + '"', nullptr, false);
    if (!text.is_string()) {
      return unexpected("text in UTF-8, with each backslash doubled");
    }
    pass(at + 1);
    return text.get<std::string>();
  }

  std::string_view rest_;
  std::string_view source_;
  std::size_t line_ = 1;
};

}  // namespace

Result<Node> parse_hjson(std::string_view text, std::string_view source) {
  return HjsonParser(text, source).document();
}

}  // namespace troupe
