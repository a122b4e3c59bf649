#include "actors/experiment/submission/python_source.hpp"

#include <algorithm>
#include <cstddef>
#include <map>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "actors/base/text.hpp"
#include "actors/experiment/submission/source_files.hpp"

namespace troupe {
namespace {

using KnownPaths = std::map<std::string, Path, std::less<>>;

constexpr std::size_t longest_statement = 1000;

/// Splits source into statements. Lines within an open bracket belong to one.
std::vector<std::string> statements_of(const std::string& source) {
  std::vector<std::string> statements;
  std::ptrdiff_t open = 0;
  for (const std::string& line : split(replace_all(source, ";", "\n"), '\n')) {
    const std::string code(trim(std::string_view(line).substr(0, line.find('#'))));
    // A bracket in a string may never close.
    if (open <= 0 || statements.back().size() > longest_statement || code.starts_with("import ") ||
        code.starts_with("from ") || code.starts_with("sys.path")) {
      statements.emplace_back();
      open = 0;
    }
    statements.back() += code;
    open += std::ranges::count(code, '(') - std::ranges::count(code, ')');
  }
  return statements;
}

/// Understands what `os.path` and `pathlib` are mostly used for: to join parts, and to go up.
std::optional<Path> evaluate(std::string_view text, const KnownPaths& variables) {
  std::optional<Path> path;
  const auto join = [&](const Path& part) { path = path.value_or(".") / part; };
  // For each open bracket, whether it is that of `dirname`.
  std::vector<bool> brackets;
  std::string_view name;
  while (!text.empty()) {
    const char first = text.front();
    std::size_t size = 1;
    if (first == '"' || first == '\'') {
      size = std::min(text.find(first, 1), text.size() - 1) + 1;
      const Path part = text.substr(1, size - 2);
      join(path ? part.relative_path() : part);
    } else if (first == '(') {
      brackets.push_back(name == "dirname");
    } else if (first == ')' && !brackets.empty()) {
      brackets.back() ? join("..") : void();
      brackets.pop_back();
    } else if (name_characters.find(first) != std::string_view::npos) {
      size = std::min(text.find_first_not_of(name_characters), text.size());
      const bool is_index = std::exchange(name, text.substr(0, size)) == "parents";
      if (is_index && size == 1 && first >= '0' && first <= '9') {
        for (char level = '0'; level <= first; ++level) {
          join("..");
        }
      } else if (name == "parent" || name == "pardir") {
        join("..");
      } else if (name == "getcwd" || name == "cwd") {
        join(".");
      } else if (const auto known = variables.find(name);
                 known != variables.end() && !path &&
                 (name != "path" || !text.substr(size).starts_with('.'))) {
        // The `path` of `os.path.join` is no variable.
        path = known->second;
      }
    }
    text.remove_prefix(size);
  }
  return path ? std::optional(path->lexically_normal()) : std::nullopt;
}

/// The items of a list such as `["a", join(b, "c")]`, or else the whole text.
std::vector<std::string> items_of(std::string_view text) {
  const std::size_t start = text.find_first_not_of("(+= ");
  if (start == std::string_view::npos || text[start] != '[') {
    return {std::string(text)};
  }
  std::vector<std::string> items(1);
  int depth = 0;
  for (const char c : text.substr(start)) {
    depth += (c == '(' ? 1 : 0) - (c == ')' ? 1 : 0);
    if (c == ',' && depth == 0) {
      items.emplace_back();
    } else {
      items.back() += c;
    }
  }
  return items;
}

}  // namespace

PythonImports read_imports(const Path& file, const std::string& source) {
  PythonImports imports;
  const bool extends_path = source.find("sys.path") != std::string::npos;
  KnownPaths variables{{"__file__", file}};
  for (const std::string& statement : statements_of(source)) {
    if (statement.starts_with("import ") || statement.starts_with("from ")) {
      const std::vector<std::string> parts = split(statement.substr(statement.find(' ')), ',');
      for (const std::string& part : parts) {
        const std::string_view module = trim(part);
        imports.modules.emplace(module.substr(0, module.find_first_not_of(name_characters)));
        if (statement.starts_with("from ")) {
          break;
        }
      }
    } else if (!extends_path || statement.size() > longest_statement) {
      continue;
    } else if (const std::size_t at = statement.rfind("sys.path."),
               start = at == std::string::npos ? statement.find("sys.path") : at;
               start != std::string::npos) {
      const std::size_t argument = std::min(statement.find_first_of("(=", start), statement.size());
      for (const std::string& item : items_of(std::string_view(statement).substr(argument))) {
        if (const std::optional<Path> folder = evaluate(item, variables)) {
          imports.folders.insert(*folder);
        }
      }
    } else if (const std::size_t sign = statement.find('='); sign != std::string::npos) {
      if (const std::optional<Path> value = evaluate(statement.substr(sign), variables)) {
        variables[std::string(trim(statement.substr(0, statement.find_first_of(":="))))] = *value;
      }
    }
  }
  imports.modules.erase("");
  return imports;
}

}  // namespace troupe
