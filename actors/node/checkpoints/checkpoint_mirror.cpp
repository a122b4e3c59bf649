#include "actors/node/checkpoints/checkpoint_mirror.hpp"

#include <unistd.h>

#include <algorithm>
#include <set>

#include "actors/base/machine.hpp"
#include "actors/store/files/folder.hpp"
#include "actors/store/files/publication.hpp"

namespace troupe {
namespace {

/// Each copy costs the coordinator several syncs.
constexpr Duration least_interval = 200ms;
constexpr Duration poll_interval = 20ms;
constexpr Duration first_retry_delay = 1s;
/// Nodes with folders of their own begin a save at nearly the same time, but not exactly.
constexpr double seconds_of_skew = 1;
/// The number of the copy that follows the end of all processes.
constexpr std::uint64_t last_copy = 999'999'999;

}  // namespace

CheckpointMirror::CheckpointMirror(const pb::StartAssignment& plan, CheckpointFolder folder,
                                   Setup setup, AssignmentNotes& notes)
    : plan_(plan), folder_(std::move(folder)), setup_(std::move(setup)), notes_(notes) {}

CheckpointMirror::~CheckpointMirror() {
  stop_sending();
  watcher_.reset();
  std::error_code ignored;
  std::filesystem::remove_all(setup_.scratch, ignored);
  // If the scratch folder was in the run's folder, remove its parents too where they are now empty.
  if (!setup_.artifacts.folder.empty() && ::rmdir(setup_.scratch.parent_path().c_str()) == 0) {
    ::rmdir(setup_.scratch.parent_path().parent_path().c_str());
  }
}

// ---- Restoring

/// If the node died but its disk did not, that may hold a later save than the run's folder.
std::optional<FileVersions> CheckpointMirror::surviving_save() const {
  pb::LastSave last;
  if (plan_.nodes() > 1 ||
      !last.ParseFromString(read_file(setup_.last_save, std::size_t{1} << 30).value_or("")) ||
      last.files().entries().empty() || last.attempt() + 1 != plan_.id().attempt()) {
    return std::nullopt;
  }
  const FileVersions here = folder_.list().value_or(FileVersions());
  const bool intact = std::ranges::all_of(last.files().entries(), [&](const pb::FileEntry& file) {
    return has_version(here, file.path(), file) || is_log(file.path());
  });
  return intact ? std::optional(by_path(last.files().entries())) : std::nullopt;
}

Result<> CheckpointMirror::restore() {
  TRY(make_folders(folder_.path()));
  const pb::AssignmentId& id = plan_.id();
  if (id.attempt() == 1) {
    ::unlink(tidy_mark().c_str());
  }
  if (id.attempt() > 1) {
    stored_ = TRY(stored_versions(setup_.artifacts, id.run(), mirror_path(JobId::of(id))));
    std::erase_if(stored_, [](const auto& entry) { return entry.second.folder(); });
  }
  if (const std::string previous = previous_mirror_path(JobId::of(id));
      !stored_.empty() && plan_.node_rank() == 0 && !plan_.has_trial() &&
      !TRY(list_all(setup_.artifacts, id.run(), previous)).empty()) {
    notes_.warn("the save before the latest is kept in " +
                (Path(plan_.run_folder()) / previous).string());
  }
  // The folder was in order when the last attempt ended, so whatever differs is the user's doing.
  if (plan_.nodes() == 1 && !TRY(folder_.list()).empty() &&
      read_file(tidy_mark(), 100).value_or("") == std::to_string(id.attempt() - 1)) {
    return {};
  }
  if (const auto survivor = surviving_save()) {
    return folder_.keep_only(*survivor);
  }
  if (!stored_.empty()) {
    return folder_.restore(plan_, stored_, setup_.artifacts);
  }
  if (starts_without_checkpoints(plan_)) {
    return folder_.keep_only({}, false);
  }
  // Without a copy, what was there before the run is all that it can start from.
  FileVersions earlier = TRY(folder_.list());
  std::erase_if(earlier, [this](const auto& entry) {
    return written_at(entry.second) > plan_.submitted() && !is_log(entry.first);
  });
  return id.attempt() == 1 ? Result<>() : folder_.keep_only(earlier);
}

// ---- Sending

void CheckpointMirror::start(const pb::Rendezvous& rendezvous) {
  std::set<std::string> folders;
  for (int node = 0; node < rendezvous.endpoints_size(); ++node) {
    const pb::Endpoint& endpoint = rendezvous.endpoints(node);
    const bool first = folders.insert(endpoint.checkpoint_folder()).second;
    sends_ = endpoint.ranks(0) == plan_.processes(0).rank() ? first : sends_;
  }
  // An assignment that was stopped before the rendezvous knows of no endpoint.
  folders_ = std::max(1U, static_cast<std::uint32_t>(folders.size()));
  const auto on_save = [this](const HeldSave& save) {
    if (plan_.nodes() == 1) {
      pb::LastSave last;
      last.set_attempt(plan_.id().attempt());
      *last.mutable_files() = as_list(save.state.files);
      // A list that a crash has cut short must not pass for a save.
      const Path staged = setup_.last_save.string() + ".new";
      std::ignore = write_file(staged, {last.SerializeAsString()}).and_then([&] {
        return rename_file(staged, setup_.last_save);
      });
    }
    changed_.notify_all();
  };
  const auto on_write = [this] {
    if (plan_.job().has_hang_timeout()) {
      notes_.change([](pb::AssignmentState& state) {
        state.set_checkpoint_writes(state.checkpoint_writes() + 1);
      });
    }
  };
  watcher_ = std::make_unique<CheckpointWatcher>(
      folder_,
      CheckpointWatcher::Setup{stored_, sends_ ? setup_.scratch : "", plan_.world_size() == 1,
                               on_save, on_write},
      notes_);
  thread_ = std::thread([this] {
    if (const Result<> sent = without_throwing([this] { return send_saves(), Result<>(); });
        !sent) {
      notes_.warn("checkpoint_dir is not being copied", sent.error().message);
    }
  });
}

void CheckpointMirror::take(const pb::MirrorSteps& steps) {
  const std::scoped_lock lock(mutex_);
  steps_ = steps;
  changed_.notify_all();
}

void CheckpointMirror::send_saves() {
  const bool together = plan_.nodes() > 1;
  for (std::uint64_t copy = 1; const auto save = await_save(); ++copy) {
    if (together && (!take_step(false) || !take_step(!watcher_->is_current(*save)))) {
      return;
    }
    std::unique_lock lock(mutex_);
    if (together && steps_.called_off() == step_) {
      continue;
    }
    lock.unlock();
    if ((sends_ && !send(*save, copy)) || (together && !take_step(false))) {
      // This save may or may not have been published, so the last copy must allow for both.
      const pb::Changes changes = changes_between(stored_, save->state.files);
      for (const auto* entries : {&changes.written(), &changes.replaced()}) {
        for (const pb::FileEntry& entry : *entries) {
          (stored_[entry.path()] = entry).set_modified(-1);
        }
      }
      return;
    }
    note_published(save);
    lock.lock();
    changed_.wait_for(lock, least_interval, [this] { return ending_; });
  }
}

std::shared_ptr<const HeldSave> CheckpointMirror::await_save() {
  for (std::unique_lock lock(mutex_); !ending_;) {
    const bool asked = steps_.reached_by_any() > step_;
    lock.unlock();
    auto save = watcher_->latest();
    const bool is_new = save && save != published_ && sends_;
    if (is_new && plan_.nodes() == 1) {
      return save;
    }
    const double rest =
        save && folders_ > 1 ? std::min(seconds_of_skew, (save->at - save->previous_at) / 2) : 0;
    if (save && (asked || (is_new && wall_time() >= save->at + rest)) &&
        watcher_->is_current(*save)) {
      return save;
    }
    lock.lock();
    changed_.wait_for(lock, is_new || asked ? poll_interval : least_interval);
  }
  return nullptr;
}

bool CheckpointMirror::take_step(bool call_off) {
  ++step_;
  notes_.change([&](pb::AssignmentState& state) {
    state.mutable_mirror_step()->set_reached(step_);
    if (call_off) {
      state.mutable_mirror_step()->set_called_off(step_);
    }
  });
  notes_.hurry();
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return steps_.reached_by_all() >= step_ || ending_; });
  return steps_.reached_by_all() >= step_;
}

OutgoingPart CheckpointMirror::part_for(const HeldSave& save, std::uint64_t copy) const {
  OutgoingPart part{plan_.id().run(), {}, changes_between(stored_, save.state.files), {}};
  JobId::of(plan_.id()).write_to(part.delivery);
  part.delivery.set_attempt(plan_.id().attempt());
  part.delivery.set_copy(copy);
  part.delivery.set_node_rank(plan_.node_rank());
  part.delivery.set_parts(folders_);
  part.changes.set_target(mirror_path(JobId::of(plan_.id())));
  for (const pb::FileEntry& file : part.changes.written()) {
    const auto held = save.copies.find(file.path());
    // A file that an earlier copy has dropped can come back only under its own name.
    const bool is_held = held != save.copies.end() && path_exists(held->second->path);
    part.sources.push_back(is_held ? held->second->path : folder_.path() / file.path());
    if (!is_log(file.path())) {
      part.changes.set_follows_whole_save(!published_ || published_->state.whole);
    }
  }
  return part;
}

bool CheckpointMirror::send(const HeldSave& save, std::uint64_t copy) {
  const OutgoingPart part = part_for(save, copy);
  if (folders_ == 1 && part.changes.written().empty() && part.changes.replaced().empty()) {
    return true;
  }
  for (Duration delay = first_retry_delay;; delay = std::min<Duration>(2 * delay, 1min)) {
    const Result<> sent = deliver(part, setup_.artifacts, setup_.coordinator);
    if (sent) {
      return true;
    }
    std::unique_lock lock(mutex_);
    if (!ending_) {
      notes_.warn("checkpoint_dir is not being copied", sent.error().message);
    }
    if (changed_.wait_for(lock, delay, [this] { return ending_; })) {
      return false;
    }
  }
}

void CheckpointMirror::note_published(std::shared_ptr<const HeldSave> save) {
  stored_ = save->state.files;
  for (const auto& [path, copy] : save->copies) {
    copy->drop();
  }
  published_ = std::move(save);
  if (!stored_.empty()) {
    notes_.change([](pb::AssignmentState& state) { state.set_mirrored(true); });
    notes_.hurry();
  }
}

// ---- The end

void CheckpointMirror::stop_sending() {
  {
    const std::scoped_lock lock(mutex_);
    ending_ = true;
  }
  changed_.notify_all();
  if (thread_.joinable()) {
    thread_.join();
  }
}

std::optional<OutgoingPart> CheckpointMirror::finish(const std::function<bool()>& gives_up) {
  if (!watcher_) {
    return std::nullopt;
  }
  bool vetoed = false;
  if (plan_.nodes() > 1) {
    notes_.change([in_doubt = watcher_->cut_a_file()](pb::AssignmentState& state) {
      state.mutable_mirror_step()->set_ended(true);
      state.mutable_mirror_step()->set_in_doubt(in_doubt);
    });
    notes_.hurry();
    std::unique_lock lock(mutex_);
    while (!steps_.all_ended() && !gives_up()) {
      changed_.wait_for(lock, least_interval);
    }
    vetoed = !steps_.all_ended() || steps_.in_doubt();
  }
  const Result<bool> as_left = without_throwing([this] { return watcher_->conclude(); });
  stop_sending();
  if (!as_left) {
    notes_.warn("checkpoint_dir is not being copied", as_left.error().message);
  }
  concluded_ = as_left.has_value();
  // A save that was only held here is one that the other nodes have not agreed to.
  const auto save = watcher_->latest();
  if (!save || !sends_ || vetoed || (plan_.nodes() > 1 && !as_left.value_or(false))) {
    return std::nullopt;
  }
  OutgoingPart part = part_for(*save, last_copy);
  if (folders_ == 1 && part.changes.written().empty() && part.changes.replaced().empty()) {
    return std::nullopt;
  }
  saved_last_ = !save->state.files.empty();
  return part;
}

void CheckpointMirror::delete_what_is_stored() {
  const auto save = watcher_ ? watcher_->latest() : nullptr;
  for (const auto& [path, file] : folder_.list().value_or(FileVersions())) {
    if (save && has_version(save->state.files, path, file)) {
      ::unlink((folder_.path() / path).c_str());
    }
  }
}

Result<> CheckpointMirror::tidy_up(bool interrupted) {
  if (saved_last_) {
    notes_.change([](pb::AssignmentState& state) { state.set_mirrored(true); });
  }
  const auto save = watcher_ && plan_.nodes() == 1 ? watcher_->latest() : nullptr;
  if (!save) {
    return {};
  }
  ::unlink(setup_.last_save.c_str());
  ::unlink(tidy_mark().c_str());
  if (!interrupted || !concluded_ || setup_.artifacts.folder.empty()) {
    return {};
  }
  // The same script may next be run by another launch, or alone.
  TRY(folder_.restore(plan_, save->state.files, setup_.artifacts));
  return write_file(tidy_mark(), {std::to_string(plan_.id().attempt())});
}

}  // namespace troupe
