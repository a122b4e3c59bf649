#pragma once

#include "actors/node/assignment_notes.hpp"
#include "actors/store/files/remote_folder.hpp"
#include "tests/simulation/referee.hpp"

namespace troupe::simulation {

/// One node's `checkpoint_dir`, which holds a file whose size is the step. It copies each save as
/// CheckpointMirror does: in step with the attempt's other nodes, by way of the job manager, and
/// into the real artifact store.
class SimulatedSaves {
public:
  /// `store` is the coordinator's folder, which takes writes while `store_works`.
  SimulatedSaves(const pb::StartAssignment& plan, AssignmentNotes& notes, Referee& referee,
                 const Path& store, std::function<bool()> store_works);

  /// Returns the step to go on from, or nothing while the store does not work.
  std::optional<int> restore();
  void begin_save(int step);
  void take(const pb::MirrorSteps& steps) { reached_by_all_ = steps.reached_by_all(); }
  /// Does what can be done now. Returns whether every node has stored the save.
  bool advance();

private:
  void take_step();

  const pb::StartAssignment& plan_;
  AssignmentNotes& notes_;
  Referee& referee_;
  Path folder_;
  ArtifactCalls calls_;
  FileVersions stored_;
  int step_ = 0;
  /// Each copy takes two steps of the mirror: every node is ready, and every node has delivered.
  std::uint64_t reached_ = 0;
  std::uint64_t reached_by_all_ = 0;
};

}  // namespace troupe::simulation
