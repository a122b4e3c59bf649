#include "actors/experiment/submission/inputs.hpp"

#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "actors/base/hash.hpp"
#include "actors/experiment/submission/named_files.hpp"
#include "actors/experiment/submission/python_source.hpp"
#include "actors/experiment/submission/source_files.hpp"
#include "actors/store/input_changes.hpp"
#include "troupe/objective.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;
using Status = struct stat;

/// A larger file counts by its size and its time of modification, so that submitting stays quick.
constexpr std::uint64_t most_read_of_a_file = std::uint64_t{16} << 20;
/// If reading a corpus would take more than this, the limit for each of its items is lowered.
constexpr std::uint64_t most_read_of_a_corpus = std::uint64_t{1} << 30;
/// The limit for a data file that no command names, since there may be hundreds of those.
constexpr std::uint64_t most_read_of_data = std::uint64_t{256} << 10;
/// These are never merged into an entry for their folder.
constexpr std::size_t most_possible_outputs = 1000;

std::optional<Status> status_of(const Path& file) {
  Status status = {};
  return ::stat(file.c_str(), &status) == 0 && S_ISREG(status.st_mode) ? std::optional(status)
                                                                       : std::nullopt;
}

std::uint64_t fingerprint_of(const Path& file, const Status& status, std::uint64_t most_read) {
  const auto content = read_file(file, most_read);
  return fingerprint(content ? *content
                             : fmt::format("{} {} {}", status.st_size, status.st_mtim.tv_sec,
                                           status.st_mtim.tv_nsec));
}

/// Whether this command's own output goes to the file, as in `troupe run --json > result.json`.
bool is_our_own_output(const Status& status) {
  return std::ranges::any_of(std::array{STDOUT_FILENO, STDERR_FILENO}, [&](int stream) {
    Status own = {};
    return ::fstat(stream, &own) == 0 && own.st_dev == status.st_dev && own.st_ino == status.st_ino;
  });
}

/// Experiment files are no inputs: this one is compared key by key, and others do not matter.
bool is_experiment(const Path& file) {
  if (!is_one_of(file.extension().string(), {".yaml", ".yml", ".json"})) {
    return false;
  }
  const std::string text = read_file(file, yaml::max_file_size).value_or("");
  if (!contains_any(text, {"command", "objective", "function"})) {
    return false;
  }
  const auto root = yaml::parse(text, "");
  const auto has = [&](const char* section, const char* key) {
    return root->find(section) != nullptr && root->find(section)->find(key) != nullptr;
  };
  return root &&
         (has("job", "command") || has("job", "function") || has("job", "groups") ||
          has("train", "objective")) &&
         std::ranges::all_of(root->children, [](const yaml::Node& child) {
           return pb::Experiment::descriptor()->FindFieldByName(child.key) != nullptr;
         });
}

/// The role of a file that the search for source has found. A YAML file may be a job's output.
pb::Input::Role role_by_name(const std::string& path) {
  return is_named_like_output(path) && !is_code(path) ? pb::Input::POSSIBLE_OUTPUT
                                                      : pb::Input::LIKELY;
}

class Collector {
public:
  Collector(const pb::RunSpec& spec, const Path& state_folder, const Registry& registry)
      : spec_(spec),
        registry_(registry),
        folder_(spec.folder()),
        own_file_(folder_ / Path(spec.file()).filename()),
        named_(find_named_files(spec, registry)),
        in_a_copy_(spec.has_tree() && (spec.experiment().has_job() || !spec.local())) {
    named_.outputs.insert(fs::weakly_canonical(fs::absolute(state_folder)));
  }

  pb::Inputs collect(const Snapshot* snapshot) {
    pb::Inputs inputs;
    inputs.set_uses_folder(named_.runs_programs && !in_a_copy_);
    if (snapshot != nullptr) {
      add_snapshot(snapshot->files());
      *inputs.mutable_plain_tree() = snapshot->plain_tree();
    }
    if (spec_.experiment().has_train()) {
      add_corpus();
    }
    if (named_.runs_programs) {
      add_named();
      add_sources();
      add_data();
    }
    for (auto& [path, entry] : entries_) {
      *inputs.add_files() = std::move(entry);
    }
    compact_inputs(inputs);
    return inputs;
  }

private:
  [[nodiscard]] bool is_output(const Path& file) const {
    for (Path path = file; path.has_relative_path() && path != folder_; path = path.parent_path()) {
      if (named_.outputs.contains(path)) {
        return true;
      }
    }
    return false;
  }

  /// A job in a copy of `files` sees nothing else of the folder, unless by an absolute path.
  [[nodiscard]] bool is_seen(const Path& path) const {
    return !in_a_copy_ || named_.originals.contains(path);
  }

  /// Code in any other place may be a job's output, as some write their settings as Python.
  [[nodiscard]] bool is_project_code(const Path& file) const {
    const Path above = file.parent_path();
    return is_code(file) && (above == folder_ || named_.code_folders.contains(above) ||
                             path_exists(above / "__init__.py"));
  }

  [[nodiscard]] std::string name_of(const Path& file) const {
    return file.lexically_relative(folder_);
  }

  pb::Input& add_entry(const Path& file, const Status& status, pb::Input::Role role) {
    pb::Input& entry = entries_[name_of(file)];
    entry.set_path(name_of(file));
    entry.set_role(role);
    entry.set_changed(role == pb::Input::CERTAIN ? 0 : in_seconds(status.st_ctim));
    possible_outputs_ += role == pb::Input::POSSIBLE_OUTPUT ? 1 : 0;
    return entry;
  }

  /// Adds the file, unless it has been added before.
  void add_file(const Path& file, pb::Input::Role role,
                std::uint64_t most_read = most_read_of_a_file) {
    const bool guessed = role == pb::Input::POSSIBLE_OUTPUT;
    const std::optional<Status> status = status_of(file);
    if (status && file != own_file_ && !entries_.contains(name_of(file)) &&
        !is_our_own_output(*status) && (!guessed || possible_outputs_ < most_possible_outputs)) {
      add_entry(file, *status, role).set_fingerprint(fingerprint_of(file, *status, most_read));
    }
  }

  void add_snapshot(const pb::FileList& list) {
    // Files that `files` names one by one are inputs. A whole folder may also hold old outputs.
    const bool picked = std::ranges::none_of(spec_.experiment().files(), [](const Path& pattern) {
      return (pattern / "").lexically_normal() == "." ||
             (pattern / "").lexically_normal() == "./" || pattern == "*";
    });
    const bool writes_here =
        !in_a_copy_ && static_cast<std::size_t>(list.entries_size()) <= most_possible_outputs;
    for (const pb::FileEntry& listed : list.entries()) {
      const Path file = folder_ / listed.path();
      const std::optional<Status> status = status_of(file);
      const auto named = named_.files.find(file);
      const bool read = named != named_.files.end() && named->second == pb::Input::CERTAIN;
      if (!status || file == own_file_ || is_our_own_output(*status) ||
          (!read && ((is_output(file) && !is_code(file)) ||
                     (!picked && (is_log(folder_, listed.path()) || is_experiment(file)))))) {
        continue;
      }
      pb::Input::Role role = picked ? pb::Input::CERTAIN : pb::Input::LIKELY;
      if (read || is_project_code(file)) {
        role = pb::Input::CERTAIN;
      } else if (!is_code(file) && (writes_here || named_.originals.contains(file))) {
        role = pb::Input::POSSIBLE_OUTPUT;
      }
      pb::Input& entry = add_entry(file, *status, role);
      entry.set_listed(true);
      entry.set_fingerprint(fingerprint(fmt::format("{}", fmt::join(listed.chunks(), ""))));
    }
  }

  void add_corpus() {
    const auto objective = registry_.make<Objective>(spec_.experiment().train().objective());
    // An objective that runs no program reads its items itself, and RunSpec.corpus_sha256 covers
    // them. A search has no such hash.
    if (!objective || (!named_.runs_programs && !spec_.experiment().has_tune())) {
      return;
    }
    std::vector<Path> files;
    for (const Item& item : (*objective)->corpus(folder_).value_or(std::vector<Item>())) {
      const Path path = (folder_ / item.name).lexically_normal();
      std::error_code error;
      if (item.revision != 0) {
        pb::Input& entry = add_entry(path, {}, pb::Input::CERTAIN);
        entry.set_fingerprint(item.revision);
        entry.set_listed(true);
      } else if (!fs::is_directory(path, error)) {
        files.push_back(path);
      } else if (path != folder_ / "") {
        std::ranges::move(paths_below(path), std::back_inserter(files));
      }
    }
    const std::uint64_t most_read =
        std::min(most_read_of_a_file, most_read_of_a_corpus / (files.size() + 1));
    for (const Path& file : files) {
      if (const std::optional<Status> status = status_of(file)) {
        pb::Input& entry = add_entry(file, *status, pb::Input::CERTAIN);
        entry.set_fingerprint(fingerprint_of(file, *status, most_read));
        entry.set_listed(true);
      }
    }
  }

  void add_named() {
    for (const auto& [file, role] : named_.files) {
      if (is_seen(file) &&
          (role == pb::Input::CERTAIN || (!is_output(file) && !is_log(folder_, name_of(file))))) {
        add_file(file, is_code(file) ? pb::Input::CERTAIN : role);
      }
    }
  }

  void add_sources() {
    std::set<Path> skipped = named_.outputs;
    // An output folder may hold source too, as with `--output-dir src` or the run's own `--dir .`.
    std::erase_if(skipped, [&](const Path& output) {
      return output == folder_ || named_.code_folders.contains(output);
    });
    SourceSearch search(std::move(skipped));
    if (!in_a_copy_) {
      search.add_root(folder_);
    }
    for (const Path& folder : named_.code_folders) {
      if (is_seen(folder)) {
        search.add_root(folder);
      }
    }
    follow_imports(search);
    for (const Path& file : search.found()) {
      if (is_code(file) ? !named_.outputs.contains(file)
                        : !is_output(file) && !is_experiment(file)) {
        add_file(file, is_project_code(file) ? pb::Input::CERTAIN : role_by_name(name_of(file)));
      }
    }
  }

  /// Adds the code that the source found so far reaches through `sys.path`, until there is no more.
  void follow_imports(SourceSearch& search) {
    std::set<Path> read;
    std::set<std::string> modules;
    // A folder above the experiment's also holds other work, so only what is imported counts.
    std::set<Path> above;
    std::set<Path> sources;
    for (const auto& [name, entry] : entries_) {
      sources.insert((folder_ / name).lexically_normal());
    }
    for (std::size_t known = 0; known != sources.size() + search.found().size();) {
      sources.insert(search.found().begin(), search.found().end());
      known = sources.size() + search.found().size();
      for (const Path& file : sources) {
        if (file.extension() != ".py" || !read.insert(file).second) {
          continue;
        }
        PythonImports imports =
            read_imports(name_of(file), read_file(file, largest_source).value_or(""));
        modules.merge(imports.modules);
        for (const Path& added : imports.folders) {
          const Path place = normal_folder(folder_ / added);
          if ((in_a_copy_ && !added.is_absolute()) || is_installed(place)) {
            continue;
          }
          if (is_within(place, folder_) || !may_hold_own_code(place)) {
            above.insert(place);
          } else {
            search.add_root(place);
          }
        }
      }
      above.erase(folder_);
      for (const Path& place : above) {
        for (const std::string& module : modules) {
          if (const Path file = place / (module + ".py"); path_exists(file)) {
            add_file(file, pb::Input::CERTAIN);
            sources.insert(file);
          } else if (is_importable(place / module)) {
            search.add_root(place / module);
          }
        }
      }
    }
  }

  /// Adds the data files. Those that the run itself writes are later recognised by their times.
  void add_data() {
    if (in_a_copy_) {
      return;
    }
    for (const Path& file : find_data_files(folder_, named_.outputs)) {
      add_file(file, pb::Input::POSSIBLE_OUTPUT, most_read_of_data);
    }
  }

  const pb::RunSpec& spec_;
  const Registry& registry_;
  Path folder_;
  Path own_file_;
  NamedFiles named_;
  bool in_a_copy_;
  std::map<std::string, pb::Input> entries_;
  std::size_t possible_outputs_ = 0;
};

}  // namespace

pb::Inputs find_inputs(const pb::RunSpec& spec, const Snapshot* snapshot, const Path& state_folder,
                       const Registry& registry) {
  return Collector(spec, state_folder, registry).collect(snapshot);
}

std::optional<std::uint64_t> fingerprint_of_input(const Path& file) {
  const std::optional<Status> status = status_of(file);
  return status ? std::optional(fingerprint_of(file, *status, most_read_of_a_file)) : std::nullopt;
}

}  // namespace troupe
