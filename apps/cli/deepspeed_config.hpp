#pragma once

// What `troupe lr-schedule` needs of a DeepSpeed configuration. The rest is DeepSpeed's business.

#include <optional>

#include "actors/base/files.hpp"
#include "actors/base/yaml.hpp"
#include "apps/cli/commands.hpp"
#include "messages/schema.pb.h"

namespace troupe {

struct DeepSpeedSchedule {
  /// Absent for a constant rate.
  std::optional<pb::Part> scheduler;
  /// The optimizer's, if the file gives a number.
  std::optional<double> base_lr;
  bool has_beta1 = true;
  std::optional<double> steps;
  /// How many groups of parameters the scheduler lists rates for.
  std::size_t groups = 1;
};

/// As DeepSpeed would parse it, or else as YAML. It may turn out to be an experiment.
Result<yaml::Node> parse_configuration(const Path& file);

/// Fills in each "auto" from `options`, as Hugging Face's Trainer does from its arguments.
Result<DeepSpeedSchedule> read_deepspeed_schedule(const yaml::Node& root,
                                                  const ScheduleOptions& options,
                                                  const Registry& registry);

}  // namespace troupe
