#include "actors/store/files/publication.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <ranges>
#include <set>

#include "actors/base/hash.hpp"
#include "actors/base/text.hpp"
#include "actors/experiment/sweep.hpp"
#include "actors/store/files/file_versions.hpp"
#include "actors/store/files/folder.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t largest_list = std::size_t{1} << 30;
constexpr const char* staged_mark = "staged-";

struct Part {
  Path folder;
  pb::Changes changes;
};

/// Even as a link that leads nowhere, as one does while its target has yet to be moved.
bool is_there(const Path& path) { return fs::exists(fs::symlink_status(path)); }

std::string incoming_folder(JobId job) { return "incoming/" + job.name(); }

/// The number in a name such as `attempt-3` or `node-12`.
std::uint64_t number_in(const std::string& name) {
  return std::strtoull(name.c_str() + name.find('-') + 1, nullptr, 10);
}

/// The latest attempt that has begun. A first attempt leaves no mark.
std::uint64_t latest_attempt(const Path& trial_folder, const std::string& mark = "begun-") {
  std::uint64_t latest = 0;
  for (const std::string& name : matching_files(trial_folder, mark + '*')) {
    latest = std::max(latest, number_in(name));
  }
  return latest;
}

Result<> move_mark(const Path& trial_folder, const std::string& mark, std::uint64_t from,
                   std::uint64_t to) {
  TRY(make_folders(trial_folder));
  const Path file = trial_folder / (mark + std::to_string(to));
  return from > 0 ? rename_file(trial_folder / (mark + std::to_string(from)), file)
                  : write_file(file, {});
}

Result<pb::Changes> read_changes(const Path& file) {
  const auto plain = [](const pb::FileEntry& entry) { return is_plain_path(entry.path()); };
  pb::Changes changes;
  if (!changes.ParseFromString(TRY(read_file(file, largest_list))) ||
      !is_plain_path(changes.target()) || !std::ranges::all_of(changes.written(), plain) ||
      !std::ranges::all_of(changes.replaced(), plain)) {
    return fail(Fault::rejected, "{} is damaged", file.string());
  }
  return changes;
}

/// The parts of a set that have arrived completely, by node rank.
Result<std::vector<Part>> read_parts(const Path& set) {
  std::vector<std::string> names = matching_files(set, "node-*/complete");
  std::ranges::sort(names, {}, number_in);
  std::vector<Part> parts;
  parts.reserve(names.size());
  for (const std::string& name : names) {
    parts.push_back({(set / name).parent_path(), TRY(read_changes(set / name))});
  }
  return parts;
}

void discard(const Path& set) {
  remove_tree(set);
  ::rmdir(set.parent_path().c_str());
  ::rmdir(set.parent_path().parent_path().c_str());
}

// ---- Output

/// Moves whatever files the part still holds to where the user will find them.
Result<> keep_apart(const Path& root, const Path& part) {
  const FileVersions left = TRY(list_versions(part / "files"));
  if (std::ranges::all_of(left, [](const auto& entry) { return entry.second.folder(); })) {
    return {};
  }
  const Path set = part.parent_path();
  const Path folder = root / recovered_folder / set.parent_path().filename();
  TRY(make_folders(folder));
  TRY(rename_file(part / "files",
                  free_name(folder / (set.filename().string() + '-' + part.filename().string()))));
  return sync_folder(folder);
}

/// Whether `path` can be reached from `folder` through real folders, or ones yet to be made.
bool is_reachable(Path folder, const Path& path) {
  for (const Path& name : path.parent_path()) {
    const fs::file_status status = fs::symlink_status(folder /= name);
    if (fs::exists(status) && !fs::is_directory(status)) {
      return false;
    }
  }
  return true;
}

bool same_content(const Path& one, const Path& other) {
  std::error_code error;
  if (fs::is_symlink(one)) {
    return fs::read_symlink(one) == fs::read_symlink(other, error);
  }
  return fs::is_regular_file(other) && fs::file_size(one, error) == fs::file_size(other, error) &&
         sha256_of_file(one).value_or("") == sha256_of_file(other).value_or("unreadable");
}

/// A file is replaced or deleted only in the version that this node knew. Any other version is
/// another node's work, so both are kept.
Result<> publish_output(const Path& root, const Part& part) {
  const Path target = part.changes.target();
  const FileVersions written = by_path(part.changes.written());
  const FileVersions known = by_path(part.changes.replaced());
  const auto is_known = [&](const std::string& path) {
    const auto old = known.find(path);
    const Path place = root / target / path;
    // A listing may spell a link's target in another way, so its time alone tells.
    if (struct stat link = {}; old != known.end() && is_link(old->second)) {
      return ::lstat(place.c_str(), &link) == 0 && S_ISLNK(link.st_mode) &&
             entry_for(link).modified() == old->second.modified();
    }
    const auto there = version_of(place);
    return there && has_version(known, path, *there);
  };
  for (const auto& [path, old] : std::views::reverse(known)) {
    const auto successor = written.find(path);
    if ((successor == written.end() || successor->second.folder() != old.folder()) &&
        is_reachable(root, target / path) && is_known(path)) {
      // A folder stays while it holds another node's files.
      std::error_code ignored;
      fs::remove(root / target / path, ignored);
    }
  }
  std::set<Path> touched;
  for (const auto& [path, entry] : written) {
    const Path source = part.folder / "files" / path;
    Path place = root / target / path;
    if (!is_reachable(root, entry.folder() ? target / path / "." : target / path) ||
        !is_there(source)) {
      continue;
    }
    TRY(make_folders(place.parent_path()));
    touched.insert(place.parent_path());
    if (entry.folder()) {
      fs::create_directory(place, source);
      continue;
    }
    if (is_there(place) && !is_known(path) && !same_content(source, place)) {
      place = free_name(place.parent_path() / fmt::format("{}.{}{}", place.stem().string(),
                                                          part.folder.filename().string(),
                                                          place.extension().string()));
    }
    TRY(rename_file(source, place));
  }
  for (const Path& folder : touched) {
    TRY(sync_folder(folder));
  }
  return keep_apart(root, part.folder);
}

/// Decides what becomes of a set's output. The files of a node that succeeded may say so, and must
/// not appear without the other nodes'. Those of an interrupted node may, as the next attempt goes
/// on from them.
Result<> settle_output(const Path& root, const Path& set) {
  const std::vector<Part> parts = TRY(read_parts(set));
  const bool publish =
      path_exists(set / "all-here") ||
      std::ranges::none_of(parts, [](const Part& part) { return part.changes.succeeded(); });
  for (const Part& part : parts) {
    TRY(publish ? publish_output(root, part) : keep_apart(root, part.folder));
  }
  return {};
}

// ---- Checkpoints

Path next_mirror(const Path& root, JobId job) { return root / (mirror_path(job) + ".next"); }

/// Puts the finished next set in place. What it displaces goes into `trash`.
Result<> swap_in(const Path& root, JobId job, bool keep_present, const Path& trash) {
  const Path present = root / mirror_path(job);
  const Path previous = root / previous_mirror_path(job);
  if (path_exists(present)) {
    TRY(make_folders(trash));
    if (keep_present && path_exists(previous)) {
      TRY(rename_file(previous, free_name(trash / "old")));
    }
    TRY(rename_file(present, keep_present ? previous : free_name(trash / "old")));
  }
  TRY(rename_file(next_mirror(root, job), present));
  return sync_folder(present.parent_path());
}

/// Builds the new set beside the present one, with links to the files that both have.
Result<> publish_checkpoint(const Path& root, const Path& set, JobId job) {
  const std::vector<Part> parts = TRY(read_parts(set));
  const Path present = root / mirror_path(job);
  if (path_exists(next_mirror(root, job))) {
    return swap_in(root, job, true, set);
  }
  std::map<std::string, std::pair<Path, pb::FileEntry>> sources;
  for (const auto& [path, entry] : TRY(list_versions(present))) {
    if (!entry.folder()) {
      sources[path] = {present / path, entry};
    }
  }
  bool changed = false;
  bool keep_present = false;
  for (const Part& part : parts) {
    changed |= !part.changes.written().empty() || !part.changes.replaced().empty();
    keep_present |= part.changes.follows_whole_save();
    for (const pb::FileEntry& entry : part.changes.replaced()) {
      sources.erase(entry.path());
    }
  }
  if (!changed) {
    return {};
  }
  // Where nodes have written one name, the lowest rank's file counts.
  for (const Part& part : std::views::reverse(parts)) {
    for (const pb::FileEntry& entry : part.changes.written()) {
      sources[entry.path()] = {part.folder / "files" / entry.path(), entry};
    }
  }
  const Path built = set / "built";
  fs::remove_all(built);
  std::set<Path> folders{built};
  TRY(make_folders(built));
  for (const auto& [path, source] : sources) {
    const auto& [file, entry] = source;
    // One node may have a link where another has a folder.
    if (is_reachable(built, path)) {
      TRY(make_folders(*folders.insert((built / path).parent_path()).first));
      TRY(is_link(entry) ? write_link(built, entry) : link_or_copy(file, built / path));
    }
  }
  for (const Path& folder : folders) {
    TRY(sync_folder(folder));
  }
  TRY(make_folders(present.parent_path()));
  TRY(rename_file(built, next_mirror(root, job)));
  return swap_in(root, job, keep_present, set);
}

/// A part that stood still for long may have been deleted under its node, which then sends it
/// again.
Result<> check_whole(const Path& part) {
  const pb::Changes changes = TRY(read_changes(part / "changes"));
  for (const pb::FileEntry& entry : changes.written()) {
    if (!entry.folder() && !is_there(part / "files" / entry.path())) {
      return fail("{} did not arrive", quote(entry.path()));
    }
  }
  return {};
}

// ---- The start of an attempt

Result<> close_earlier_attempts(const Path& root, const pb::BeginAttempt& begin) {
  const Path folder = root / incoming_folder(JobId::of(begin));
  const std::uint64_t latest = latest_attempt(folder);
  if (latest >= begin.attempt()) {
    return {};
  }
  if (path_exists(next_mirror(root, JobId::of(begin)))) {
    TRY(swap_in(root, JobId::of(begin), true, folder / "attempt-0.trash"));
  }
  for (const std::string& name : matching_files(folder, "attempt-*")) {
    if (number_in(name) >= begin.attempt()) {
      continue;
    }
    if (contains(name, '.')) {
      discard(folder / name);
      continue;
    }
    TRY(settle_output(root, folder / name));
    // A part that is not complete stays, as its node may still be sending it.
    for (const std::string& done : matching_files(folder / name, "node-*/complete")) {
      discard((folder / name / done).parent_path());
    }
  }
  return move_mark(folder, "begun-", latest, begin.attempt());
}

/// A link such as last.ckpt must still lead to its file once the folder has been moved.
void make_links_relative(const Path& folder) {
  for (const Path& link : paths_below(folder)) {
    std::error_code no_link;
    if (const Path target = fs::read_symlink(link, no_link);
        target.is_absolute() && is_within(folder, target)) {
      fs::remove(link);
      fs::create_symlink(target.lexically_relative(link.parent_path()), link);
    }
  }
}

Result<> begin_stage(const Path& root, const pb::BeginAttempt& begin) {
  // Whichever begins first, a trial or a copy of it, finds its output still as it was left.
  const JobId source{.trial = begin.origin().trial()};
  const Path kept = root / origin_path(begin.origin());
  if (const Path output = root / "output" / source.name();
      begin.has_origin() && !path_exists(kept) && path_exists(output) &&
      latest_attempt(root / incoming_folder(source), staged_mark) <= begin.origin().attempt()) {
    make_links_relative(output);
    TRY(make_folders(kept.parent_path()));
    TRY(rename_file(output, kept));
    TRY(sync_folder(kept.parent_path()));
  }
  remove_tree(root / "output" / JobId::of(begin).name());
  return {};
}

/// Moves `from` to `to`, leaving `kept` where it is. After a crash, a second call moves the rest.
Result<> move_all_but(const Path& kept, const Path& from, const Path& to) {
  if (from == kept || !is_there(from)) {
    return {};
  }
  if (!is_within(from, kept) || !fs::is_directory(fs::symlink_status(from))) {
    TRY(make_folders(to.parent_path()));
    TRY(rename_file(from, free_name(to)));
    return sync_folder(to.parent_path());
  }
  for (const Path& path : std::vector<Path>(fs::directory_iterator(from), {})) {
    TRY(move_all_but(kept, path, to / path.filename()));
  }
  ::rmdir(from.c_str());
  return {};
}

Result<> set_earlier_changes_aside(const Path& root, const pb::BeginAttempt& begin) {
  if (!is_plain_path(begin.working_folder()) || !is_reachable(root, begin.working_folder())) {
    return fail(Fault::rejected, "{} is outside the run's folder", quote(begin.working_folder()));
  }
  const Path folder = root / begin.working_folder();
  return move_all_but(begin.checkpoint_folder().empty() ? root : folder / begin.checkpoint_folder(),
                      folder, root / earlier_changes_path(begin));
}

bool has_stood_still(const Path& path, Duration age) {
  std::vector<Path> paths = paths_below(path);
  paths.push_back(path);
  return std::ranges::all_of(paths, [&](const Path& one) {
    std::error_code gone;
    return fs::last_write_time(one, gone) < fs::file_time_type::clock::now() - age;
  });
}

}  // namespace

std::string incoming_path(const pb::Delivery& delivery) {
  return fmt::format(
      "{}/attempt-{}{}/node-{}", incoming_folder(JobId::of(delivery)), delivery.attempt(),
      delivery.copy() == 0 ? "" : fmt::format(".copy-{}", delivery.copy()), delivery.node_rank());
}

std::string recovered_path(const pb::Delivery& delivery) {
  return fmt::format("{}/{}/attempt-{}-node-{}", recovered_folder, JobId::of(delivery).name(),
                     delivery.attempt(), delivery.node_rank());
}

std::string earlier_changes_path(const pb::BeginAttempt& begin) {
  return fmt::format("{}/{}/before-attempt-{}", recovered_folder, JobId::of(begin).name(),
                     begin.attempt());
}

std::string scratch_path(const pb::Delivery& delivery) {
  return fmt::format("{}/attempt-{}.scratch-{}", incoming_folder(JobId::of(delivery)),
                     delivery.attempt(), delivery.node_rank());
}

std::string previous_mirror_path(JobId job) {
  return fmt::format("checkpoints/{}/previous", job.name());
}

Result<> take_delivery(const Path& root, const pb::Delivery& delivery) {
  const Path part = root / incoming_path(delivery);
  const Path set = part.parent_path();
  const bool late = delivery.attempt() < latest_attempt(set.parent_path());
  if (path_exists(part / "changes")) {
    TRY(check_whole(part));
    TRY(rename_file(part / "changes", part / "complete"));
  } else if (!path_exists(part / "complete")) {
    // This delivery is a repeat, sent because our answer to the first was lost.
    return {};
  }
  if (late) {
    TRY(delivery.copy() == 0 ? keep_apart(root, part) : Result<>());
    discard(part);
  } else if (matching_files(set, "node-*/complete").size() >= delivery.parts()) {
    TRY(write_file(set / "all-here", {}));
    TRY(delivery.copy() == 0 ? settle_output(root, set)
                             : publish_checkpoint(root, set, JobId::of(delivery)));
    discard(set);
  }
  return {};
}

Result<> begin_attempt(const Path& root, const pb::BeginAttempt& begin) {
  TRY(close_earlier_attempts(root, begin));
  // An attempt may be closed as begun before it is staged, so this has marks of its own.
  const Path marks = root / incoming_folder(JobId::of(begin));
  const std::uint64_t latest = latest_attempt(marks, staged_mark);
  if (latest >= begin.attempt() || (!begin.stage() && begin.working_folder().empty())) {
    return {};
  }
  TRY(begin.stage() ? begin_stage(root, begin) : set_earlier_changes_aside(root, begin));
  return move_mark(marks, staged_mark, latest, begin.attempt());
}

Result<> link_input(const Path& root, const pb::PinnedInput& input) {
  const Path target = root / input_path(input);
  if (path_exists(target)) {
    return {};
  }
  if (!path_exists(input.folder())) {
    return bad_input("the input {} is the output of {}, which has been removed",
                     quote(input.name()), input.run());
  }
  const Path source = Path(input.folder()) / (input.trains() ? "" : "output");
  const Path staged = target.string() + ".partial";
  remove_tree(staged);
  TRY(make_folders(staged));
  const auto wanted = [&](const Path& path) {
    return !input.trains() || path.extension() == ".npy";
  };
  std::vector<std::string> left_out;
  for (const auto& [path, entry] : TRY(list_versions(source, wanted, &left_out))) {
    TRY(entry.folder()   ? make_folders(staged / path)
        : is_link(entry) ? write_link(staged, entry)
                         : link_or_copy(source / path, staged / path));
  }
  // A link that leads out of the output still serves the nodes that see this disk.
  for (const std::string& path : left_out) {
    std::error_code no_link;
    fs::copy_symlink(source / path, staged / path, no_link);
  }
  return rename_file(staged, target);
}

void free_partial_files(const Path& root, bool goes_on, Duration age) {
  for (const std::string& pattern :
       {std::string("*.partial"), fmt::format("{}/*.partial", plugins_folder),
        fmt::format("checkpoints/*/memory/*/*{}", partial_suffix)}) {
    for (const std::string& name : matching_files(root, pattern)) {
      if (has_stood_still(root / name, age)) {
        ::unlink((root / name).c_str());
      }
    }
  }
  for (const std::string& found : matching_files(root, "incoming/*/attempt-*")) {
    const Path set = root / found;
    const std::string name = set.filename();
    if ((!goes_on || number_in(name) < latest_attempt(set.parent_path())) &&
        has_stood_still(set, age) &&
        (contains(name, '.') || without_throwing([&] { return settle_output(root, set); }))) {
      discard(set);
    }
  }
}

}  // namespace troupe
