#pragma once

// The command line of `troupe launch`, which is read by the rules of Python's argparse.

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "troupe/error.hpp"

namespace troupe {

struct LaunchFlags {
  [[nodiscard]] bool has(const std::string& flag) const { return values.contains(flag); }
  /// The last that was given.
  [[nodiscard]] std::string get(const std::string& flag, const std::string& otherwise = "") const {
    return has(flag) ? values.at(flag).back() : otherwise;
  }

  /// By name, with dashes, and without the first two.
  std::map<std::string, std::vector<std::string>> values;
  /// The script and its arguments.
  std::vector<std::string> script;
};

/// The words without `command`, if that is their command.
std::optional<std::vector<std::string>> words_for(std::string_view command,
                                                  std::span<const std::string> words);

/// Takes what the words leave open from the `PET_` variables.
Result<LaunchFlags> parse_launch_flags(std::span<const std::string> words);

std::vector<std::string> launch_flag_names();
std::string launch_help();

}  // namespace troupe
