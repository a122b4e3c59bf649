#include "actors/coordinator/source_files.hpp"

#include <algorithm>
#include <array>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "actors/base/text.hpp"
#include "actors/runtime/files/snapshot.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t most_found = 20'000;
/// More in one folder are a data set's annotations.
constexpr std::size_t most_configurations = 200;
/// The search reads this many entries of a folder, or below it, without finding code.
constexpr std::size_t patience = 2000;
/// What one subfolder can use up of that, so that `src/data` does not hide `src/model`.
constexpr std::size_t most_charged = 100;

bool among(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::count(words, word) > 0;
}

bool is_log_folder(const Path& folder) {
  return among(folder.filename().string(), {"lightning_logs", "wandb", "mlruns", "multirun"}) ||
         path_exists(folder / ".hydra");
}

bool is_not_source(const Path& folder) {
  const std::string name = folder.filename();
  return name.starts_with('.') || among(name, {"node_modules", "site-packages", "dist-packages"}) ||
         is_passed_over(folder) || is_log_folder(folder) ||
         path_exists(folder / "CMakeCache.txt") || path_exists(folder / "CACHEDIR.TAG");
}

bool is_package(const Path& folder) { return path_exists(folder / "__init__.py"); }

}  // namespace

bool is_code(const Path& file) {
  return among(lower_case(file.extension().string()),
               {".py", ".pyx", ".sh",   ".bash",  ".js",  ".ts", ".pl",  ".rb", ".r",
                ".jl", ".lua", ".c",    ".cc",    ".cpp", ".cu", ".cuh", ".h",  ".hpp",
                ".rs", ".go",  ".java", ".scala", ".f90", ".m",  ".sql"}) ||
         file.filename() == "Makefile";
}

bool is_configuration(const Path& file) {
  const std::string suffix = lower_case(file.extension().string());
  // Most JSON files are data or results.
  const std::string name = lower_case((file.parent_path().filename() / file.filename()).string());
  return among(suffix, {".yaml", ".yml", ".toml", ".ini", ".cfg", ".conf", ".gin", ".jsonnet"}) ||
         (suffix == ".json" &&
          std::ranges::any_of(std::array{"conf", "cfg", "param", "setting"}, [&](const char* part) {
            return name.find(part) != std::string::npos;
          }));
}

bool is_log(const Path& folder, const Path& file) {
  if (among(file.extension().string(), {".log", ".out", ".err", ".stdout", ".stderr"}) ||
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

void SourceSearch::add_root(const Path& folder) { visit(folder, true); }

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
      // A link may lead to any part of the machine.
      if (!entry->is_symlink(gone) || is_package(path)) {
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
         among(subfolder.filename().string(), {"src", "lib", "conf", "config", "configs"})) &&
        !is_not_source(subfolder)) {
      const std::size_t read = visit(subfolder, false);
      has_code = has_code || read == 0;
      in_vain += std::min(read, most_charged);
    }
  }
  return has_code ? 0 : entries + in_vain;
}

}  // namespace troupe
