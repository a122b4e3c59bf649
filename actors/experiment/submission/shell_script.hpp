#pragma once

// Reads as much of a shell script as it takes to tell which paths it names. Nothing is run.

#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace troupe {

/// Its commands in order, without comment lines.
std::vector<std::string> shell_statements(const std::string& script);

/// Fills in the variables that a script has set, and the usual ways to find a folder, such as
/// `$(cd "$(dirname "$0")/.." && pwd)`. It leaves the rest as written.
class ShellVariables {
public:
  void set(const std::string& name, std::string value) { values_[name] = std::move(value); }
  /// If the statement sets a variable, later ones see that.
  std::string expand(std::string_view statement);

private:
  [[nodiscard]] std::string value_of(const std::string& reference) const;
  [[nodiscard]] std::string output_of(const std::string& substitution) const;

  std::map<std::string, std::string> values_;
};

}  // namespace troupe
