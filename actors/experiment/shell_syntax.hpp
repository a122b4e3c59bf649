#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace troupe {

/// Where the words and the quotes of a POSIX shell line are. Troupe passes values to the shell in
/// variables, and how a variable must be written depends on the quotes around it.
struct ShellSyntax {
  enum class Quoting : std::uint8_t {
    none,
    /// Also in arithmetic, and in a here-document that expands variables.
    double_quotes,
    single_quotes,
    /// In a here-document such as <<'END', which expands nothing.
    verbatim,
    comment,
  };

  struct Word {
    std::size_t begin = 0;
    std::size_t end = 0;
  };

  struct HereDocument {
    std::string delimiter;
    /// Where the delimiter ends: after the `<<`, and on the closing line.
    std::size_t opened = 0;
    std::size_t closed = 0;
  };

  static ShellSyntax of(std::string_view line);

  /// The quoting in force at each character of the line.
  std::vector<Quoting> quoting;
  /// The words of each simple command, those within `$(...)` too, without its redirections.
  std::vector<std::vector<Word>> commands;
  std::vector<HereDocument> here_documents;
  /// Whether the line ends in a command that no pipe leads into.
  bool ends_in_command = false;
};

}  // namespace troupe
