#include "actors/node/shared_folder_watch.hpp"

#include <fmt/format.h>
#include <re2/re2.h>
#include <sys/stat.h>

#include <algorithm>
#include <ctime>
#include <deque>
#include <filesystem>
#include <iterator>
#include <mutex>
#include <utility>

#include "actors/base/files.hpp"
#include "actors/base/text.hpp"
#include "actors/experiment/command.hpp"
#include "actors/experiment/sweep.hpp"
#include "actors/store/files/snapshot.hpp"

namespace troupe {
namespace {

using re2::RE2;
using std::chrono::nanoseconds;

/// Shorter trials train nothing, and may be so many that looking would slow the search.
constexpr std::chrono::milliseconds shortest_trial{500};
constexpr int most_levels = 4;
/// A folder of data must not use up the whole allowance.
constexpr std::size_t most_entries_per_folder = 1000;
constexpr std::size_t most_entries = 10'000;

/// Those of this node's running trials.
struct Watches {
  std::mutex mutex;
  std::set<SharedFolderWatch*> all;
};

Watches& watches() {
  static Watches instance;
  return instance;
}

nanoseconds time_of(const timespec& time) {
  return std::chrono::seconds(time.tv_sec) + nanoseconds(time.tv_nsec);
}

/// Files are stamped by the coarse clock, which lags behind the usual one.
nanoseconds file_time_now() {
  timespec now{};
  std::ignore = ::clock_gettime(CLOCK_REALTIME_COARSE, &now);
  return time_of(now);
}

std::set<std::string> words_in(const std::string& text) {
  static const RE2 letters(R"((\pL+))");
  std::set<std::string> words;
  std::string word;
  for (re2::StringPiece rest(text); RE2::FindAndConsume(&rest, letters, &word);) {
    words.insert(lower_case(word));
  }
  return words;
}

/// One or two letters would be found inside any name, so they must stand alone.
bool holds_word(const std::string& path, const std::string& word) {
  return word.size() > 2 ? lower_case(path).find(word) != std::string::npos
                         : words_in(path).contains(word);
}

/// Weights that the first trial downloads are also written and then read, but are the same for all.
bool looks_like_a_model(const std::string& path) {
  static const RE2 extension(
      R"((?i)\.(?:pth?|ckpt|safetensors|bin|h5|hdf5|keras|pkl|pickle|joblib|np[yz]|msgpack|onnx|)"
      R"(pdparams|model|weights|cbm|ubj|(?:pth?|ckpt)\.tar)$|(?:^|/)(?:best_)?model\.(?:json|txt|zip)$)");
  static const RE2 name(
      R"((?i)model|ckpt|checkpoint|chkpt|best|last|latest|final|weights|snapshot|state_?dict|)"
      R"((?:net|nn|classifier|agent|policy)\.)");
  static const RE2 download("(?i)pre_?trained|cache|download|tokenizer");
  return RE2::PartialMatch(path, extension) && RE2::PartialMatch(path, name) &&
         !RE2::PartialMatch(path, download);
}

/// Whether two paths look like two trials' own files: they are in neighbouring folders under one
/// name, or the first has something else where the second has one of these words.
bool are_counterparts(const Path& one, const Path& other, const std::set<std::string>& words) {
  if (one == other) {
    return false;
  }
  if (one.filename() == other.filename() && one.has_parent_path() && other.has_parent_path() &&
      one.parent_path().parent_path() == other.parent_path().parent_path()) {
    return true;
  }
  const std::string first = lower_case(one.string());
  const std::string second = lower_case(other.string());
  return std::ranges::any_of(words, [&](const std::string& word) {
    const std::size_t at = second.rfind(word);
    return holds_word(second, word) && first.starts_with(second.substr(0, at)) &&
           first.ends_with(second.substr(at + word.size()));
  });
}

}  // namespace

SharedFolderWatch::SharedFolderWatch(const pb::StartAssignment& assignment, Path folder,
                                     const Placeholders& values)
    : assignment_(assignment),
      folder_(std::move(folder)),
      private_folders_{normal_folder(assignment.run_folder())},
      began_(file_time_now()) {
  if (assignment.job().has_checkpoint_dir()) {
    private_folders_.push_back(
        normal_folder(folder_ / fill_in(assignment.job().checkpoint_dir(), values)));
  }
  for (const pb::Value& value : assignment.trial().point().values()) {
    words_.merge(words_in(value.text()));
  }
  const std::scoped_lock lock(watches().mutex);
  for (SharedFolderWatch* other : watches().all) {
    // With `files` each trial has another folder, and so meets nobody.
    if (other->folder_ == folder_ && other->assignment_.id().run() == assignment.id().run() &&
        JobId::of(other->assignment_.id()) != JobId::of(assignment.id())) {
      meet(*other);
      other->meet(*this);
    }
  }
  watches().all.insert(this);
}

SharedFolderWatch::~SharedFolderWatch() {
  const std::scoped_lock lock(watches().mutex);
  watches().all.erase(this);
}

void SharedFolderWatch::meet(const SharedFolderWatch& other) {
  overlapped_ = true;
  std::ranges::set_symmetric_difference(words_, other.words_,
                                        std::inserter(telling_words_, telling_words_.end()));
}

std::optional<std::string> SharedFolderWatch::refusal() const {
  std::unique_lock lock(watches().mutex);
  if (!overlapped_ || file_time_now() - began_ <= shortest_trial) {
    return std::nullopt;
  }
  const std::set<std::string> telling = telling_words_;
  lock.unlock();

  const std::map<std::string, bool> models = saved_models();
  for (const auto& model : models) {
    const std::string& path = model.first;
    if (model.second && path.find_first_of("0123456789") == std::string::npos &&
        std::ranges::none_of(telling, [&](const auto& word) { return holds_word(path, word); }) &&
        std::ranges::none_of(models, [&](const auto& other) {
          return are_counterparts(path, other.first, words_);
        })) {
      return fmt::format(
          "trials that run at the same time share {}, so each may score another's model. Save it "
          "below {{output_dir}}, give each trial its own folder with `files`, or set `parallel: "
          "1`; then run with --fresh",
          quote(path));
    }
  }
  return std::nullopt;
}

bool SharedFolderWatch::passes_over(const Path& folder) const {
  return std::ranges::count(private_folders_, normal_folder(folder)) > 0 ||
         (folder != folder_ && is_passed_over(folder));
}

std::map<std::string, bool> SharedFolderWatch::saved_models() const {
  std::map<std::string, bool> models;
  std::size_t seen = 0;
  for (std::deque<std::pair<Path, int>> pending{{folder_, 1}};
       !pending.empty() && seen < most_entries; pending.pop_front()) {
    const auto& [folder, level] = pending.front();
    if (++seen; passes_over(folder)) {
      continue;
    }
    // Trials add and remove files meanwhile, so an error only ends the look at this folder.
    std::error_code error;
    const std::size_t limit = seen + most_entries_per_folder;
    for (std::filesystem::directory_iterator entry(folder, error), end;
         !error && entry != end && seen < limit; entry.increment(error), ++seen) {
      const Path& path = entry->path();
      std::error_code gone;
      // A link such as `last.ckpt` leads to one trial's own file.
      if (path.filename().string().starts_with('.') || entry->is_symlink(gone)) {
        continue;
      }
      struct stat status{};
      if (entry->is_directory(gone)) {
        if (level < most_levels) {
          pending.emplace_back(path, level + 1);
        }
      } else if (const std::string name = path.lexically_relative(folder_);
                 looks_like_a_model(name) && ::stat(path.c_str(), &status) == 0 &&
                 time_of(status.st_mtim) >= began_) {
        models[name] = time_of(status.st_atim) > time_of(status.st_mtim);
      }
    }
  }
  return models;
}

}  // namespace troupe
