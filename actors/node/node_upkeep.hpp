#pragma once

#include <mutex>

#include <atomic>
#include "actors/node/input_cache.hpp"
#include "actors/node/node_directory.hpp"
#include "actors/node/private_folders.hpp"

namespace troupe {

/// How many processes a node may run at once, within its limit on descriptors.
std::uint32_t max_processes();

/// Keeps a node's folder within its bounds, and says what the node can take on. Every call may
/// block on the disk. Any thread may use it.
class NodeUpkeep {
public:
  explicit NodeUpkeep(std::shared_ptr<const NodeDirectory> directory)
      : directory_(std::move(directory)) {}

  [[nodiscard]] const NodeDirectory& directory() const { return *directory_; }
  PlaceLocks& places() { return places_; }
  InputCache& inputs() { return inputs_; }

  /// Unless it is `thorough`, it writes nothing to a disk that says it has room.
  pb::NodeHealth check_health(bool thorough);
  /// Whether a program that writes in the node's folder has just been short of room there.
  [[nodiscard]] bool is_full() const;
  /// Finds a quota or a read-only mount too, which show only when something is written.
  [[nodiscard]] Result<> try_writing() const;

  /// Copies `files`. The copy counts as the node's own use of its disk until `forget_copy`.
  Result<> copy_files(const pb::StartAssignment& plan, const Path& target,
                      const FetchChunks& fetch);
  void forget_copy(const pb::StartAssignment& plan);

  /// Delivers the output that assignments have left behind, and deletes their other files. It
  /// delivers only that of runs below `store`, the coordinator's folder.
  void clear_leftovers(const Path& store, const ArtifactCalls& coordinator);

private:
  void trim_cache(std::uint64_t most);
  /// Empties the cache if the copies that are under way may need its room.
  void make_room();

  std::shared_ptr<const NodeDirectory> directory_;
  PlaceLocks places_;
  InputCache inputs_{directory_->work(), places_};
  std::atomic<std::uint64_t> being_copied_ = 0;
  std::mutex mutex_;
  /// The sizes of the copies, by token.
  std::map<std::uint64_t, std::uint64_t> copies_;
  /// The size of the cache, unless it may have changed.
  std::optional<std::uint64_t> cached_;
  /// The places whose output could not be delivered, of which the log has told.
  std::set<Path> stuck_;
};

}  // namespace troupe
