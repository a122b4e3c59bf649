#include "actors/base/command.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>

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
    if (open_.empty() || open_.back() == '(') {
      return word;
    }
    return word == value ? value : open_.back() + word + open_.back();
  }

private:
  std::string open_;
  bool escaped_ = false;
  char previous_ = 0;
};

std::string replace_names(std::string_view text, const Placeholders& values, bool for_shell) {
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

std::vector<std::string> argv_of(const pb::Command& command, const Placeholders& values) {
  if (command.has_shell()) {
    return {"/bin/sh", "-c", replace_names(command.shell(), values, true)};
  }
  std::vector<std::string> words(command.argv_size());
  std::ranges::transform(command.argv(), words.begin(),
                         [&](const std::string& word) { return fill_in(word, values); });
  return words;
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
