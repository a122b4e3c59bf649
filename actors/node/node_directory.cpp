#include "actors/node/node_directory.hpp"

#include <fcntl.h>
#include <sys/file.h>

#include <unistd.h>
#include <cerrno>
#include <thread>

#include "actors/base/hash.hpp"
#include "actors/base/machine.hpp"
#include "actors/node/private_folders.hpp"
#include "actors/process/memory_guard.hpp"
#include "actors/process/python/package.hpp"

namespace troupe {
namespace {

/// The keepers of a node that has just been killed need a moment to end their programs.
constexpr Duration keepers_limit = 2s;

bool try_lock(const Fd& file) { return ::flock(file.get(), LOCK_EX | LOCK_NB) == 0; }

/// `owner` is held by the node alone, which tells a living one from its last keepers.
Result<bool> claim(NodeDirectory& directory) {
  TRY(make_folders(directory.folder));
  // A node deletes what it finds in there.
  if (!std::filesystem::is_empty(directory.folder) && !path_exists(directory.folder / "owner")) {
    return bad_input("{} holds other files; a node needs a folder of its own",
                     directory.folder.string());
  }
  // It holds copies of users' `files`, and their logs.
  make_private(directory.folder);
  directory.owner = TRY(open_file(directory.folder / "owner", O_RDWR | O_CREAT));
  directory.lock = TRY(open_file(directory.folder / "lock", O_RDWR | O_CREAT));
  if (!try_lock(directory.owner)) {
    return errno == EWOULDBLOCK ? Result<bool>(false)
                                : system_failure("cannot lock " + directory.folder.string());
  }
  for (const Instant start = Clock::now(); !try_lock(directory.lock);
       std::this_thread::sleep_for(5ms)) {
    if (Clock::now() - start > keepers_limit) {
      return false;
    }
  }
  // So that a coordinator can stop the node that an earlier one has left on its machine.
  write_all(directory.owner.get(), fmt::format("{:10}", ::getpid()));
  return true;
}

}  // namespace

Result<std::shared_ptr<NodeDirectory>> NodeDirectory::open(const Path& folder,
                                                           std::uint64_t cache_size) {
  auto directory = std::make_shared<NodeDirectory>();
  directory->folder = std::filesystem::absolute(folder);
  for (int copy = 2; !TRY(claim(*directory)); ++copy) {
    directory->folder = fmt::format("{}-{}", std::filesystem::absolute(folder).string(), copy);
  }
  std::string seed = read_file(directory->folder / "lineage", 100).value_or("");
  if (seed.empty()) {
    seed = to_hex(random_bytes(16));
    TRY(write_file(directory->folder / "lineage", {seed}));
  }
  // A copy of the folder, as in a machine's image, must not pass for the same node.
  const std::string lineage = sha256({seed, host_name(), directory->folder.string(),
                                      read_file("/etc/machine-id", 100).value_or("")});
  directory->incarnation = to_hex(lineage.substr(0, 8)) + '/' + to_hex(random_bytes(8));
  TRY(make_folders(directory->work()));
  // What has a record holds output that has yet to be delivered.
  for (const std::string& name : matching_files(directory->work(), "*")) {
    if (!read_record(directory->work() / name)) {
      clear_place(directory->work() / name);
    }
  }

  directory->cache_size = cache_size;
  directory->cgroup = claim_memory_cgroup();
  directory->environment = current_environment();
  return directory;
}

Result<> NodeDirectory::unpack_python() const {
  const std::scoped_lock one_at_a_time(repairing);
  if (!has_python || !path_exists(python() / "troupe/__init__.py")) {
    has_python = false;
    TRY(unpack_python_package(python()));
    has_python = true;
  }
  return {};
}

Result<> NodeDirectory::restore() const {
  if (path_exists(work()) && path_exists(folder / "owner")) {
    return {};
  }
  const std::scoped_lock one_at_a_time(repairing);
  TRY(make_folders(work()));
  make_private(folder);
  // The lineage is not written again. The keepers hold the old lock, so getting a new one would
  // prove nothing about them.
  if (!path_exists(folder / "owner")) {
    owner = TRY(open_file(folder / "owner", O_RDWR | O_CREAT));
    try_lock(owner);
    write_all(owner.get(), fmt::format("{:10}", ::getpid()));
  }
  return {};
}

}  // namespace troupe
