#include "actors/process/scratch.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>
#include <mutex>

#include "actors/base/hash.hpp"
#include "actors/base/machine.hpp"

namespace troupe {
namespace {

/// The sticky bit says that a keeper has locked the folder, so that a new one is not taken for
/// abandoned.
constexpr mode_t guarded_mode = S_ISVTX | S_IRWXU;

Fd lock_scratch(const Path& folder, int how) {
  Fd opened = open_file(folder, O_RDONLY | O_DIRECTORY | O_NOFOLLOW).value_or(Fd());
  return opened && ::flock(opened.get(), how) == 0 ? std::move(opened) : Fd();
}

void remove_abandoned(const Path& parent, const std::string& prefix) {
  for (const std::string& name : matching_files(parent, prefix + "??????")) {
    struct stat status = {};
    if (::lstat((parent / name).c_str(), &status) == 0 && status.st_uid == ::geteuid() &&
        (status.st_mode & S_ISVTX) != 0 && lock_scratch(parent / name, LOCK_EX | LOCK_NB)) {
      remove_tree(parent / name);
    }
  }
}

}  // namespace

Result<Path> make_scratch_folder() {
  const Path parent = environment_variable("TMPDIR").value_or("/tmp");
  // Machines may share TMPDIR, and then need not see each other's locks.
  const std::string prefix =
      fmt::format("troupe-{:08x}-", static_cast<std::uint32_t>(fingerprint(host_name())));
  static std::once_flag cleared;
  std::call_once(cleared, remove_abandoned, parent, prefix);
  std::string pattern = parent / (prefix + "XXXXXX");
  if (::mkdtemp(pattern.data()) == nullptr) {
    return system_failure(fmt::format("cannot create {}", pattern));
  }
  return std::filesystem::absolute(pattern);
}

Fd guard_scratch_folder(const Path& folder) {
  Fd lock = lock_scratch(folder, LOCK_SH);
  if (lock) {
    ::fchmod(lock.get(), guarded_mode);
  }
  return lock;
}

}  // namespace troupe
