#include "actors/experiment/shell_syntax.hpp"

#include <algorithm>
#include <utility>

#include "actors/base/text.hpp"

namespace troupe {
namespace {

using Quoting = ShellSyntax::Quoting;
using Word = ShellSyntax::Word;

/// Bounds the recursion. Deeper substitutions are read as plain text.
constexpr int max_depth = 100;

class Scanner {
public:
  explicit Scanner(std::string_view line) : line_(line), end_(line.size()) {
    syntax_.quoting.resize(line.size());
  }

  ShellSyntax scan() && {
    syntax_.ends_in_command = commands('\0');
    return std::move(syntax_);
  }

private:
  /// A here-document whose text begins on the next line.
  struct Awaited {
    ShellSyntax::HereDocument document;
    bool verbatim;
    bool strips_tabs;
  };

  [[nodiscard]] bool comes(std::string_view text) const {
    return line_.substr(at_, end_ - at_).starts_with(text);
  }

  [[nodiscard]] bool comes_one_of(std::string_view set) const {
    return at_ < end_ && contains(set, line_[at_]);
  }

  [[nodiscard]] std::size_t next(char wanted) const {
    return std::min(line_.find(wanted, at_), end_);
  }

  void pass(std::size_t count, Quoting quoting = Quoting::none) {
    for (; count > 0 && at_ < end_; --count) {
      syntax_.quoting[at_++] = quoting;
    }
  }

  bool take(std::string_view text) {
    const bool found = comes(text);
    pass(found ? text.size() : 0);
    return found;
  }

  /// Reads up to `closer`, and returns whether it ends in a command that no pipe leads into.
  bool commands(char closer) {
    std::vector<Word> words;
    bool piped = false;
    // Within `case`, a `)` ends a pattern rather than a substitution.
    int open_cases = 0;
    const auto end_command = [&] {
      if (!words.empty()) {
        piped = false;
        syntax_.commands.push_back(std::exchange(words, {}));
      }
    };
    while (at_ < end_ && (line_[at_] != closer || (closer == ')' && open_cases > 0))) {
      if (take(" ") || take("\t") || take("\\\n") || redirection(closer)) {
        continue;
      }
      if (comes("#")) {
        end_command();
        pass(std::min(next('\n'), closer == '`' ? next('`') : end_) - at_, Quoting::comment);
      } else if (comes_one_of("\n;&|()")) {
        end_command();
        piped = control_operator() || piped;
      } else {
        const Word found = words.emplace_back(word(closer));
        const std::string_view text = line_.substr(found.begin, found.end - found.begin);
        open_cases += words.size() <= 2 && text == "case" ? 1 : 0;
        open_cases -= words.size() == 1 && text == "esac" ? 1 : 0;
      }
    }
    const bool open = !words.empty() && !piped;
    end_command();
    return open;
  }

  /// Reads an operator such as `;`, `&&` or `|`, and returns whether it is a pipe.
  bool control_operator() {
    if (take("\n")) {
      for (Awaited& awaited : std::exchange(awaited_, {})) {
        here_document(awaited);
      }
    } else if (comes("(") && depth_ < max_depth) {
      nested(1, ')');
    } else if (!take("||")) {
      const bool pipe = comes("|");
      pass(1);
      return pipe;
    }
    return false;
  }

  void nested(std::size_t opener_size, char closer) {
    pass(opener_size);
    ++depth_;
    commands(closer);
    --depth_;
    pass(1);
  }

  bool redirection(char closer) {
    const bool document = !take("<<<") && take("<<");
    const bool strips_tabs = document && take("-");
    if (!document && !take("<") && !take(">")) {
      return false;
    }
    pass(!document && comes_one_of(">&|") ? 1 : 0);
    while (comes_one_of(" \t")) {
      pass(1);
    }
    const Word target = word(closer);
    const std::string_view text = line_.substr(target.begin, target.end - target.begin);
    if (const std::vector<std::string> plain = shell_words(text); document && !plain.empty()) {
      awaited_.push_back({{plain.front(), target.end},
                          text.find_first_of("'\"\\") != std::string_view::npos,
                          strips_tabs});
    }
    return true;
  }

  void here_document(Awaited& awaited) {
    const std::size_t begin = at_;
    std::size_t last_line = end_;
    for (; at_ < end_; at_ = std::min(next('\n') + 1, end_)) {
      last_line = at_;
      while (awaited.strips_tabs && comes("\t")) {
        ++at_;
      }
      if (line_.substr(at_, next('\n') - at_) == awaited.document.delimiter) {
        awaited.document.closed = next('\n');
        syntax_.here_documents.push_back(awaited.document);
        break;
      }
    }
    const std::size_t after = next('\n');
    const std::size_t outer_end = std::exchange(end_, at_ < end_ ? last_line : end_);
    at_ = begin;
    while (at_ < end_) {
      awaited.verbatim ? pass(1, Quoting::verbatim) : piece(Quoting::double_quotes);
    }
    end_ = outer_end;
    at_ = after;
  }

  Word word(char closer) {
    const std::size_t begin = at_;
    while (at_ < end_ && !comes_one_of(" \t\n;&|()<>") && line_[at_] != closer) {
      if (take("'")) {
        pass(next('\'') - at_, Quoting::single_quotes);
        pass(1);
      } else if (take("\"")) {
        while (at_ < end_ && !take("\"")) {
          piece(Quoting::double_quotes);
        }
      } else {
        piece(Quoting::none);
      }
    }
    return {begin, at_};
  }

  /// One character, an escaped one, or a whole substitution.
  void piece(Quoting quoting) {
    if (comes("$((")) {
      pass(1);
      for (int open = 0; at_ < end_;) {
        open += (comes("(") ? 1 : 0) - (comes(")") ? 1 : 0);
        pass(1, Quoting::double_quotes);
        if (open == 0) {
          break;
        }
      }
    } else if (comes("$(") && depth_ < max_depth) {
      nested(2, ')');
    } else if (comes("`") && depth_ < max_depth) {
      nested(1, '`');
    } else {
      pass(comes("\\") ? 2 : 1, quoting);
    }
  }

  std::string_view line_;
  std::size_t at_ = 0;
  /// The end of the line, or of the here-document that is being read.
  std::size_t end_;
  int depth_ = 0;
  std::vector<Awaited> awaited_;
  ShellSyntax syntax_;
};

}  // namespace

ShellSyntax ShellSyntax::of(std::string_view line) { return Scanner(line).scan(); }

}  // namespace troupe
