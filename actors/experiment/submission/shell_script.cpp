#include "actors/experiment/submission/shell_script.hpp"

#include <algorithm>

#include "actors/base/files.hpp"
#include "actors/base/text.hpp"
#include "actors/experiment/submission/source_files.hpp"

namespace troupe {
namespace {

/// No path is longer, and a variable that doubles itself must not fill the memory.
constexpr std::size_t longest_command = 8192;

/// One past the end of the `$NAME`, `${...}` or `$(...)` that starts the text.
std::size_t end_of_reference(std::string_view text) {
  if (text.starts_with("${") || text.starts_with("$(")) {
    return std::min(text.find(text[1] == '{' ? '}' : ')'), text.size() - 1) + 1;
  }
  return std::min(text.find_first_not_of(name_characters, 1), text.size());
}

}  // namespace

std::vector<std::string> shell_statements(const std::string& script) {
  std::vector<std::string> statements;
  for (const std::string& line : split(replace_all(script, "\\\n", " "), '\n')) {
    if (trim(line).starts_with('#')) {
      continue;
    }
    statements.emplace_back();
    int depth = 0;
    for (const char c : line) {
      depth += (c == '(' ? 1 : 0) - (c == ')' ? 1 : 0);
      if (depth <= 0 && (c == ';' || c == '&')) {
        statements.emplace_back();
      } else {
        statements.back() += c;
      }
    }
  }
  return statements;
}

std::string ShellVariables::expand(std::string_view statement) {
  std::string text(statement);
  // From the right, so that what is nested comes first.
  for (std::size_t at = text.size(); at-- > 0 && text.size() < longest_command;) {
    if (text[at] == '$') {
      const std::string reference =
          text.substr(at, end_of_reference(std::string_view(text).substr(at)));
      text.replace(at, reference.size(),
                   reference.starts_with("$(") ? output_of(reference) : value_of(reference));
    }
  }
  const std::vector<std::string> words = shell_words(text, "");
  if (words.size() == 1 || (words.size() == 2 && (words[0] == "export" || words[0] == "local" ||
                                                  words[0] == "readonly"))) {
    if (const std::size_t sign = words.back().find('='); sign != std::string::npos) {
      set(words.back().substr(0, sign), words.back().substr(sign + 1));
    }
  }
  return text;
}

std::string ShellVariables::value_of(const std::string& reference) const {
  const std::size_t start = reference.starts_with("${") ? 2 : 1;
  const std::size_t end =
      std::min(reference.find_first_not_of(name_characters, start), reference.size());
  const std::string name = reference.substr(start, end - start);
  // What PYTHONPATH held before has been read already. The colon also ends the entry that stands
  // before `${PYTHONPATH:+:...}`.
  if (name == "PYTHONPATH") {
    return ":";
  }
  const std::string rest = reference.substr(end);
  if (const auto known = values_.find(name); known != values_.end()) {
    return rest == "%/*}" ? known->second + "/.." : known->second;
  }
  return rest.starts_with(":-") ? rest.substr(2, rest.size() - 3) : reference;
}

std::string ShellVariables::output_of(const std::string& substitution) const {
  std::vector<std::string> words = shell_words(substitution.substr(1), ";&()");
  std::erase_if(words, [](const std::string& word) { return word.starts_with('-'); });
  const Path here = value_of("$PWD");
  if (words.size() == 1 && words[0] == "pwd") {
    return here;
  }
  if (words.size() >= 2 && words[0] == "dirname") {
    return Path(words[1]) / "..";
  }
  if (words.size() >= 2 && (words[0] == "cd" || words[0] == "realpath" || words[0] == "readlink")) {
    return words[1].starts_with(here.begin()->string()) ? words[1] : (here / words[1]).string();
  }
  return substitution;
}

}  // namespace troupe
