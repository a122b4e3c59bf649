#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include "actors/base/files.hpp"

namespace troupe {

/// A smaller object is kept and passed as bytes, since a process has only so many descriptors.
inline constexpr std::size_t smallest_shared_object = std::size_t{256} << 10;

/// The objects on one node. Large ones are in shared memory, and the least recently used move to
/// disk when that is full. No file has a name, so nothing outlives the node's process. Any thread
/// may use it.
class ObjectCache {
public:
  /// The run, and the object within it.
  using Key = std::pair<std::uint64_t, std::uint64_t>;

  struct Limits {
    /// Reads TROUPE_OBJECT_MEMORY and TROUPE_OBJECT_DISK.
    static Result<Limits> of_this_machine();

    std::uint64_t memory = 0;
    std::uint64_t disk = 0;
  };

  struct Content {
    std::uint64_t size = 0;
    /// One of these two.
    std::string bytes = {};
    Fd file = {};
  };

  ObjectCache(Path spill_folder, Limits limits)
      : folder_(std::move(spill_folder)), limits_(limits) {}

  /// Fails if an object of this size could not be kept now.
  Result<> check_room(std::uint64_t size);
  Result<> add(Key key, Content content);
  /// Null if it is not here.
  std::shared_ptr<const Content> find(Key key);
  /// By object.
  std::map<std::uint64_t, std::uint64_t> sizes(std::uint64_t run);
  void drop(Key key);
  void drop_run(std::uint64_t run);

private:
  struct Entry {
    std::shared_ptr<const Content> content;
    std::uint64_t last_use = 0;
    bool spilled = false;
  };

  using Entries = std::map<Key, Entry>;

  /// Nothing once the objects in memory are within their limit.
  std::optional<std::pair<Key, std::shared_ptr<const Content>>> next_to_spill();
  Result<> spill(Key key, const Content& content);
  Entries::iterator erase(Entries::iterator entry);
  [[nodiscard]] Failure full(std::uint64_t size) const;

  Path folder_;
  Limits limits_;
  /// One thread spills at a time, and does not hold up readers meanwhile.
  std::mutex spilling_;
  std::mutex mutex_;
  Entries entries_;
  std::uint64_t in_memory_ = 0;
  std::uint64_t on_disk_ = 0;
  std::size_t files_ = 0;
  std::uint64_t uses_ = 0;
};

}  // namespace troupe
