#include "actors/experiment/command.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <set>
#include <span>

#include "actors/base/text.hpp"
#include "actors/experiment/shell_syntax.hpp"
#include "actors/experiment/sweep.hpp"

namespace troupe {
namespace {

using Quoting = ShellSyntax::Quoting;
constexpr std::size_t npos = std::string_view::npos;

bool consists_of(std::string_view text, std::string_view others) {
  return !text.empty() && std::ranges::all_of(text, [&](char c) {
    return std::isalnum(static_cast<unsigned char>(c)) != 0 || contains(others, c);
  });
}

/// The entry of the `{name}` that begins at `at`, or null.
template <class Map>
const typename Map::value_type* named_at(std::string_view text, std::size_t at, const Map& map) {
  const bool opens = at < text.size() && text[at] == '{' && (at == 0 || text[at - 1] != '$');
  const std::size_t close = opens ? text.find_first_of("{}", at + 1) : npos;
  const auto found = close == npos || text[close] != '}'
                         ? map.end()
                         : map.find(text.substr(at + 1, close - at - 1));
  return found == map.end() ? nullptr : &*found;
}

/// The entry of the `{name}` that is all of the word from `at` on, or null.
const WordLists::value_type* named_from(std::string_view word, std::size_t at,
                                        const WordLists& lists) {
  const auto* list = named_at(word, at, lists);
  return list != nullptr && at + list->first.size() + 2 == word.size() ? list : nullptr;
}

/// A list in the form that Hydra reads. Python and JSON read it too, unless it has bare words.
std::string in_brackets(const pb::Value& list) {
  std::vector<std::string> items;
  for (const pb::Value& item : list.items()) {
    const std::string word = lower_case(item.text());
    const bool needs_quotes =
        item.json().starts_with('"') && (!consists_of(word, "_-./") || parse_number(word) ||
                                         is_one_of(word, {"true", "false", "null"}));
    items.push_back(item.list() ? in_brackets(item) : needs_quotes ? item.json() : item.text());
  }
  return fmt::format("[{}]", fmt::join(items, ","));
}

// ---- Names without a value

bool is_flag(std::string_view word) {
  return word.starts_with('-') && word.find_first_not_of('-') != npos &&
         word.find_first_of("={") == npos;
}

/// Whether it is KEY=VALUE, with a key such as Hydra's `+model/head.size`.
bool is_override(std::string_view word) {
  return contains(word, '=') && consists_of(word.substr(0, word.find('=')), "_-.+~@/:");
}

/// Whether the value is itself options, such as `--amp` or `[--opt, O1]`.
bool holds_options(const pb::Value& value) {
  const std::string& first = value.items().empty() ? value.text() : value.items(0).text();
  return (first.starts_with('-') && !parse_number(first)) || (value.list() && is_override(first));
}

/// If the word only passes on a name that has no value, returns what stands before the placeholder.
/// Such words are `{name}`, `--flag={name}`, `-f{name}` and `key={name}`.
std::optional<std::string> before_absent(std::string_view written, const WordLists& lists) {
  std::string word(written);
  std::erase_if(word, [](char c) { return c == '"' || c == '\''; });
  const std::size_t at = word.rfind('{');
  const auto* list = named_from(word, at, lists);
  if (list == nullptr || list->second) {
    return std::nullopt;
  }
  word.resize(at);
  const bool is_key = word.ends_with('=') && is_override(word) &&
                      word.find_first_of(" \t\n") == npos &&
                      (word.starts_with('-') || word.find('=') + 1 == word.size());
  return word.empty() || is_key || (word.size() == 2 && is_flag(word)) ? std::optional(word)
                                                                       : std::nullopt;
}

/// For each word of one command, whether it is left out because its placeholder has no value.
std::vector<bool> find_vanishing(std::span<const std::string_view> words, const WordLists& lists) {
  std::vector<bool> gone(words.size());
  for (std::size_t i = 0; i < words.size(); ++i) {
    const std::optional<std::string> before = before_absent(words[i], lists);
    gone[i] = before.has_value();
    if (before == "" && i > 0 && is_flag(words[i - 1])) {
      gone[i - 1] = true;
    }
  }
  // These flags take KEY=VALUE words, and are left out once all of those are. Any other flag stays,
  // since it may be a switch.
  for (std::size_t i = 0; i + 1 < words.size(); ++i) {
    if (!gone[i + 1] || !is_one_of(words[i], {"-o", "--set", "--opts", "--options", "--override",
                                              "--overrides", "--cfg-options"})) {
      continue;
    }
    std::size_t next = i + 1;
    while (next < words.size() && gone[next]) {
      ++next;
    }
    const std::string_view after = next < words.size() ? words[next] : "";
    gone[i] = gone[i] || after.starts_with('-') ||
              !is_override(after.substr(after.find_first_of("\"'") == 0 ? 1 : 0));
  }
  return gone;
}

// ---- Shell lines

/// Fills in a shell line. Any value that the shell could take for more than text is assigned to a
/// variable ahead of the line, which then only names it. So no value is ever run.
class ShellFiller {
public:
  ShellFiller(std::string_view line, const Placeholders& values, const WordLists& lists)
      : line_(line), syntax_(ShellSyntax::of(line)), values_(values), lists_(lists) {}

  std::string fill() && {
    for (const auto& command : syntax_.commands) {
      replace_words(command);
    }
    for (const ShellSyntax::HereDocument& document : syntax_.here_documents) {
      protect_delimiter(document);
    }
    std::string filled;
    for (std::size_t at = 0; at <= line_.size();) {
      if (const auto change = changes_.extract(at)) {
        filled += change.mapped().text;
        at = change.mapped().end;
      } else if (const auto* found = named_at(line_, at, values_);
                 found != nullptr && syntax_.quoting[at] != Quoting::comment) {
        const std::size_t end = at + found->first.size() + 2;
        append_value(filled, found->second, at, end);
        at = end;
      } else {
        filled += line_.substr(at++, 1);
      }
    }
    return assignments_ + filled;
  }

private:
  /// Text that replaces the line from this entry's key, which is an offset, up to `end`.
  struct Change {
    std::size_t end;
    std::string text;
  };

  std::string variable_for(const std::string& value) {
    const auto [entry, added] =
        variables_.try_emplace(value, fmt::format("troupe_{}", variables_.size() + 1));
    if (added) {
      assignments_ += fmt::format("{}={}; ", entry->second, shell_word(value));
    }
    return "${" + entry->second + '}';
  }

  /// Whether even plain text would join what is around it, as in `$HOME{name}` and `{name}>file`.
  [[nodiscard]] bool would_join(std::size_t begin, std::size_t end) const {
    while (begin > 0 && consists_of(line_.substr(begin - 1, 1), "_")) {
      --begin;
    }
    return line_.substr(0, begin).ends_with('$') || line_.find_first_of("<>", end) == end;
  }

  void append_value(std::string& filled, const std::string& value, std::size_t begin,
                    std::size_t end) {
    const Quoting quoting = syntax_.quoting[begin];
    if (quoting == Quoting::verbatim || (shell_word(value) == value && !would_join(begin, end))) {
      filled += value;
    } else if (quoting == Quoting::single_quotes) {
      filled += "'\"" + variable_for(value) + "\"'";
    } else {
      // A backslash just before must not escape the variable.
      const bool escapes = (filled.size() - (filled.find_last_not_of('\\') + 1)) % 2 == 1;
      filled += escapes ? "\\" : "";
      filled += quoting == Quoting::none ? '"' + variable_for(value) + '"' : variable_for(value);
    }
  }

  /// Whether the words are a shell test or an assignment. Leaving one of those out would change
  /// what the others mean, so a name without a value becomes empty text there.
  static bool is_shells_own(std::span<const std::string_view> words) {
    const auto program = std::ranges::find_if(words, [](std::string_view word) {
      return !is_override(word) &&
             !is_one_of(word, {"if", "then", "elif", "else", "while", "until", "do", "!", "{"});
    });
    return program == words.end() ||
           is_one_of(*program, {"[", "test", "case", "export", "local", "readonly"});
  }

  void replace_words(const std::vector<ShellSyntax::Word>& command) {
    std::vector<std::string_view> words(command.size());
    std::ranges::transform(command, words.begin(), [this](const ShellSyntax::Word& word) {
      return line_.substr(word.begin, word.end - word.begin);
    });
    const std::vector<bool> gone = find_vanishing(words, lists_);
    const bool shells_own = is_shells_own(words);
    for (std::size_t i = 0; i < words.size(); ++i) {
      const auto& [begin, end] = command[i];
      if (gone[i] && !shells_own) {
        changes_[line_.substr(0, begin).ends_with(' ') ? begin - 1 : begin] = {end, ""};
      } else if (const std::optional<std::string> before = before_absent(words[i], lists_)) {
        changes_[begin] = {end, *before + "''"};
      } else if (const auto* list = named_from(words[i], 0, lists_)) {
        std::vector<std::string> items = list->second.value_or(std::vector<std::string>());
        for (std::string& item : items) {
          item = shell_word(item) == item ? item : '"' + variable_for(item) + '"';
        }
        changes_[begin] = {end, fmt::format("{}", fmt::join(items, " "))};
      }
    }
  }

  /// A value is written into a verbatim here-document as it is, and must not end it.
  void protect_delimiter(const ShellSyntax::HereDocument& document) {
    std::string added;
    while (std::ranges::any_of(values_, [&](const auto& entry) {
      return contains(entry.second, document.delimiter + added);
    })) {
      added += '_';
    }
    for (const std::size_t at : {document.opened, document.closed}) {
      Change& change = changes_.try_emplace(at, Change{at, ""}).first->second;
      change.text.insert(0, added);
    }
  }

  std::string_view line_;
  ShellSyntax syntax_;
  const Placeholders& values_;
  const WordLists& lists_;
  std::map<std::size_t, Change> changes_;
  /// The name of each value's variable.
  std::map<std::string, std::string> variables_;
  std::string assignments_;
};

bool is_code(const Path& folder, const Path& named) {
  const Path file = folder / named;
  // Interpreters and the system's programs are not the experiment's.
  const bool in_folder = named.is_relative() || named.string().starts_with((folder / "").string());
  std::error_code error;
  return std::filesystem::is_regular_file(file, error) &&
         ((in_folder && ::access(file.c_str(), X_OK) == 0) ||
          is_one_of(lower_case(file.extension().string()),
                    {".py", ".sh", ".bash", ".js", ".pl", ".rb", ".r", ".jl", ".lua"}));
}

}  // namespace

std::string fill_in(std::string_view text, const Placeholders& values) {
  std::string filled;
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (const auto* found = named_at(text, at, values)) {
      filled += found->second;
      at += found->first.size() + 1;
    } else {
      filled += text[at];
    }
  }
  return filled;
}

std::optional<std::string> fill_in_variable(std::string_view name, std::string_view text,
                                            const Placeholders& values, const WordLists& lists) {
  // That one holds an experiment, whose objective has placeholders of its own, such as {seed}.
  if (name == trial_variable) {
    return std::string(text);
  }
  const auto* list = named_from(text, 0, lists);
  std::string filled = fill_in(text, values);
  return list != nullptr && (!list->second || filled.empty()) ? std::nullopt
                                                              : std::optional(std::move(filled));
}

std::vector<std::string> argv_of(const pb::Command& command, const Placeholders& values,
                                 const WordLists& lists) {
  if (command.has_shell()) {
    return {"/bin/sh", "-c", ShellFiller(command.shell(), values, lists).fill()};
  }
  const std::vector<std::string_view> written(command.argv().begin(), command.argv().end());
  const std::vector<bool> gone = find_vanishing(written, lists);
  std::vector<std::string> words;
  for (std::size_t i = 0; i < written.size(); ++i) {
    if (const auto* list = named_from(written[i], 0, lists); list != nullptr && list->second) {
      words.insert(words.end(), list->second->begin(), list->second->end());
    } else if (!gone[i]) {
      words.push_back(fill_in(written[i], values));
    }
  }
  // With no word left, the placeholder stays, and the failure to run it names it.
  if (words.empty() && !written.empty()) {
    words.emplace_back(written.front());
  }
  return words;
}

void add_values(const pb::Trial& trial, const google::protobuf::RepeatedPtrField<pb::Value>& absent,
                Placeholders& values, WordLists& lists) {
  std::vector<std::string> members;
  for (const pb::Point* point : {&trial.derived(), &trial.point()}) {
    for (const pb::Value& value : point->values()) {
      values[value.name()] = value.list() ? in_brackets(value) : value.text();
      if (value.list()) {
        std::vector<std::string>& words = lists[value.name()].emplace(value.items_size());
        std::ranges::transform(value.items(), words.begin(), [](const pb::Value& item) {
          return item.list() ? in_brackets(item) : item.text();
        });
      } else if (value.json() == "null") {
        lists[value.name()] = std::nullopt;
      } else if (const std::string flag = "--" + value.name();
                 is_one_of(value.json(), {"true", "false"})) {
        const bool on = value.json() == "true";
        values[flag] = on ? flag : "";
        lists[flag].emplace(on ? 1 : 0, flag);
      }
      if (point == &trial.point()) {
        members.push_back(fmt::format("\"{}\": {}", value.name(), value.json()));
      }
    }
  }
  values[all_values_name] = fmt::format("{{{}}}", fmt::join(members, ", "));
  for (const pb::Value& value : absent) {
    if (values.try_emplace(value.name()).second) {
      lists[value.name()] = std::nullopt;
    }
    // A name that stands for whole options is no flag's value, so the flag before it stays.
    if (const auto list = lists.find(value.name());
        value.list() && list != lists.end() && !list->second) {
      list->second.emplace();
      values[value.name()].clear();
    }
  }
}

google::protobuf::RepeatedPtrField<pb::Value> conditional_names(const pb::Tune& tune) {
  std::set<std::string> lacking;
  std::set<std::string> whole_options;
  const auto note = [&](const std::string& name, const pb::Value& value) {
    if (value.json() == "null") {
      lacking.insert(name);
    } else if (holds_options(value)) {
      whole_options.insert(name);
    }
  };
  for (const pb::Dimension& dimension : tune.space()) {
    if (dimension.has_when()) {
      lacking.insert(dimension.name());
    }
    for (const pb::Value& choice : dimension.choices()) {
      note(dimension.name(), choice);
    }
  }
  for (const pb::Point& point : tune.points()) {
    for (const pb::Value& value : point.values()) {
      note(value.name(), value);
    }
  }
  google::protobuf::RepeatedPtrField<pb::Value> names;
  for (const std::string& name : lacking) {
    pb::Value& listed = *names.Add();
    listed.set_name(name);
    listed.set_list(whole_options.contains(name));
  }
  return names;
}

bool takes_arguments(const pb::Command& command) {
  return !command.has_shell() || ShellSyntax::of(trim(command.shell())).ends_in_command;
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
