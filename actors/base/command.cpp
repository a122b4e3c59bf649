#include "actors/base/command.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>

#include "actors/base/text.hpp"

namespace troupe {
namespace {

/// Follows a shell line's quoting, command substitutions included.
class Quoting {
public:
  void pass(char c) {
    const char open = open_.empty() ? '(' : open_.back();
    if (std::exchange(escaped_, false)) {
      previous_ = 0;
      return;
    }
    if (open == '\'' ? c == '\'' : (open == '"' && c == '"') || (open == '(' && c == ')')) {
      open_.resize(open_.size() - (open_.empty() ? 0 : 1));
    } else if (open != '\'' && c == '\\') {
      escaped_ = true;
    } else if (open == '(' ? c == '\'' || c == '"' || c == '('
                           : open == '"' && previous_ == '$' && c == '(') {
      open_ += c;
    }
    previous_ = c;
  }

  /// Inside quotes, it closes them for the value and opens them again.
  [[nodiscard]] std::string protect(const std::string& value) const {
    std::string word = shell_word(value);
    if (outside_quotes()) {
      return word;
    }
    return word == value ? value : open_.back() + word + open_.back();
  }

  [[nodiscard]] bool outside_quotes() const { return open_.empty() || open_.back() == '('; }
  [[nodiscard]] bool at_top() const { return open_.empty() && !escaped_; }

private:
  std::string open_;
  bool escaped_ = false;
  char previous_ = 0;
};

/// Takes `--flag=` or `--flag ` off the end of a shell line.
void drop_flag(std::string& line) {
  const std::size_t end = line.find_last_not_of(" =") + 1;
  const std::size_t start = end == 0 ? 0 : line.find_last_of(" \t\n", end - 1) + 1;
  if (end < line.size() && line[start] == '-' && line.find('=', start) >= end) {
    line.resize(start);
  }
}

std::string replace_names(std::string_view text, const Placeholders& values, bool for_shell,
                          const WordLists& lists = {}) {
  std::string filled;
  Quoting quoting;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const bool opens = text[at] == '{' && (at == 0 || text[at - 1] != '$');
    const std::size_t close = opens ? text.find('}', at) : std::string_view::npos;
    const auto found = close == std::string_view::npos
                           ? values.end()
                           : values.find(text.substr(at + 1, close - at - 1));
    if (found == values.end()) {
      filled += text[at];
      quoting.pass(text[at]);
    } else if (const auto list = lists.find(found->first);
               list != lists.end() && quoting.outside_quotes()) {
      list->second ? void() : drop_flag(filled);
      for (std::size_t i = 0;
           const std::string& word : list->second.value_or(std::vector<std::string>())) {
        filled += (i++ == 0 ? "" : " ") + shell_word(word);
      }
      at = close;
    } else if (list != lists.end() && !list->second && close + 1 < text.size() &&
               (text[close + 1] == '"' || text[close + 1] == '\'') &&
               filled.ends_with(text[close + 1])) {
      // It fills a pair of quotes, which go with it.
      filled.pop_back();
      drop_flag(filled);
      at = close + 1;
      quoting.pass(text[at]);
    } else {
      filled += for_shell ? quoting.protect(found->second) : found->second;
      at = close;
    }
  }
  return filled;
}

bool is_code(const Path& folder, const Path& named) {
  const Path file = folder / named;
  // Interpreters and the system's programs are not the experiment's.
  const bool in_folder = named.is_relative() || named.string().starts_with((folder / "").string());
  constexpr std::array<std::string_view, 9> suffixes{".py", ".sh", ".bash", ".js", ".pl",
                                                     ".rb", ".r",  ".jl",   ".lua"};
  std::error_code error;
  return std::filesystem::is_regular_file(file, error) &&
         ((in_folder && ::access(file.c_str(), X_OK) == 0) ||
          std::ranges::count(suffixes, lower_case(file.extension().string())) > 0);
}

}  // namespace

std::string fill_in(std::string_view text, const Placeholders& values) {
  return replace_names(text, values, false);
}

std::vector<std::string> argv_of(const pb::Command& command, const Placeholders& values,
                                 const WordLists& lists) {
  if (command.has_shell()) {
    return {"/bin/sh", "-c", replace_names(command.shell(), values, true, lists)};
  }
  std::vector<std::string> words;
  bool after_flag = false;
  for (const std::string& word : command.argv()) {
    const auto list = std::ranges::find_if(lists, [&](const auto& entry) {
      const std::string placeholder = '{' + entry.first + '}';
      return word == placeholder ||
             (!entry.second && word.starts_with('-') && word.ends_with('=' + placeholder));
    });
    if (list == lists.end()) {
      words.push_back(fill_in(word, values));
    } else if (const auto& items = list->second) {
      words.insert(words.end(), items->begin(), items->end());
    } else if (after_flag && word.starts_with('{')) {
      words.pop_back();
    }
    after_flag =
        list == lists.end() && word.starts_with('-') && word.find('=') == std::string::npos;
  }
  return words;
}

void add_values(const pb::Trial& trial, const google::protobuf::RepeatedPtrField<pb::Value>& absent,
                Placeholders& values, WordLists& lists) {
  for (const pb::Point* point : {&trial.derived(), &trial.point()}) {
    for (const pb::Value& value : point->values()) {
      values[value.name()] = value.text();
      if (value.list()) {
        std::vector<std::string>& words = lists[value.name()].emplace(value.items_size());
        std::ranges::transform(value.items(), words.begin(), &pb::Value::text);
      } else if (value.json() == "null") {
        lists[value.name()] = std::nullopt;
      }
    }
  }
  for (const pb::Value& value : absent) {
    // A list of arguments has no flag before it to take along.
    if (values.try_emplace(value.name()).second) {
      lists[value.name()] = value.list() ? std::optional(std::vector<std::string>()) : std::nullopt;
    }
  }
}

google::protobuf::RepeatedPtrField<pb::Value> conditional_names(const pb::Tune& tune) {
  google::protobuf::RepeatedPtrField<pb::Value> names;
  for (const pb::Dimension& dimension : tune.space()) {
    if (dimension.has_when()) {
      pb::Value& name = *names.Add();
      name.set_name(dimension.name());
      name.set_list(std::ranges::any_of(dimension.choices(), &pb::Value::list));
    }
  }
  return names;
}

bool takes_arguments(const pb::Command& command) {
  Quoting quoting;
  bool takes = true;
  bool in_comment = false;
  char previous = ' ';
  for (const char c : trim(command.shell())) {
    in_comment = in_comment ? c != '\n'
                            : quoting.at_top() && c == '#' &&
                                  std::isspace(static_cast<unsigned char>(previous)) != 0;
    if (!in_comment && quoting.at_top() && c == '|') {
      takes = previous == '|';
    } else if (!in_comment && quoting.at_top() &&
               (c == ';' || (c == '\n' && previous != '|') || (c == '&' && previous == '&'))) {
      takes = true;
    }
    in_comment ? void() : quoting.pass(c);
    previous = c;
  }
  return takes && !in_comment && (!quoting.at_top() || (previous != '&' && previous != ';'));
}

pb::Command extended(pb::Command command,
                     const google::protobuf::RepeatedPtrField<std::string>& arguments) {
  for (const std::string& argument : arguments) {
    if (command.has_shell()) {
      command.set_shell(fmt::format("{} {}", trim(command.shell()), shell_word(argument)));
    } else {
      command.add_argv(argument);
    }
  }
  return command;
}

std::optional<std::size_t> python_target(const std::vector<std::string>& argv) {
  if (argv.empty() || !Path(argv.front()).filename().string().starts_with("python")) {
    return std::nullopt;
  }
  for (std::size_t at = 1; at < argv.size(); ++at) {
    const std::string& word = argv[at];
    if (!word.starts_with('-') || (word == "-m" && at + 1 < argv.size())) {
      return at;
    }
    if (word.starts_with("-W") || word.starts_with("-X")) {
      at += word.size() == 2 ? 1 : 0;
    } else if (word.size() == 1 || word.find_first_not_of("uBOEsIPb", 1) != std::string::npos) {
      break;
    }
  }
  return std::nullopt;
}

std::vector<std::string> scripts_of(const pb::Command& command, const Path& folder) {
  auto words = command.has_shell() ? shell_words(command.shell(), ";|&()") : argv_of(command, {});
  std::erase_if(words, [&](const std::string& word) { return !is_code(folder, word); });
  return words;
}

}  // namespace troupe
