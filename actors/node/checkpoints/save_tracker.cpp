#include "actors/node/checkpoints/save_tracker.hpp"

#include <algorithm>
#include <cctype>
#include <cmath>

#include "actors/store/files/folder.hpp"

namespace troupe {
namespace {

/// A dying process closes its files first. Its death can be seen within this time after that.
constexpr double seconds_to_confirm = 0.02;
constexpr double seconds_to_confirm_blindly = 2;
/// A traceback follows the closing of files at once, and the exit follows that within ten seconds.
constexpr double seconds_to_unwind = 0.1;
constexpr double seconds_until_exit = 10;
/// A file that is open for longer, and hardly grows, is a lock or a log rather than a save.
constexpr double seconds_open_for_good = 10;
constexpr double slowest_save_per_second = 1 << 20;
/// A save's missing files are awaited three times as long as the last save took, within these.
constexpr double least_patience = 5;
constexpr double most_patience = 600;
constexpr double seconds_between_logs = 10;
/// Smaller files are written in one go, and their sizes vary with the numbers in them.
constexpr std::uint64_t smallest_steady_size = 4096;

bool same_but_for_logs(const FileVersions& one, const FileVersions& other) {
  const auto all_in = [](const FileVersions& these, const FileVersions& those) {
    return std::ranges::all_of(these, [&](const auto& entry) {
      return has_version(those, entry.first, entry.second) || is_log(entry.first);
    });
  };
  return all_in(one, other) && all_in(other, one);
}

/// A script would try to resume from the folder of a save even if that lacks a file.
void erase_save_of(const std::string& cut_file, FileVersions& files) {
  files.erase(cut_file);
  const std::string folder = save_folder_of(cut_file);
  if (folder.empty() || !is_in_every_save(cut_file)) {
    return;
  }
  const auto first = files.lower_bound(folder);
  const auto last = std::find_if(
      first, files.end(), [&](const auto& entry) { return !entry.first.starts_with(folder); });
  // A folder such as `7/` may instead hold all the saves of one seed, or of one rank.
  const bool is_one_save =
      std::isdigit(static_cast<unsigned char>(Path(folder).parent_path().filename().string()[0])) ==
          0 ||
      std::none_of(first, last,
                   [&](const auto& entry) { return role_of(entry.first) == role_of(cut_file); });
  if (is_one_save) {
    files.erase(first, last);
  }
}

template <class Writes>
std::map<std::string, std::size_t> count_roles(const Writes& writes) {
  std::map<std::string, std::size_t> counts;
  for (const auto& [time, close, path] : writes) {
    ++counts[role_of(path)];
  }
  return counts;
}

double in_seconds(std::int64_t nanoseconds) { return static_cast<double>(nanoseconds) / 1e9; }

}  // namespace

SaveTracker::SaveTracker(FileVersions start) {
  followed_ = start;
  set_quiet(std::move(start));
  Writes all;
  for (const auto& [path, version] : quiet_) {
    sightings_[path] = {.version = version, .confirmed = true};
    if (is_in_every_save(path)) {
      all.emplace(version.modified(), 0, path);
    }
  }
  // The latest save consists of the newest files, going back until a role comes up a second time.
  std::set<std::string> roles;
  for (auto write = all.rbegin();
       write != all.rend() && roles.insert(role_of(std::get<2>(*write))).second; ++write) {
    progress_.present.insert(*write);
  }
}

// ---- Events

void SaveTracker::note_close(const std::string& path) {
  closed_as_[path] = ++closes_;
  if (const auto open = open_at_stop_.find(path); open != open_at_stop_.end()) {
    ++open->second;
  }
}

void SaveTracker::note_move(const std::string& path, double now) {
  moved_at_[path] = now;
  closed_as_[path] = ++closes_;
}

void SaveTracker::note_removal(double now) {
  outlived_closes_ = closes_;
  removed_at_ = now;
}

std::uint64_t SaveTracker::close_of(const std::string& file) const {
  for (Path path = file; !path.empty(); path = path.parent_path()) {
    if (const auto close = closed_as_.find(path); close != closed_as_.end()) {
      return close->second;
    }
  }
  return closes_ + 1;
}

void SaveTracker::note_stop(const Look& look, bool dying) {
  if (stopped_at_) {
    return;
  }
  stopped_at_ = look.at;
  sight(look, false);
  for (auto& [path, seen] : sightings_) {
    if (seen.open) {
      open_at_stop_[path] = 0;
    } else if (!dying && !failed_ && !look.blind && look.at > exception_at_ + seconds_until_exit) {
      seen.confirmed = true;
    }
  }
}

void SaveTracker::note_failure(std::optional<double> killed_at) {
  failed_ = true;
  killed_at_ = std::max(killed_at_, killed_at);
}

// ---- While the job runs

void SaveTracker::sight(const Look& look, bool may_confirm) {
  const auto is_gone = [&](const auto& entry) { return !look.files.contains(entry.first); };
  if (std::erase_if(sightings_, is_gone) > 0) {
    last_change_ = look.at;
    const auto holds_nothing = [&](const auto& entry) {
      const auto below = look.files.lower_bound(entry.first);
      return below == look.files.end() || !below->first.starts_with(entry.first);
    };
    std::erase_if(closed_as_, holds_nothing);
    std::erase_if(moved_at_, holds_nothing);
  }
  const double wait = look.blind ? seconds_to_confirm_blindly : seconds_to_confirm;
  for (const auto& [path, version] : look.files) {
    const bool open = look.open.contains(path);
    const auto [entry, first] = sightings_.try_emplace(path);
    Sighting& seen = entry->second;
    if (first || open != seen.open || (!open && !same_version(seen.version, version))) {
      seen = {.version = version, .since = look.at, .open = open};
      last_change_ = is_log(path) ? last_change_ : look.at;
    }
    // While it is open, this is the least that it has held.
    seen.version.set_size(std::min(seen.version.size(), version.size()));
    const bool unwound = std::abs(seen.since - exception_at_) < seconds_to_unwind &&
                         look.at < exception_at_ + seconds_until_exit;
    seen.confirmed |= may_confirm && !open && !unwound && look.at - seen.since >= wait &&
                      written_at(version) > killed_at_.value_or(0);
  }
}

bool SaveTracker::stays_open(const std::string& path, double now) const {
  const auto seen = sightings_.find(path);
  if (seen == sightings_.end() || !seen->second.open ||
      now - seen->second.since < seconds_open_for_good) {
    return false;
  }
  const auto before = quiet_.find(path);
  return before == quiet_.end() || seen->second.version.size() >= before->second.size();
}

std::optional<SaveTracker::Save> SaveTracker::take(const Look& look, bool dying) {
  sight(look, !dying);
  waits_ = true;
  if (stopped_at_ || failed_ || look.at - last_change_ < seconds_to_confirm) {
    return std::nullopt;
  }
  FileVersions files = look.files;
  for (const auto& [path, seen] : sightings_) {
    if (seen.confirmed || is_log(path)) {
      continue;
    }
    const auto grown = static_cast<double>(files.at(path).size() - seen.version.size());
    if (!stays_open(path, look.at) || grown > slowest_save_per_second * (look.at - seen.since)) {
      return std::nullopt;
    }
    files.erase(path);
    if (quiet_.contains(path)) {
      files[path] = quiet_.at(path);
    }
  }
  // Even a state that is not returned shows which files a save has, should another follow it.
  const Progress& progress = progress_ = progress_with(files);
  followed_ = files;
  const bool is_new = !returned_ || !same_but_for_logs(files, *returned_);
  if (is_new && returned_ && seems_unfinished(progress, files, look.at)) {
    return std::nullopt;
  }
  waits_ = false;
  if (!is_new && (look.at - returned_at_ < seconds_between_logs ||
                  changes_between(*returned_, files).ByteSizeLong() == 0)) {
    return std::nullopt;
  }
  const bool whole = !returned_ || !seems_unfinished(progress, files, 0);
  returned_ = files;
  set_quiet(files);
  returned_at_ = look.at;
  return Save{std::move(files), whole};
}

bool SaveTracker::is_current(const FileVersions& files, const FileVersions& save) const {
  const pb::Changes changes = changes_between(save, files);
  const auto is_beside_it = [&](const pb::FileEntry& entry) {
    return is_log(entry.path()) || stays_open(entry.path(), returned_at_);
  };
  return !stopped_at_ && !failed_ && std::ranges::all_of(changes.written(), is_beside_it) &&
         std::ranges::all_of(changes.replaced(), is_beside_it);
}

// ---- Saves of several files

/// A new save has begun once a file of the present one is written again, or gets a successor.
SaveTracker::Progress SaveTracker::progress_with(const FileVersions& files) const {
  Writes fresh;
  for (const auto& [path, version] : files) {
    if (is_in_every_save(path) && !has_version(followed_, path, version)) {
      fresh.emplace(version.modified(), close_of(path), path);
    }
  }
  auto had = count_roles(progress_.present);
  auto expected = count_roles(progress_.before);
  const bool begins_another = std::ranges::any_of(count_roles(fresh), [&](const auto& role) {
    return had[role.first] > 0 && had[role.first] + role.second > expected[role.first];
  });
  Progress progress = progress_;
  if (begins_another) {
    // What an earlier save could do without is not needed in any.
    for (const auto& [role, count] : had) {
      if (!progress.before.empty() && expected[role] == 0) {
        progress.optional.insert(role);
      }
    }
    progress.before = std::exchange(progress.present, {});
  }
  // Forget files that are gone, such as a temporary one that has been renamed.
  std::erase_if(progress.present,
                [&](const auto& write) { return !files.contains(std::get<2>(write)); });
  progress.present.merge(fresh);
  return progress;
}

bool SaveTracker::seems_unfinished(const Progress& progress, const FileVersions& files,
                                   double now) const {
  if (progress.present.empty()) {
    return false;
  }
  // What the last save wrote before any of these, such as the settings, may be written only once.
  auto have = count_roles(progress.present);
  Writes rest;
  std::set<std::string> steps;
  for (const auto& write : progress.before) {
    const std::string& path = std::get<2>(write);
    if (have.contains(role_of(path))) {
      steps.insert(step_in(path));
    }
    // `last.ckpt` and `epoch=3.ckpt` are two series, each with a pace of its own.
    if (steps.contains(step_in(path)) && !progress.optional.contains(role_of(path))) {
      rest.insert(write);
    }
  }
  const bool lacks_a_file = std::ranges::any_of(
      count_roles(rest), [&](const auto& role) { return have[role.first] < role.second; });
  const bool has_a_stump = std::ranges::any_of(progress.present, [&](const auto& write) {
    const pb::FileEntry& file = files.at(std::get<2>(write));
    const auto before = size_before(file.path());
    if (!before) {
      return looks_temporary(file.path());
    }
    return *before >= smallest_steady_size && file.size() < *before / 10 * 9 && !was_renamed(file);
  });
  const double took =
      rest.empty() ? 0 : in_seconds(std::get<0>(*rest.rbegin()) - std::get<0>(*rest.begin()));
  return (lacks_a_file || has_a_stump) &&
         now - last_change_ < std::clamp(3 * took, least_patience, most_patience);
}

void SaveTracker::set_quiet(FileVersions files) {
  quiet_ = std::move(files);
  least_sizes_.clear();
  for (const auto& [path, version] : quiet_) {
    std::uint64_t& least = least_sizes_.try_emplace(role_of(path), version.size()).first->second;
    least = std::min(least, version.size());
  }
}

std::optional<std::uint64_t> SaveTracker::size_before(const std::string& path) const {
  if (const auto same = quiet_.find(path); same != quiet_.end()) {
    return same->second.size();
  }
  const auto least = least_sizes_.find(role_of(path));
  return least == least_sizes_.end() ? std::nullopt : std::optional(least->second);
}

// ---- Once it has ended

bool SaveTracker::was_renamed(const pb::FileEntry& file) const {
  for (Path path = file.path(); !path.empty(); path = path.parent_path()) {
    if (const auto moved = moved_at_.find(path);
        moved != moved_at_.end() && moved->second >= written_at(file)) {
      return true;
    }
  }
  return false;
}

bool SaveTracker::may_be_cut(const pb::FileEntry& file) const {
  const std::string& path = file.path();
  if ((!failed_ && !stopped_at_) || is_log(path) || has_version(quiet_, path, file) ||
      was_renamed(file)) {
    return false;
  }
  if (looks_temporary(path) && !size_before(path)) {
    return true;
  }
  // A signal handler may have left the block that was writing it, unless it was then saved again.
  if (const auto open = open_at_stop_.find(path); open != open_at_stop_.end()) {
    return open->second < 2;
  }
  const auto seen = sightings_.find(path);
  if (seen != sightings_.end() && seen->second.confirmed &&
      same_version(seen->second.version, file)) {
    return false;
  }
  if (killed_at_ && written_at(file) <= *killed_at_) {
    return close_of(path) > outlived_closes_ || removed_at_ < written_at(file);
  }
  // Its writer went on to exit by itself: from a last save, or from an exception during one.
  const auto before = size_before(path);
  const bool saved_on_request = stopped_at_ && !killed_at_;
  return !saved_on_request && before && *before < smallest_steady_size && file.size() < *before;
}

bool SaveTracker::cut_a_file(const Look& look) const {
  return std::ranges::any_of(look.files, [&](const auto& entry) {
    return close_of(entry.first) <= closes_ && !look.open.contains(entry.first) &&
           may_be_cut(entry.second);
  });
}

std::optional<SaveTracker::Save> SaveTracker::conclude(const Look& look) const {
  FileVersions files = look.files;
  if (!failed_ && !stopped_at_) {
    return Save{std::move(files)};
  }
  SaveTracker last = *this;
  last.sight(look, false);
  for (const auto& [path, version] : look.files) {
    if (may_be_cut(version) || (look.open.contains(path) && !is_log(path))) {
      // What it has overwritten is now only in the copy.
      if (quiet_.contains(path)) {
        return std::nullopt;
      }
      erase_save_of(path, files);
    }
  }
  const Progress progress = progress_with(files);
  const bool lost_old_files =
      files.size() < look.files.size() &&
      std::ranges::any_of(
          quiet_, [&](const auto& entry) { return !look.files.contains(entry.first); });
  // A new link such as `latest` may point to what has been left out.
  const bool lost_a_target =
      files.size() < look.files.size() &&
      std::ranges::any_of(
          files,
          [&](const auto& entry) {
            return is_link(entry.second) && !has_version(quiet_, entry.first, entry.second);
          });
  if (lost_old_files || lost_a_target ||
      (!same_but_for_logs(files, quiet_) && last.seems_unfinished(progress, files, look.at))) {
    return std::nullopt;
  }
  return Save{std::move(files)};
}

}  // namespace troupe
