#include "actors/store/run_folders.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <iterator>

#include "actors/base/text.hpp"
#include "actors/experiment/run_record.hpp"
#include "actors/store/files/folder.hpp"
#include "actors/store/input_changes.hpp"

namespace troupe {

Result<Path> run_folder(const Path& store, const std::string& id) {
  if (!is_plain_path(id) || id.find('@') == std::string::npos) {
    return fail("there is no run {}", quote(id));
  }
  return id.find('/') == std::string::npos ? store / id : store / "runs" / id;
}

Path store_of(const pb::Run& run) {
  const Path above = Path(run.folder()).parent_path();
  return is_embedded(run.spec()) ? above : above.parent_path().parent_path();
}

void relocate(pb::Run& run, const Path& folder) {
  run.set_folder(folder);
  if (run.has_train()) {
    pb::TrainResult& train = *run.mutable_train();
    for (std::string* file : {train.mutable_parameters_file(), train.mutable_best_file()}) {
      *file = file->empty() ? "" : (folder / Path(*file).filename()).string();
    }
  }
}

std::vector<std::string> ids_of_folders(const Path& store) {
  std::vector<std::string> ids = matching_files(store, "*@*");
  std::ranges::move(matching_files(store / "runs", "*/*@*"), std::back_inserter(ids));
  std::erase_if(ids, [](const std::string& id) {
    const std::string version = id.substr(id.rfind('@') + 1);
    return version.empty() || version.size() > 9 || version.starts_with('0') ||
           version.find_first_not_of("0123456789") != std::string::npos;
  });
  return ids;
}

Result<> remove_run_folder(const Path& folder) {
  const auto remove = [](const Path& path) -> Result<> {
    remove_tree(path);
    // Whatever has stayed, this says why.
    std::error_code error;
    std::filesystem::remove_all(path, error);
    return error ? fail("cannot delete {}: {}", path.string(), error.message()) : Result<>();
  };
  if (std::error_code missing; !std::filesystem::is_symlink(folder, missing)) {
    for (const std::string& name : matching_files(folder, "*")) {
      TRY(is_one_of(name, {"summary", "record", "trials"}) ? Result<>() : remove(folder / name));
    }
  }
  return remove(folder);
}

void protect_store(const Path& store) {
  for (const char* name :
       {"state.db", "state.db-wal", "chunks", "node", "troupe.log", "coordinator.sh"}) {
    make_private(store / name);
  }
}

void protect_run_folder(const Path& folder) {
  // Logs too, since a shell's error or a program's banner may repeat a secret.
  for (const char* name : {"experiment.json", "summary", "summary.partial", "logs", "output.log"}) {
    make_private(folder / name);
  }
}

std::uint64_t inode_of(const Path& file) {
  struct stat status = {};
  return ::stat(file.c_str(), &status) == 0 ? status.st_ino : 0;
}

double last_sign_of_life(const Path& folder) {
  double last = 0;
  for (const char* pattern : {"*", "logs/*/*"}) {
    for (const std::string& name : matching_files(folder, pattern)) {
      if (struct stat status = {}; ::stat((folder / name).c_str(), &status) == 0) {
        last = std::max(last, in_seconds(status.st_mtim));
      }
    }
  }
  return last;
}

}  // namespace troupe
