#include "actors/node/checkpoints/folder_events.hpp"

#include <sys/inotify.h>
#include <unistd.h>

#include <array>
#include <cstring>

namespace troupe {

FolderEvents::FolderEvents(Path folder)
    : folder_(std::move(folder)), inotify_(::inotify_init1(IN_NONBLOCK | IN_CLOEXEC)) {
  watch("");
}

void FolderEvents::watch(const std::string& path) {
  constexpr std::uint32_t wanted =
      IN_CLOSE_WRITE | IN_MOVED_TO | IN_DELETE | IN_CREATE | IN_ONLYDIR;
  if (const int watch = ::inotify_add_watch(fd(), (folder_ / path).c_str(), wanted); watch >= 0) {
    paths_[watch] = path;
  }
}

std::vector<FolderEvents::Event> FolderEvents::take() {
  std::vector<Event> events;
  std::array<char, 1 << 14> buffer{};
  for (ssize_t size = 0; (size = ::read(fd(), buffer.data(), buffer.size())) > 0;) {
    for (const char* at = buffer.data(); at < buffer.data() + size;) {
      inotify_event event{};
      std::memcpy(&event, at, sizeof event);
      const std::string name = event.len > 0 ? at + sizeof event : "";
      at += sizeof event + event.len;
      if ((event.mask & IN_IGNORED) != 0) {
        paths_.erase(event.wd);
      }
      if (name.empty() || !paths_.contains(event.wd)) {
        continue;
      }
      const std::string path = Path(paths_.at(event.wd)) / name;
      if ((event.mask & IN_ISDIR) != 0 && (event.mask & IN_DELETE) == 0) {
        watch(path);
      }
      // A new folder counts as a close, since files may be closed in it before it is watched.
      if ((event.mask & IN_CLOSE_WRITE) != 0 || event.mask == (IN_CREATE | IN_ISDIR)) {
        events.push_back({Kind::closed, path});
      } else if ((event.mask & IN_CREATE) == 0) {
        events.push_back({(event.mask & IN_DELETE) != 0 ? Kind::removed : Kind::moved_in, path});
      }
    }
  }
  return events;
}

}  // namespace troupe
