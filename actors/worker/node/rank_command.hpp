#pragma once

#include <optional>

#include "actors/base/command.hpp"
#include "actors/worker/node/frameworks.hpp"
#include "actors/worker/node/site.hpp"
#include "messages/keeper.pb.h"

namespace troupe {

/// What a node has prepared for all the processes of a task.
struct Stage {
  Path folder;
  /// With `output_dir`.
  Placeholders values;
  Path checkpoint;
  Path checkpoint_dir;
  pb::Meeting meeting;
  std::unique_ptr<Framework> framework;
};

struct RankCommand {
  std::vector<std::string> argv;
  Environment environment;
  std::optional<pb::Spare> spare;
};

/// `channel` is the name of the process's RankChannel.
RankCommand command_for(const RankInWorld& rank, const Stage& stage, const Site& site,
                        const std::string& channel);

}  // namespace troupe
