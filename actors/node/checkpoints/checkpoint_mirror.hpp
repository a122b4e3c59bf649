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
/// The copy is always a whole state that the folder had. Its watcher holds each save on the node,
/// and a thread here sends the latest, however long that takes.
///
/// Several nodes send one set together, in three steps that each waits for all the others to take:
/// it has a save; that save is still what its folder holds; it has delivered its part. So their
/// parts are of one instant, and a node whose processes have died lets no further set through.
class CheckpointMirror {
public:
  struct Setup {
    /// For the bytes, which go straight to the run's folder where this node can reach it.
    ArtifactCalls artifacts;
    /// Only this publishes them, so a node that was cut off publishes nothing.
    ArtifactCalls coordinator;
    Path scratch;
    /// A pb::LastSave, which outlives this process.
    Path last_save;
  };

  CheckpointMirror(const pb::StartAssignment& plan, CheckpointFolder folder, Setup setup,
                   AssignmentNotes& notes);
  CheckpointMirror(const CheckpointMirror&) = delete;
  CheckpointMirror& operator=(const CheckpointMirror&) = delete;
  ~CheckpointMirror();

  [[nodiscard]] const CheckpointFolder& folder() const { return folder_; }
  /// Once it has been started.
  CheckpointWatcher& watcher() { return *watcher_; }

  /// Puts the latest whole save in the folder, so that all nodes start from the same files.
  Result<> restore();
  /// Once all nodes have done that, as they may share the folder.
  void start(const pb::Rendezvous& rendezvous);
  void take(const pb::MirrorSteps& steps);
  /// Once this node's processes have ended, waits until those of the others have, or until
  /// `gives_up`. Returns the part that is left to deliver, if any.
  std::optional<OutgoingPart> finish(const std::function<bool()>& gives_up);
  /// After that part has been delivered. If the job was `interrupted` in the middle of a save, the
  /// folder gets the one before.
  Result<> tidy_up(bool interrupted);
  /// Also after that, for a private copy of `files`: the next attempt gets these files from the
  /// run's copy, so they need not cross the link a second time with the output.
  void delete_what_is_stored();

private:
  void send_saves();
  /// Null once there will be no more.
  std::shared_ptr<const HeldSave> await_save();
  /// Tells the other nodes, and waits for them. False if they will never get there.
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
  /// How many different folders the nodes have, and whether this is the first node to have its own.
  std::uint32_t folders_ = 1;
  bool sends_ = true;
  /// What the run's copy has of this node's files.
  FileVersions stored_;
  std::shared_ptr<const HeldSave> published_;
  /// What `finish` has done: taken a last look at the folder; returned a part that holds a save.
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
