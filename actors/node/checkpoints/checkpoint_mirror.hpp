#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>

#include "actors/node/checkpoints/checkpoint_watcher.hpp"

namespace troupe {

/// Keeps a copy of a job's `checkpoint_dir` in the run's folder, and restores it before a restart.
///
/// The copy is always a complete save. A CheckpointWatcher copies each save to the node's disk, and
/// a thread here sends the latest, however long that takes.
///
/// Several nodes send their parts of a save together. After each of three steps, a node waits for
/// all the others: it has a save; that save is still what its folder holds; it has delivered its
/// part. So the parts are of one instant, and nothing is published once a node's processes have
/// died.
class CheckpointMirror {
public:
  struct Setup {
    /// Takes the files' bytes. They go straight to the run's folder if this node can reach it.
    ArtifactCalls artifacts;
    /// Only the coordinator publishes files, so a node that was cut off publishes nothing.
    ArtifactCalls coordinator;
    Path scratch;
    /// The file that holds a pb::LastSave, for the node's next process to find.
    Path last_save;
  };

  CheckpointMirror(const pb::StartAssignment& plan, CheckpointFolder folder, Setup setup,
                   AssignmentNotes& notes);
  CheckpointMirror(const CheckpointMirror&) = delete;
  CheckpointMirror& operator=(const CheckpointMirror&) = delete;
  ~CheckpointMirror();

  [[nodiscard]] const CheckpointFolder& folder() const { return folder_; }
  /// Valid only after `start`.
  CheckpointWatcher& watcher() { return *watcher_; }

  /// Puts the latest whole save in the folder, so that all nodes start from the same files.
  Result<> restore();
  /// Begins to watch and send. All nodes must have restored first, as they may share the folder.
  void start(const pb::Rendezvous& rendezvous);
  void take(const pb::MirrorSteps& steps);
  /// Call it once this node's processes have ended. It waits until the other nodes' have, or until
  /// `gives_up`, and returns the part that is left to deliver, if any.
  std::optional<OutgoingPart> finish(const std::function<bool()>& gives_up);
  /// Call it after that part has been delivered. If the job was `interrupted` in the middle of a
  /// save, this puts the previous save back.
  Result<> tidy_up(bool interrupted);
  /// Call it after that too, if the job ran in a private copy of `files`. It deletes the files that
  /// the run's folder already has, so that they are not sent again with the output.
  void delete_what_is_stored();

private:
  void send_saves();
  /// Waits for the next save. Returns null once there will be no more.
  std::shared_ptr<const HeldSave> await_save();
  /// Tells the other nodes that this one has taken the next step, and waits until all have. Returns
  /// false if they never will.
  bool take_step(bool call_off);
  [[nodiscard]] OutgoingPart part_for(const HeldSave& save, std::uint64_t copy) const;
  bool send(const HeldSave& save, std::uint64_t copy);
  void note_published(std::shared_ptr<const HeldSave> save);
  void stop_sending();
  [[nodiscard]] std::optional<FileVersions> surviving_save() const;
  /// Holds the number of the last attempt that left the folder with a whole save.
  [[nodiscard]] Path tidy_mark() const { return setup_.last_save.string() + ".tidy"; }

  const pb::StartAssignment& plan_;
  CheckpointFolder folder_;
  Setup setup_;
  AssignmentNotes& notes_;
  /// How many different folders the nodes have. Of nodes that share one, only the first sends.
  std::uint32_t folders_ = 1;
  bool sends_ = true;
  /// What the run's copy has of this node's files.
  FileVersions stored_;
  std::shared_ptr<const HeldSave> published_;
  /// Whether `finish` has taken its last look at the folder, and whether it returned a save.
  bool concluded_ = false;
  bool saved_last_ = false;
  std::uint64_t step_ = 0;

  std::mutex mutex_;
  std::condition_variable changed_;
  pb::MirrorSteps steps_;
  bool ending_ = false;

  std::unique_ptr<CheckpointWatcher> watcher_;
  std::thread thread_;
};

}  // namespace troupe
