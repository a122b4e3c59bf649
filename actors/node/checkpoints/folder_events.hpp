#pragma once

#include <map>
#include <string>
#include <vector>

#include "actors/base/files.hpp"

namespace troupe {

/// Hears of what this machine's processes do to the files below a folder. It may miss events, as
/// when a user's inotify watches are used up, so its owner also has to look for itself.
class FolderEvents {
public:
  enum class Kind : std::uint8_t { closed, moved_in, removed };

  struct Event {
    Kind kind;
    /// Relative to the watched folder.
    std::string path;
  };

  explicit FolderEvents(Path folder);

  /// Adds a folder within it. Those that appear later are added as they are heard of.
  void watch(const std::string& path);
  /// Readable when there are events.
  [[nodiscard]] int fd() const { return inotify_.get(); }
  std::vector<Event> take();

private:
  Path folder_;
  Fd inotify_;
  std::map<int, std::string> paths_;
};

}  // namespace troupe
