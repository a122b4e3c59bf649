#include "actors/experiment/submission/source_files.hpp"

#include <algorithm>
#include <array>
#include <deque>
#include <string>
#include <utility>
#include <vector>

#include "actors/base/text.hpp"
#include "actors/store/files/snapshot.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t most_found = 20'000;
/// A folder with more configuration files than this is taken for a data set's annotations.
constexpr std::size_t most_configurations = 200;
/// The search gives up on a folder after this many entries in or below it without any code.
constexpr std::size_t patience = 2000;
/// One subfolder counts as at most this many of those, so that `src/data` does not hide
/// `src/model`.
constexpr std::size_t most_charged = 100;
/// How much of a folder is read to tell whether a link leads to source, or to sample its data.
constexpr std::size_t a_glance = 200;
constexpr std::size_t most_data_files = 500;

bool is_log_folder(const Path& folder) {
  return is_one_of(folder.filename().string(), {"lightning_logs", "wandb", "mlruns", "multirun"}) ||
         path_exists(folder / ".hydra");
}

bool is_not_source(const Path& folder) {
  const std::string name = folder.filename();
  return name.starts_with('.') ||
         is_one_of(name, {"node_modules", "site-packages", "dist-packages"}) ||
         is_passed_over(folder) || is_log_folder(folder) ||
         path_exists(folder / "CMakeCache.txt") || path_exists(folder / "CACHEDIR.TAG");
}

bool is_package(const Path& folder) { return path_exists(folder / "__init__.py"); }

/// The first entries of a folder, sorted.
std::set<fs::directory_entry> glance_at(const Path& folder) {
  std::set<fs::directory_entry> entries;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end;
       !error && entry != end && entries.size() < a_glance; entry.increment(error)) {
    entries.insert(*entry);
  }
  return entries;
}

/// A link may lead to any part of the machine, so there must be source right behind it.
bool leads_to_source(const Path& link) {
  std::error_code error;
  const Path target = fs::canonical(link, error);
  if (error || is_within(target, fs::canonical(link.parent_path(), error))) {
    return false;
  }
  const auto has_code = [](const Path& folder) {
    return std::ranges::any_of(glance_at(folder), [](const Path& file) { return is_code(file); });
  };
  const std::string name = link.filename();
  return is_package(link) ||
         (may_hold_own_code(target) &&
          (is_one_of(name, {"src", "lib", "conf", "config", "configs"}) || has_code(link) ||
           (!is_named_like_output(name + '/') && std::ranges::any_of(glance_at(link), has_code))));
}

bool is_data_folder(const Path& folder) {
  const std::string name = lower_case(folder.filename().string());
  return name.starts_with("data") || name.ends_with("data") ||
         is_one_of(name, {"corpus", "input", "inputs"});
}

bool is_named_like_data(const Path& file) {
  return is_one_of(lower_case(file.stem().string()),
                   {"data", "dataset", "train", "val", "valid", "validation", "dev", "test"}) &&
         is_one_of(file.extension().string(), {".csv", ".tsv", ".jsonl", ".parquet", ".arrow",
                                               ".npy", ".npz", ".bin", ".h5", ".tfrecord"});
}

}  // namespace

bool is_installed(const Path& path) {
  const std::string text = path.string() + '/';
  return contains_any(text, {"/site-packages/", "/dist-packages/", "/lib/python3"}) ||
         std::ranges::any_of(std::array{"/proc/", "/sys/", "/dev/", "/bin/", "/usr/bin/", "/etc/"},
                             [&](const char* start) { return text.starts_with(start); });
}

bool may_hold_own_code(const Path& folder) {
  std::error_code missing;
  return (fs::status(folder, missing).permissions() & fs::perms::sticky_bit) == fs::perms::none &&
         !is_installed(folder);
}

bool is_importable(const Path& folder) { return path_exists(folder) && !is_not_source(folder); }

bool is_named_like_output(const std::string& path) {
  return contains_any(path, {"hparams", "result", "metric", "score", "output", "out/", "logs/",
                             "runs/", "checkpoint"});
}

bool is_code(const Path& file) {
  return is_one_of(lower_case(file.extension().string()),
                   {".py", ".pyx", ".sh",   ".bash",  ".js",  ".ts", ".pl",  ".rb", ".r",
                    ".jl", ".lua", ".c",    ".cc",    ".cpp", ".cu", ".cuh", ".h",  ".hpp",
                    ".rs", ".go",  ".java", ".scala", ".f90", ".m",  ".sql"}) ||
         file.filename() == "Makefile";
}

bool is_configuration(const Path& file) {
  const std::string suffix = lower_case(file.extension().string());
  // Most JSON files are data or results.
  const std::string name = lower_case((file.parent_path().filename() / file.filename()).string());
  return is_one_of(suffix,
                   {".yaml", ".yml", ".toml", ".ini", ".cfg", ".conf", ".gin", ".jsonnet"}) ||
         (suffix == ".json" && contains_any(name, {"conf", "cfg", "param", "setting"}));
}

bool is_log(const Path& folder, const Path& file) {
  if (is_one_of(file.extension().string(), {".log", ".out", ".err", ".stdout", ".stderr"}) ||
      file.filename() == "log.txt" || file.filename().string().starts_with("events.out.tfevents")) {
    return true;
  }
  for (Path above = file.parent_path(); !above.empty(); above = above.parent_path()) {
    if (is_log_folder(folder / above)) {
      return true;
    }
  }
  return false;
}

std::vector<Path> find_data_files(const Path& folder, const std::set<Path>& skipped) {
  std::vector<Path> files;
  // The folders still to visit, each with whether it lies within a folder of data.
  std::deque<std::pair<Path, bool>> folders{{folder, false}};
  for (std::size_t read = 0; !folders.empty() && read < 5 * patience; folders.pop_front()) {
    const auto [current, in_data] = folders.front();
    for (const fs::directory_entry& entry : glance_at(current)) {
      ++read;
      const Path& path = entry.path();
      const std::string name = path.filename();
      std::error_code gone;
      const bool is_folder = entry.is_directory(gone);
      if (name.starts_with('.') || contains(name, "cache") || skipped.contains(path) ||
          is_named_like_output(is_folder ? name + '/' : name)) {
        continue;
      }
      if (is_folder) {
        const bool holds_data = in_data || is_data_folder(path);
        if ((holds_data || !entry.is_symlink(gone)) && !is_not_source(path)) {
          folders.emplace_back(path, holds_data);
        }
      } else if ((in_data || is_named_like_data(path)) && !is_code(path) &&
                 !is_configuration(path) && !is_log(current, name) &&
                 !is_one_of(path.extension().string(), {".md", ".ipynb", ".lock"})) {
        files.push_back(path);
        if (files.size() == most_data_files) {
          return files;
        }
      }
    }
  }
  return files;
}

/// Returns how many entries it read in vain, which is 0 if it found any code.
std::size_t SourceSearch::visit(const Path& folder, bool is_root) {
  std::error_code error;
  if (found_.size() >= most_found || !visited_.insert(fs::canonical(folder, error)).second) {
    return 1;
  }
  const std::size_t found_before = found_.size();
  std::size_t entries = 1;
  std::vector<Path> configurations;
  std::set<Path> subfolders;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    if (++entries > patience && found_.size() == found_before && !is_root && !is_package(folder)) {
      return entries;
    }
    std::error_code gone;
    const Path& path = entry->path();
    if (entry->is_directory(gone)) {
      if (!entry->is_symlink(gone) || leads_to_source(path)) {
        subfolders.insert(path);
      }
    } else if (path.filename().string().starts_with('.')) {
      continue;
    } else if (is_code(path)) {
      found_.insert(path);
    } else if (is_configuration(path)) {
      configurations.push_back(path);
    }
  }
  bool has_code = found_.size() > found_before;
  if (configurations.size() <= most_configurations) {
    found_.insert(configurations.begin(), configurations.end());
  }
  // Beside code, more is likely to be found.
  const std::size_t allowed = has_code || is_root ? 5 * patience : patience;
  std::size_t in_vain = 0;
  for (const Path& subfolder : subfolders) {
    if ((in_vain < allowed || is_package(subfolder) ||
         is_one_of(subfolder.filename().string(), {"src", "lib", "conf", "config", "configs"})) &&
        !is_not_source(subfolder)) {
      const std::size_t read = visit(subfolder, false);
      has_code = has_code || read == 0;
      in_vain += std::min(read, most_charged);
    }
  }
  return has_code ? 0 : entries + in_vain;
}

}  // namespace troupe
