#pragma once

// What the options of Slurm's commands, and the text that they print, mean.

#include <cmath>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "troupe/error.hpp"

namespace troupe {

struct SlurmJob {
  std::string id;
  /// Empty unless a cluster was named.
  std::string cluster;
  std::string name = {};
  std::string state = {};
  double seconds_left = INFINITY;
  double seconds_used = 0;
  /// Several, with commas between, while it could start in any of them.
  std::string partitions = {};
  /// Why it waits: a code, or a sentence.
  std::string reason = {};
};

inline constexpr const char* squeue_format = "--format=%i|%T|%L|%M|%P|%j|%r";

/// squeue must print its headers, since only those say which cluster a job is on.
std::vector<SlurmJob> read_squeue(std::string_view text);

enum class Hold : std::uint8_t {
  /// It is a reason to wait, however long.
  passes,
  /// Slurm gives it for requests that can never start, but for a while also for some that can.
  doubtful,
  never_passes,
};

Hold judge_hold(const SlurmJob& job);

/// Slurm matches a type of device by its exact text. This finds the one that `kind` means in what
/// `sinfo --format=%G` printed, or else returns `kind`. It fails if several fit equally well.
Result<std::string> find_gres_type(std::string_view gres, std::string_view name,
                                   const std::string& kind);

/// The last value that `flags` give to an option with these long and short names.
std::optional<std::string> option_in(std::span<const std::string> flags,
                                     std::initializer_list<std::string_view> names);

}  // namespace troupe
