#pragma once

#include <functional>
#include <optional>

#include "actors/experiment/command.hpp"
#include "actors/node/file_edits.hpp"
#include "actors/node/frameworks.hpp"
#include "actors/node/node_directory.hpp"
#include "messages/keeper.pb.h"

namespace troupe {

/// What a node has prepared for all the processes of an assignment.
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
  pb::Rendezvous rendezvous;
  std::unique_ptr<Framework> framework;
  /// A job's has only the route.
  pb::ProcessSetup service;
};

struct RankCommand {
  std::vector<std::string> argv;
  Environment environment;
  std::optional<pb::Spare> spare;
};

/// Libraries take RANK and its kin to mean that a launcher has started their peers. A job of one
/// process must look as it does in a shell, unless it names a framework.
bool is_ranked(const pb::StartAssignment& assignment, const Framework& framework);

/// Those that `env` takes from the submitter.
void add_passed_variables(Environment& environment, const pb::StartAssignment& assignment);

/// With its values and the trial's arguments, before any file is redirected.
std::vector<std::string> words_of(const pb::StartAssignment& assignment,
                                  const pb::ProcessPlan& process, const Stage& stage,
                                  const NodeDirectory& directory);

/// `channel` is the name of the process's PythonListener.
RankCommand command_for(const RankInWorld& rank, const Stage& stage, const NodeDirectory& directory,
                        const std::string& channel);

}  // namespace troupe
