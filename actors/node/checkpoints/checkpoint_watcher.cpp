#include "actors/node/checkpoints/checkpoint_watcher.hpp"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>

#include "actors/base/machine.hpp"
#include "actors/base/text.hpp"
#include "actors/experiment/run_record.hpp"
#include "actors/net/sockets.hpp"
#include "actors/process/process_tree.hpp"
#include "actors/store/files/folder.hpp"

namespace troupe {
namespace {

constexpr Duration idle_interval = 200ms;
constexpr Duration busy_interval = 21ms;
/// Listing a large folder may take a fifth of a core.
constexpr int rest_per_look = 4;
constexpr std::size_t most_files_held_open = 128;
constexpr double seconds_until_warning = 600;

/// The kernel refuses a read lease while anyone has the file open for writing. While it is held, a
/// process that opens the file to write waits until it is closed.
bool take_lease(const Fd& file) {
  // The kernel announces such a writer with a signal, and the default one would end this process.
  ::fcntl(file.get(), F_SETSIG, SIGURG);
  return ::fcntl(file.get(), F_SETLEASE, F_RDLCK) == 0;
}

bool still_is(const Fd& file, const pb::FileEntry& version) {
  const auto now = version_of(file);
  return now && same_version(*now, version);
}

Failure has_changed(const std::string& path) { return fail(Fault::lost, "{} has changed", path); }

}  // namespace

void HeldFile::drop() const { ::unlink(path.c_str()); }

CheckpointWatcher::CheckpointWatcher(const CheckpointFolder& folder, Setup setup,
                                     AssignmentNotes& notes)
    : folder_(folder),
      setup_(std::move(setup)),
      notes_(notes),
      leases_work_(folder.is_on_a_local_disk()),
      events_(folder.path()),
      tracker_(folder.list().value_or(FileVersions())) {
  thread_ = std::thread([this] { watch(); });
}

// ---- News of the processes

void CheckpointWatcher::note_start(int process, pid_t pid) {
  const std::scoped_lock lock(mutex_);
  running_[process] = pid;
}

void CheckpointWatcher::note_exception() {
  const std::scoped_lock lock(mutex_);
  tracker_.note_exception(wall_time());
}

void CheckpointWatcher::note_stop() {
  const std::scoped_lock lock(mutex_);
  if (stopped_at_ == 0) {
    const auto seen = without_throwing([this] { return look(); });
    tracker_.note_stop(seen ? *seen : last_look_, !seen || a_process_is_dying());
    stopped_at_ = wall_time();
  }
}

void CheckpointWatcher::note_exit(int process, const pb::Exit& exit) {
  const std::scoped_lock lock(mutex_);
  running_.erase(process);
  if (succeeded(exit) || (exit.auxiliary() && exit.cause() == pb::Exit::STOPPED)) {
    return;
  }
  // A shell passes on the signal that killed its child as 128 plus its number.
  const int signal = exit.signal() != 0 ? exit.signal() : exit.code() - 128;
  const bool sudden =
      signal == SIGKILL || signal == SIGSEGV || signal == SIGBUS || signal == SIGABRT;
  std::optional<double> killed_at;
  if (sudden || exit.signal() != 0) {
    // A shell dies of the request to stop at once, while the program below it saves its work.
    killed_at = sudden || stopped_at_ == 0 ? wall_time() : stopped_at_;
  }
  tracker_.note_failure(killed_at);
}

bool CheckpointWatcher::a_process_is_dying() const {
  return std::ranges::any_of(running_, [](const auto& entry) { return is_dying(entry.second); });
}

// ---- Watching

void CheckpointWatcher::watch() {
  double last_rest = wall_time();
  while (!ending_.requested()) {
    const Instant began = Clock::now();
    if (const Result<> looked = without_throwing([this] { return look_again(); });
        !looked && looked.error().fault != Fault::lost) {
      notes_.warn("checkpoint_dir is not being copied", looked.error().message);
    }
    const Duration took = std::min<Duration>(Clock::now() - began, 1s);
    std::unique_lock lock(mutex_);
    const bool busy = tracker_.waits() && !last_look_.blind;
    last_rest = tracker_.waits() ? last_rest : wall_time();
    lock.unlock();
    if (wall_time() - last_rest > seconds_until_warning) {
      notes_.warn(fmt::format("checkpoint_dir has been changing for {} without a pause to copy it",
                              format_seconds(seconds_until_warning)));
    }
    std::array<pollfd, 2> watched{{{ending_.fd(), POLLIN, 0}, {events_.fd(), POLLIN, 0}}};
    const auto wait = [&](nfds_t count, Duration time) {
      ::poll(watched.data(), count, milliseconds_until(Clock::now() + time));
    };
    wait(1, std::max<Duration>(1ms, rest_per_look * took));
    wait(2, busy ? busy_interval : idle_interval);
  }
}

void CheckpointWatcher::stop_watching() {
  ending_.request();
  if (thread_.joinable()) {
    thread_.join();
  }
}

void CheckpointWatcher::hear_events() {
  for (const auto& [kind, path] : events_.take()) {
    if (kind == FolderEvents::Kind::closed) {
      tracker_.note_close(path);
    } else if (kind == FolderEvents::Kind::moved_in) {
      tracker_.note_move(path, wall_time());
    } else if (setup_.one_process) {
      tracker_.note_removal(wall_time());
    }
  }
}

Result<SaveTracker::Look> CheckpointWatcher::look() {
  hear_events();
  std::vector<std::string> folders{""};
  auto files = folder_.list(&folders);
  if (!files) {
    // The job may have deleted a folder meanwhile.
    files = folder_.list(&folders);
  }
  if (!files) {
    return Failure(files.error());
  }
  std::ranges::for_each(folders, [this](const std::string& path) { events_.watch(path); });
  SaveTracker::Look seen{std::move(*files), {}, 0, !leases_work_};
  bool written = seen.files.size() != last_look_.files.size();
  for (const auto& [path, version] : seen.files) {
    const bool same = has_version(last_look_.files, path, version);
    written |= !same;
    if (!leases_work_ || is_link(version) || (same && !last_look_.open.contains(path))) {
      continue;
    }
    const auto file = open_file(folder_.path() / path, O_RDONLY | O_NONBLOCK);
    const bool leased = file && take_lease(*file);
    // Only a file's owner gets a lease.
    seen.blind |= file && !leased && errno != EAGAIN;
    if (file && ((!leased && errno == EAGAIN) || !still_is(*file, version))) {
      seen.open.insert(path);
    }
  }
  seen.blind |= last_look_.blind && tracker_.waits();
  seen.at = wall_time();
  if (written && last_look_.at > 0) {
    setup_.on_write();
  }
  return last_look_ = seen;
}

Result<> CheckpointWatcher::look_again() {
  std::unique_lock lock(mutex_);
  const SaveTracker::Look seen = TRY(look());
  if (auto save = tracker_.take(seen, tracker_.waits() && a_process_is_dying())) {
    owed_ = std::move(save);
  }
  if (!owed_ || has_only_deleted(seen.files) || !tracker_.is_current(seen.files, owed_->files)) {
    return {};
  }
  lock.unlock();
  TRY(hold(*owed_));
  owed_.reset();
  return {};
}

// ---- Holding a save

/// A job may delete its old save before it writes the new one. The state in between is no save.
bool CheckpointWatcher::has_only_deleted(const FileVersions& files) const {
  const auto is_bare = [](const FileVersions& these) {
    return std::ranges::all_of(these, [](const auto& file) { return is_log(file.first); });
  };
  return latest_ && is_bare(files) && !is_bare(latest_->state.files);
}

Result<> CheckpointWatcher::hold(SaveTracker::Save state) {
  const std::shared_ptr<const HeldSave> before = latest();
  auto save = std::make_shared<HeldSave>();
  save->previous_at = before ? before->at : 0;
  // The files are opened and leased together, so that a job which is quick to delete or overwrite
  // them can spoil none of the copies.
  std::vector<std::pair<pb::FileEntry*, Fd>> wanted;
  const auto open_leased = [&](const pb::FileEntry& version) -> Result<Fd> {
    auto file = open_file(folder_.path() / version.path(), O_RDONLY | O_NONBLOCK);
    if (!file && !path_exists(folder_.path() / version.path())) {
      return has_changed(version.path());
    }
    if (file && leases_work_ && !is_log(version.path())) {
      take_lease(*file);
    }
    return file;
  };
  for (auto& [path, version] : state.files) {
    if (setup_.scratch.empty() || is_link(version) || has_version(setup_.stored, path, version)) {
      continue;
    }
    if (before && has_version(before->state.files, path, version)) {
      save->copies[path] = before->copies.at(path);
    } else {
      wanted.emplace_back(&version,
                          wanted.size() < most_files_held_open ? TRY(open_leased(version)) : Fd());
    }
  }
  for (auto& [version, opened] : wanted) {
    const Fd file = opened ? std::move(opened) : TRY(open_leased(*version));
    TRY(make_folders(setup_.scratch));
    auto copy = std::make_shared<HeldFile>(setup_.scratch / std::to_string(++copies_made_));
    TRY(copy_version(file, *version, copy->path));
    if (!still_is(file, *version) && !is_log(version->path())) {
      return has_changed(version->path());
    }
    save->copies[version->path()] = std::move(copy);
  }
  save->state = std::move(state);
  save->at = wall_time();
  {
    const std::scoped_lock lock(mutex_);
    latest_ = save;
  }
  setup_.on_save(*save);
  return {};
}

std::shared_ptr<const HeldSave> CheckpointWatcher::latest() const {
  const std::scoped_lock lock(mutex_);
  return latest_;
}

bool CheckpointWatcher::is_current(const HeldSave& save) const {
  const auto files = without_throwing([this] { return folder_.list(); });
  const std::scoped_lock lock(mutex_);
  return files && tracker_.is_current(*files, save.state.files);
}

// ---- The end

bool CheckpointWatcher::cut_a_file() {
  const std::scoped_lock lock(mutex_);
  const auto seen = without_throwing([this] { return look(); });
  return !seen || tracker_.cut_a_file(*seen);
}

Result<bool> CheckpointWatcher::conclude() {
  stop_watching();
  std::unique_lock lock(mutex_);
  const SaveTracker::Look seen = TRY(look());
  std::optional<SaveTracker::Save> state = tracker_.conclude(seen);
  if (has_only_deleted(seen.files)) {
    return state.has_value();
  }
  lock.unlock();
  if (state) {
    TRY(hold(std::move(*state)));
  }
  return state.has_value();
}

}  // namespace troupe
