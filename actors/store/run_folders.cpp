#include "actors/store/run_folders.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>

#include "actors/base/text.hpp"
#include "actors/experiment/run_record.hpp"
#include "actors/store/files/folder.hpp"
#include "actors/store/input_changes.hpp"

namespace troupe {
namespace {

/// Without taking the lock, which would turn away a run that is starting.
bool in_use(const Path& store) {
  const auto lock = open_file(store / "lock", O_RDONLY);
  struct flock probe = {};
  probe.l_type = F_RDLCK;
  return lock && ::fcntl(lock->get(), F_OFD_GETLK, &probe) == 0 && probe.l_type != F_UNLCK;
}

}  // namespace

Result<Path> run_folder(const Path& store, const std::string& id) {
  if (!is_plain_path(id) || id.find('@') == std::string::npos) {
    return fail("there is no run {}", quote(id));
  }
  return id.find('/') == std::string::npos ? store / id : store / "runs" / id;
}

Path store_of(const pb::Run& run) {
  const Path above = Path(run.folder()).parent_path();
  return run.spec().user().empty() ? above : above.parent_path().parent_path();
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

Result<> write_summary(const Path& store, const pb::Run& run) {
  // The database has the truth, so this need not survive a power cut.
  const Path file = TRY(run_folder(store, run.id())) / "summary";
  const Path staged = file.string() + ".partial";
  TRY(write_file(staged, {run.SerializeAsString()}, 0600));
  return rename_file(staged, file);
}

std::vector<pb::Run> read_summaries(const Path& store) {
  // First, or a run that ends in between would seem to have been killed.
  const bool held_before = in_use(store);
  std::vector<pb::Run> runs;
  for (const std::string& name : matching_files(store, "*@*/summary")) {
    pb::Run run;
    if (run.ParseFromString(read_file(store / name, std::size_t{1} << 30).value_or("")) &&
        !run.id().empty()) {
      relocate(run, std::filesystem::absolute(store / name).lexically_normal().parent_path());
      runs.push_back(std::move(run));
    }
  }
  std::ranges::sort(runs, std::greater(), &pb::Run::submitted);
  const bool held = held_before || in_use(store);
  for (pb::Run& run : runs) {
    if (is_active(run) && (!held || &run != runs.data())) {
      run.set_status(pb::Run::INTERRUPTED);
      run.clear_waiting();
    }
  }
  return runs;
}

}  // namespace troupe
