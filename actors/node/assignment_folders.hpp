#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "actors/node/assignment_notes.hpp"
#include "actors/node/node_upkeep.hpp"
#include "actors/node/private_folders.hpp"
#include "actors/node/process_launcher.hpp"
#include "actors/node/rank_command.hpp"

namespace troupe {

/// The folders of one assignment on its node: the copy of `files`, the output and the inputs. It
/// fills them before the processes start, and sends back what has changed once they have ended.
class AssignmentFolders {
public:
  /// Calls its argument again for as long as it is worth waiting for the coordinator's disk.
  using UntilStored = std::function<Result<>(const std::function<Result<>()>&)>;

  /// How the assignment's processes ended.
  enum class Ending : std::uint8_t { succeeded, interrupted, disk_failed };

  AssignmentFolders(const pb::StartAssignment& plan, NodeUpkeep& upkeep, AssignmentNotes& notes,
                    UntilStored until_stored);

  /// Finds out whether the run's folder can be written from here. It comes before all else.
  void locate(const NodeAddresses& where);
  /// Waits until an earlier attempt that was given up has left the place.
  void take();
  /// Adds the inputs' folders to `stage.values`. `saves` reaches the run's folder by the shortest
  /// way, and `artifacts` through the coordinator.
  Result<> fill(Stage& stage, const ArtifactCalls& artifacts, const ArtifactCalls& saves);
  /// Clears the place once the changes are stored. `log` is told of what cannot be sent.
  Result<> send_back(Ending ending, const ArtifactCalls& artifacts, const ArtifactCalls& saves,
                     Spool& log);
  void release();

  /// The same for every attempt, so that paths that a job has saved stay good.
  [[nodiscard]] const Path& place() const { return place_; }
  [[nodiscard]] Path output() const;
  /// Where the command will look for its checkpoints.
  [[nodiscard]] Path named_checkpoint_folder(const Stage& stage) const;
  [[nodiscard]] bool shares_run_folder() const { return shares_run_folder_; }
  [[nodiscard]] bool has_files() const { return !plan_.files().chunks().empty(); }
  /// Whether the job writes to the node's own disk.
  [[nodiscard]] bool are_private() const { return has_files() || !shares_run_folder_; }
  [[nodiscard]] bool are_filled() const { return record_.has_value(); }

private:
  /// Has the coordinator close the earlier attempts, and set aside what this one must not find.
  Result<> begin_attempt(const Stage& stage, const ArtifactCalls& artifacts,
                         const ArtifactCalls& saves);
  /// Finds out whether the trial's earlier stage has left anything to go on from.
  Result<> check_origin(const ArtifactCalls& saves);

  const pb::StartAssignment& plan_;
  NodeUpkeep& upkeep_;
  AssignmentNotes& notes_;
  UntilStored until_stored_;
  Path place_;
  bool shares_run_folder_ = false;
  std::optional<pb::PrivateFolders> record_;
  /// Holds the node's copies of the inputs.
  std::vector<std::shared_ptr<const Path>> inputs_;
};

}  // namespace troupe
