#pragma once

#include <array>
#include <condition_variable>
#include <deque>
#include <optional>
#include <thread>

#include "actors/node/assignment_notes.hpp"
#include "actors/store/files/remote_folder.hpp"

namespace troupe {

/// Lends one process two buffers, and writes what it puts there to the run's folder. The buffers
/// are shared memory that this process holds, so a save survives the death of the rank that made
/// it.
class CheckpointWriter {
public:
  struct Buffer {
    int index;
    int fd;
  };

  CheckpointWriter(const pb::StartAssignment& plan, int process, const ArtifactCalls& artifacts,
                   AssignmentNotes& notes)
      : plan_(plan), process_(process), artifacts_(artifacts), notes_(notes) {}
  CheckpointWriter(const CheckpointWriter&) = delete;
  CheckpointWriter& operator=(const CheckpointWriter&) = delete;
  /// Waits until every save has been written.
  ~CheckpointWriter();

  /// Returns a free buffer, or nothing while both are in use. An unsharded save that is still
  /// waiting is dropped for the newer one. A sharded one is not, as other ranks may have written
  /// their parts.
  Result<std::optional<Buffer>> claim();
  void write(int buffer, std::uint64_t size, pb::SavedState part);

private:
  struct Filled {
    int buffer;
    std::uint64_t size;
    pb::SavedState part;
  };

  void work();
  Result<> send(const Filled& filled);
  void discard(const pb::SavedState& part);

  const pb::StartAssignment& plan_;
  int process_;
  const ArtifactCalls& artifacts_;
  AssignmentNotes& notes_;
  std::array<Fd, 2> buffers_;

  std::mutex mutex_;
  std::condition_variable changed_;
  /// The first is being written.
  std::deque<Filled> queue_;
  std::uint64_t saves_ = 0;
  bool ending_ = false;
  std::thread thread_;
};

/// Which parts a node downloads. Its own ranks' are enough until one of them asks for all.
enum class Fetch : std::uint8_t { none, ours, all };

/// Makes parts of the plan's checkpoint readable, and returns their folder. `root` is the run's
/// folder, or the local stand-in for it that they are downloaded to.
Result<Path> restore_checkpoint(const pb::StartAssignment& plan, const Path& root, Fetch fetch,
                                const ArtifactCalls& artifacts);

}  // namespace troupe
