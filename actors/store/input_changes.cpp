#include "actors/store/input_changes.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "actors/base/hash.hpp"

namespace troupe {
namespace {

/// A run's record travels in every listing, and this many add about 100 KiB to it.
constexpr std::size_t most_entries = 2000;
/// In place of a folder's name, where even the folders are too many.
constexpr const char* every_folder = "*";

using ByPath = std::map<std::string, pb::Input>;

/// The top folder that the entry is in or stands for, such as "data/", "../src/" or "./".
std::string folder_of(const std::string& path) {
  std::size_t start = 0;
  while (path.compare(start, 3, "../") == 0) {
    start += 3;
  }
  const std::size_t slash = path.find('/', start);
  const std::size_t size = slash == std::string::npos ? start : slash + 1;
  return size == 0 ? "./" : path.substr(0, size);
}

/// Possible outputs are few, and each must be judged alone.
bool can_merge(const pb::Input& input) { return input.role() != pb::Input::POSSIBLE_OUTPUT; }

/// Fingerprints are added up, so merging in two steps gives the same as merging in one.
ByPath merged(const pb::Inputs& inputs, const std::set<std::string>& folders) {
  ByPath entries;
  for (const pb::Input& input : inputs.files()) {
    const std::string folder =
        folders.contains(every_folder) ? every_folder : folder_of(input.path());
    if (!can_merge(input) || !folders.contains(folder)) {
      entries[input.path()] = input;
      continue;
    }
    pb::Input& whole = entries[folder];
    whole.set_path(folder);
    whole.set_whole_folder(true);
    whole.set_fingerprint(
        whole.fingerprint() +
        (input.whole_folder()
             ? input.fingerprint()
             : fingerprint(fmt::format("{} {}", input.fingerprint(), input.path()))));
  }
  return entries;
}

void add_merged_folders(const pb::Inputs& inputs, std::set<std::string>& folders) {
  for (const pb::Input& input : inputs.files()) {
    if (input.whole_folder()) {
      folders.insert(input.path());
    }
  }
}

bool written_during(const pb::Run& run, const pb::Input& input) {
  // Files get their times from a clock that lags by up to one of the kernel's ticks.
  constexpr double tick = 0.01;
  return input.changed() >= run.submitted() - tick &&
         (run.ended() == 0 || input.changed() <= run.ended());
}

InputChange describe(const pb::Input& input, std::string_view verb) {
  const std::string& path = input.path();
  if (!input.whole_folder()) {
    return {path, fmt::format("the file {} {}", path, verb)};
  }
  const bool named = path != every_folder && path != "./";
  return {path, fmt::format("files in {} changed", named ? path : "the experiment's folder")};
}

}  // namespace

void compact_inputs(pb::Inputs& inputs) {
  std::map<std::string, std::size_t> counts;
  std::size_t total = 0;
  for (const pb::Input& input : inputs.files()) {
    if (can_merge(input)) {
      ++counts[folder_of(input.path())];
      ++total;
    }
  }
  std::multimap<std::size_t, std::string, std::greater<>> by_size;
  for (const auto& [folder, count] : counts) {
    by_size.emplace(count, folder);
  }
  std::set<std::string> folders;
  for (auto next = by_size.begin(); total > most_entries && next != by_size.end(); ++next) {
    folders.insert(next->second);
    total -= next->first - 1;
  }
  ByPath entries =
      merged(inputs, total > most_entries ? std::set<std::string>{every_folder} : folders);
  inputs.clear_files();
  for (auto& [path, entry] : entries) {
    *inputs.add_files() = std::move(entry);
  }
}

std::vector<InputChange> changed_inputs(const pb::Run& run, const pb::Inputs& now) {
  std::set<std::string> folders;
  add_merged_folders(run.spec().inputs(), folders);
  add_merged_folders(now, folders);
  const ByPath before = merged(run.spec().inputs(), folders);
  const ByPath after = merged(now, folders);

  std::vector<InputChange> changes;
  for (const auto& [path, input] : after) {
    const auto old = before.find(path);
    if (old == before.end()) {
      // A new source file matters only once another names it, and then that one has changed.
      if (input.listed() && (input.role() == pb::Input::CERTAIN || !written_during(run, input))) {
        changes.push_back(describe(input, "is new"));
      }
    } else if (old->second.fingerprint() != input.fingerprint()) {
      const bool may_be_output =
          input.role() == pb::Input::POSSIBLE_OUTPUT ||
          (input.role() == pb::Input::LIKELY && old->second.role() == pb::Input::POSSIBLE_OUTPUT);
      if (!may_be_output || !written_during(run, input)) {
        changes.push_back(describe(input, "changed"));
      }
    }
  }
  for (const auto& [path, old] : before) {
    // What lies outside the folder has another path once the folder has been moved.
    if (!after.contains(path) && old.role() != pb::Input::POSSIBLE_OUTPUT &&
        !path.starts_with("../")) {
      changes.push_back(describe(old, "is gone"));
    }
  }
  return changes;
}

void mark_outputs(const pb::Run& run, pb::Inputs& now) {
  std::set<std::string> folders;
  add_merged_folders(run.spec().inputs(), folders);
  const ByPath before = merged(run.spec().inputs(), {});
  for (pb::Input& input : *now.mutable_files()) {
    if (input.role() != pb::Input::LIKELY || !run.spec().has_inputs() ||
        folders.contains(every_folder) || folders.contains(folder_of(input.path()))) {
      continue;
    }
    const auto old = before.find(input.path());
    if (old == before.end() ? written_during(run, input)
                            : old->second.role() == pb::Input::POSSIBLE_OUTPUT) {
      input.set_role(pb::Input::POSSIBLE_OUTPUT);
    }
  }
}

}  // namespace troupe
