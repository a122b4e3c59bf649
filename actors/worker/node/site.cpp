#include "actors/worker/node/site.hpp"

#include <fcntl.h>
#include <sys/file.h>

#include <cerrno>
#include <thread>

#include "actors/base/hash.hpp"
#include "actors/base/machine.hpp"
#include "actors/base/text.hpp"
#include "actors/runtime/process/memory_guard.hpp"
#include "actors/worker/node/private_folders.hpp"
#include "actors/worker/node/python_package.hpp"

namespace troupe {
namespace {

/// The keepers of a node that has just been killed need a moment to end their programs.
constexpr Duration keepers_limit = 2s;

bool try_lock(const Fd& file) { return ::flock(file.get(), LOCK_EX | LOCK_NB) == 0; }

/// `owner` is held by the node alone, which tells a living one from its last keepers.
Result<bool> claim(Site& site) {
  TRY(make_folders(site.folder));
  // A node deletes what it finds in there.
  if (!std::filesystem::is_empty(site.folder) && !path_exists(site.folder / "owner")) {
    return bad_input("{} holds other files; a node needs a folder of its own",
                     site.folder.string());
  }
  // It holds copies of users' `files`, and their logs.
  make_private(site.folder);
  site.owner = TRY(open_file(site.folder / "owner", O_RDWR | O_CREAT));
  site.lock = TRY(open_file(site.folder / "lock", O_RDWR | O_CREAT));
  if (!try_lock(site.owner)) {
    return errno == EWOULDBLOCK ? Result<bool>(false)
                                : system_failure("cannot lock " + site.folder.string());
  }
  for (const Instant start = Clock::now(); !try_lock(site.lock); std::this_thread::sleep_for(5ms)) {
    if (Clock::now() - start > keepers_limit) {
      return false;
    }
  }
  return true;
}

}  // namespace

Result<std::shared_ptr<Site>> Site::open(const Path& folder, std::uint64_t cache_size) {
  auto site = std::make_shared<Site>();
  site->folder = std::filesystem::absolute(folder);
  for (int copy = 2; !TRY(claim(*site)); ++copy) {
    site->folder = fmt::format("{}-{}", std::filesystem::absolute(folder).string(), copy);
  }
  std::string seed = read_file(site->folder / "lineage", 100).value_or("");
  if (seed.empty()) {
    seed = to_hex(random_bytes(16));
    TRY(write_file(site->folder / "lineage", {seed}));
  }
  // A copy of the folder, as in a machine's image, must not pass for the same node.
  const std::string lineage = sha256(
      {seed, host_name(), site->folder.string(), read_file("/etc/machine-id", 100).value_or("")});
  site->incarnation = to_hex(lineage.substr(0, 8)) + '/' + to_hex(random_bytes(8));
  TRY(make_folders(site->work()));
  // What has a record holds output that has yet to be delivered.
  for (const std::string& name : matching_files(site->work(), "*")) {
    if (!read_record(site->work() / name)) {
      clear_place(site->work() / name);
    }
  }
  TRY(unpack_python_package(site->python()));
  site->cache_size = cache_size;
  site->cgroup = claim_memory_cgroup();
  site->environment = current_environment();
  return site;
}

}  // namespace troupe
