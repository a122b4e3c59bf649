#pragma once

#include <functional>
#include <optional>

#include "actors/base/command.hpp"
#include "actors/worker/node/file_edits.hpp"
#include "actors/worker/node/frameworks.hpp"
#include "actors/worker/node/site.hpp"
#include "messages/keeper.pb.h"

namespace troupe {

/// What a node has prepared for all the processes of a task.
struct Stage {
  Path folder;
  /// With `output_dir`.
  Placeholders values;
  WordLists lists;
  FileEdits edits;
  Path checkpoint;
  /// Downloads the parts of `checkpoint` that other nodes saved, if this node lacks them.
  std::function<Result<>()> fetch_all_parts;
  Path checkpoint_dir;
  /// Unless it is empty, a trial sees its own `checkpoint_dir` in this folder's place.
  Path shared_checkpoint_dir;
  pb::Meeting meeting;
  std::unique_ptr<Framework> framework;
};

struct RankCommand {
  std::vector<std::string> argv;
  Environment environment;
  std::optional<pb::Spare> spare;
};

/// Libraries take RANK and its kin to mean that a launcher has started their peers. A job of one
/// process must look as it does in a shell, unless it names a framework.
bool is_ranked(const pb::StartTask& task, const Framework& framework);

/// With its values and the trial's arguments, before any file is redirected.
std::vector<std::string> words_of(const pb::StartTask& task, const pb::ProcessPlan& process,
                                  const Stage& stage, const Site& site);

/// `channel` is the name of the process's RankChannel.
RankCommand command_for(const RankInWorld& rank, const Stage& stage, const Site& site,
                        const std::string& channel);

}  // namespace troupe
