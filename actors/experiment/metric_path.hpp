#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "messages/experiment.pb.h"

namespace troupe {

/// The rest of `metric.file`, if that starts with the job's `checkpoint_dir`. Each trial has such a
/// file to itself.
inline std::optional<std::string> metric_file_in_checkpoints(const pb::Metric& metric,
                                                             const pb::Job& job) {
  using std::filesystem::path;
  const path rest = path(metric.file())
                        .lexically_normal()
                        .lexically_relative(path(job.checkpoint_dir()).lexically_normal());
  const bool inside =
      metric.has_file() && job.has_checkpoint_dir() && !rest.empty() && *rest.begin() != "..";
  return inside ? std::optional(rest.string()) : std::nullopt;
}

}  // namespace troupe
