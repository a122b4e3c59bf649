#include "actors/worker/node/checkpoint_mirror.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/statfs.h>

#include <cerrno>
#include <csignal>

#include "actors/base/machine.hpp"
#include "actors/runtime/files/folder.hpp"

namespace troupe {
namespace {

constexpr Duration scan_interval = 200ms;
/// From a process's closing its files as it dies, until that is known here.
constexpr Duration time_to_notice = 100ms;
/// Where the file system cannot tell who writes, a file counts as closed after this long.
constexpr double seconds_to_settle = 2;
/// From an exception to the exit that it causes.
constexpr double seconds_to_exit = 10;
constexpr const char* aside_name = ".set-aside";

bool same(const pb::FileEntry& one, const pb::FileEntry& other) {
  return one.size() == other.size() && one.modified() == other.modified();
}

bool has(const std::map<std::string, pb::FileEntry>& files, const std::string& path,
         const pb::FileEntry& version) {
  const auto found = files.find(path);
  return found != files.end() && same(found->second, version);
}

double seconds_of(const pb::FileEntry& file) { return static_cast<double>(file.modified()) / 1e9; }

/// The kernel refuses a read lease while anyone has the file open for writing.
bool can_lease(int fd) {
  // Should a writer come during the lease, the default signal would end this process.
  ::fcntl(fd, F_SETSIG, SIGURG);
  return ::fcntl(fd, F_SETLEASE, F_RDLCK) == 0 && ::fcntl(fd, F_SETLEASE, F_UNLCK) == 0;
}

/// On a network file system, a lease would say nothing of writers on other machines.
bool leases_work_in(const Path& folder) {
  struct statfs kind = {};
  constexpr std::array<std::int64_t, 7> local{
      EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC,       BTRFS_SUPER_MAGIC, F2FS_SUPER_MAGIC,
      TMPFS_MAGIC,      OVERLAYFS_SUPER_MAGIC, 0x2fc12fc1 /* ZFS */};
  return ::statfs(folder.c_str(), &kind) == 0 && std::ranges::count(local, kind.f_type) > 0;
}

bool still_is(int fd, const pb::FileEntry& file) {
  struct stat status = {};
  return ::fstat(fd, &status) == 0 && static_cast<std::uint64_t>(status.st_size) == file.size() &&
         status.st_mtim.tv_sec * 1'000'000'000 + status.st_mtim.tv_nsec == file.modified();
}

}  // namespace

CheckpointMirror::CheckpointMirror(const pb::StartTask& plan, Path folder, DepotCalls depot,
                                   DepotCalls coordinator, TaskNotes& notes)
    : plan_(plan),
      folder_(std::move(folder)),
      copy_(mirror_path(plan.id().unit())),
      depot_(std::move(depot)),
      coordinator_(std::move(coordinator)),
      notes_(notes) {}

void CheckpointMirror::start() {
  leases_work_ = leases_work_in(folder_);
  thread_ = std::jthread([this](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      copy_and_warn(false);
      std::unique_lock lock(mutex_);
      never_.wait_for(lock, stop, scan_interval, [] { return false; });
    }
  });
}

void CheckpointMirror::note_exception() {
  const std::scoped_lock lock(mutex_);
  exception_at_ = wall_time();
}

void CheckpointMirror::note_crash(double earliest, double latest) {
  const std::scoped_lock lock(mutex_);
  crashes_.emplace_back(earliest, latest);
}

void CheckpointMirror::finish() {
  if (thread_.joinable()) {
    thread_ = {};
    exception_at_ = 0;
    copy_and_warn(true);
  }
}

Result<CheckpointMirror::Files> CheckpointMirror::scan() const {
  Listing listing;
  listing.with_times = true;
  TRY(list_below(folder_, "", listing, [](const Path& path) {
    return path.filename() != aside_name && !path.string().ends_with(partial_suffix);
  }));
  Files files;
  for (const pb::FileEntry& entry : listing.entries) {
    if (!entry.folder()) {
      files.emplace(entry.path(), entry);
    }
  }
  return files;
}

// ---- Restoring

Result<> CheckpointMirror::restore() {
  TRY(make_folders(folder_));
  if (plan_.id().attempt() == 1) {
    return {};
  }
  for (const pb::FileEntry& entry : TRY(list_all(depot_, plan_.id().run(), copy_))) {
    if (!entry.folder() && !entry.path().ends_with(partial_suffix)) {
      copied_.emplace(entry.path().substr(copy_.size() + 1), entry);
    }
  }
  const Files here = TRY(scan());
  for (const auto& [path, file] : here) {
    // Without a copy, what was there before the run is all that it can start from.
    if (!has(copied_, path, file) && (!copied_.empty() || seconds_of(file) > plan_.submitted())) {
      TRY(set_aside(path));
    }
  }
  for (const auto& [path, file] : copied_) {
    if (!has(here, path, file)) {
      TRY(download_file(depot_, plan_.id().run(), file, folder_, path));
    }
  }
  return {};
}

Result<> CheckpointMirror::set_aside(const std::string& path) {
  // Beside the folder, where a script that lists it will not look; inside, if that is a mount.
  for (const Path& aside : {Path(folder_.string() + aside_name), folder_ / aside_name}) {
    if (make_folders((aside / path).parent_path()) &&
        (rename_file(folder_ / path, aside / path) || !path_exists(folder_ / path))) {
      for (Path above = Path(path).parent_path();
           !above.empty() && ::rmdir((folder_ / above).c_str()) == 0;) {
        above = above.parent_path();
      }
      notes_.warn(fmt::format("what checkpoint_dir held beyond its last sound copy is now in {}",
                              aside.string()));
      return {};
    }
  }
  return system_failure("cannot move " + (folder_ / path).string());
}

// ---- Copying

void CheckpointMirror::copy_and_warn(bool last) {
  if (const Result<> done = without_throwing([&] { return copy(last); }); !done) {
    notes_.warn("checkpoint_dir is not being copied: " + done.error().message);
  }
}

Result<> CheckpointMirror::copy(bool last) {
  const auto found = scan();
  // The job may have deleted a folder meanwhile.
  if (!found && !last) {
    return {};
  }
  const Files here = TRY(Result<Files>(found));
  // All are looked at before any is sent, so that a crash during a long upload taints none.
  std::vector<const pb::FileEntry*> closed;
  std::size_t changed = 0;
  for (const auto& [path, file] : here) {
    if (!has(copied_, path, file)) {
      ++changed;
      if (TRY(is_closed(file, last))) {
        closed.push_back(&file);
      }
    }
  }
  const auto all_trusted = [&] {
    return std::ranges::all_of(closed, [this](const auto* file) { return trusted(*file); });
  };
  // Files that came together may belong together, so one in doubt holds back all.
  if (!all_trusted()) {
    return {};
  }
  std::vector<Sent> sent;
  for (const pb::FileEntry* file : closed) {
    if (auto piece = TRY(send(*file))) {
      sent.emplace_back(file, std::move(*piece));
    }
  }
  if (!sent.empty() && !last) {
    std::this_thread::sleep_for(time_to_notice);
  }
  const bool left_out = sent.size() < changed;
  return all_trusted() ? publish(here, std::move(sent), left_out) : Result<>();
}

Result<> CheckpointMirror::publish(const Files& here, std::vector<Sent> sent, bool left_out) {
  // A file that names the latest checkpoint is written after that, and must appear after it.
  std::ranges::sort(sent, {}, [](const auto& one) { return one.first->modified(); });

  pb::WriteFiles request;
  request.set_run(plan_.id().run());
  for (const auto& [file, piece] : sent) {
    *request.add_pieces() = piece;
  }
  // An old checkpoint stays until its successor is there.
  const auto gone = [&](const auto& entry) {
    return !here.contains(entry.first) && (!sent.empty() || (!left_out && !here.empty()));
  };
  for (const auto& entry : copied_) {
    if (gone(entry)) {
      request.add_remove(copy_ + '/' + entry.first);
    }
  }
  if (sent.empty() && request.remove().empty()) {
    return {};
  }
  TRY(coordinator_.write(request));
  std::erase_if(copied_, gone);
  std::erase_if(seen_closed_, gone);
  for (const auto& [file, piece] : sent) {
    copied_[file->path()] = *file;
  }
  notes_.change([](pb::TaskState& state) { state.set_mirrored(true); });
  notes_.hurry();
  return {};
}

Result<bool> CheckpointMirror::is_closed(const pb::FileEntry& file, bool last) {
  const auto fd = open_file(folder_ / file.path(), O_RDONLY);
  if (!fd) {
    return path_exists(folder_ / file.path()) ? Failure(fd.error()) : Result<bool>(false);
  }
  const bool leased = leases_work_ && can_lease(fd->get());
  const bool open_for_writing = leases_work_ && !leased && errno == EAGAIN;
  if (open_for_writing || !still_is(fd->get(), file)) {
    return false;
  }
  Sighting& seen = seen_closed_[file.path()];
  if (!same(seen.file, file)) {
    seen = {file, wall_time() + (leased ? 0 : seconds_to_settle)};
  }
  return last || seen.at <= wall_time();
}

Result<std::optional<pb::FilePiece>> CheckpointMirror::send(const pb::FileEntry& file) {
  const auto fd = open_file(folder_ / file.path(), O_RDONLY);
  if (!fd || !still_is(fd->get(), file)) {
    return std::nullopt;
  }
  pb::FileEntry entry = file;
  entry.set_path(copy_ + '/' + file.path());
  auto piece = upload_unfinished(depot_, plan_.id().run(), entry, fd->get());
  if (!still_is(fd->get(), file)) {
    return std::nullopt;
  }
  return TRY(std::move(piece));
}

bool CheckpointMirror::trusted(const pb::FileEntry& file) {
  const double seen = seen_closed_.at(file.path()).at + to_seconds(time_to_notice);
  const std::scoped_lock lock(mutex_);
  const auto spared_by = [&](const std::pair<double, double>& crash) {
    return seen < crash.first || seconds_of(file) > crash.second;
  };
  return std::ranges::all_of(crashes_, spared_by) &&
         (wall_time() > exception_at_ + seconds_to_exit ||
          spared_by({exception_at_, exception_at_}));
}

}  // namespace troupe
