#include "actors/scheduler/autoscaler/slurm_text.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "actors/base/text.hpp"
#include "actors/experiment/resources.hpp"

namespace troupe {
namespace {

/// squeue's `[DAYS-][HOURS:]MINUTES:SECONDS`, or nothing for UNLIMITED and its like.
std::optional<double> seconds_in(const std::string& text) {
  const std::size_t dash = text.find('-');
  double seconds = 0;
  for (const std::string& part : split(text.substr(dash + 1), ':')) {
    seconds = 60 * seconds + parse_number(part).value_or(NAN);
  }
  seconds +=
      dash == std::string::npos ? 0 : 86400 * parse_number(text.substr(0, dash)).value_or(NAN);
  return std::isnan(seconds) ? std::nullopt : std::optional(seconds);
}

}  // namespace

std::vector<SlurmJob> read_squeue(std::string_view text) {
  constexpr std::string_view heading = "CLUSTER: ";
  std::vector<SlurmJob> jobs;
  std::string cluster;
  for (const std::string& line : split(text, '\n')) {
    const std::vector<std::string> fields = split(line, '|');
    if (line.starts_with(heading)) {
      cluster = line.substr(heading.size());
    } else if (fields.size() >= 7 && fields[0] != "JOBID") {
      jobs.push_back({.id = fields[0],
                      .cluster = cluster,
                      .name = fields[5],
                      .state = fields[1],
                      .seconds_left = seconds_in(fields[2]).value_or(INFINITY),
                      .seconds_used = seconds_in(fields[3]).value_or(0),
                      .partitions = fields[4],
                      .reason = fields.back()});
    }
  }
  return jobs;
}

Hold judge_hold(const SlurmJob& job) {
  const std::string& reason = job.reason;
  if (is_one_of(reason, {"DependencyNeverSatisfied", "BadConstraints", "ReservationDeleted"})) {
    return Hold::never_passes;
  }
  // A controller that lacks its accounting records says this of every job.
  if (reason.starts_with("Invalid")) {
    return Hold::doubtful;
  }
  // The reason is that of the partition which Slurm tried last, and another may take the job.
  if (contains(job.partitions, ',')) {
    return Hold::passes;
  }
  // Most of the time, a sentence stands in for the two codes that end in NotAllowed.
  if (is_one_of(reason,
                {"PartitionTimeLimit", "MaxMemPerLimit", "QOSNotAllowed", "AccountNotAllowed"}) ||
      contains_any(reason, {"use this partition", "QOSMin", "PerJob", "PerNode"})) {
    return Hold::never_passes;
  }
  // Nodes that are down can cause these too.
  return is_one_of(reason, {"PartitionNodeLimit", "PartitionConfig"}) ? Hold::doubtful
                                                                      : Hold::passes;
}

Result<std::string> find_gres_type(std::string_view gres, std::string_view name,
                                   const std::string& kind) {
  std::set<std::string> types;
  // An entry is NAME:COUNT or NAME:TYPE:COUNT, and may end in sockets, such as (S:0,1).
  for (const std::string& entry : split(replace_all(std::string(gres), "\n", ","), ',')) {
    const std::vector<std::string> fields = split(entry.substr(0, entry.find('(')), ':');
    if (fields.size() >= 3 && fields[0] == name &&
        kind_matches(kind_name(kind), kind_name(fields[1]))) {
      types.insert(fields[1]);
    }
  }
  if (types.empty() || types.contains(kind)) {
    return kind;
  }
  const auto same = std::ranges::find(types, kind_name(kind), kind_name);
  if (same == types.end() && types.size() > 1) {
    return bad_input("Slurm takes one kind of device, and {} could be any of {}", quote(kind),
                     fmt::join(types, ", "));
  }
  return same == types.end() ? *types.begin() : *same;
}

std::optional<std::string> option_in(std::span<const std::string> flags,
                                     std::initializer_list<std::string_view> names) {
  std::optional<std::string> value;
  for (std::size_t i = 0; i < flags.size(); ++i) {
    for (const std::string_view name : names) {
      const std::string joined = std::string(name) + (name.starts_with("--") ? "=" : "");
      if (flags[i] == name && i + 1 < flags.size()) {
        value = flags[i + 1];
      } else if (flags[i].starts_with(joined)) {
        value = flags[i].substr(joined.size());
      }
    }
  }
  return value;
}

}  // namespace troupe
