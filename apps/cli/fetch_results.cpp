#include "apps/cli/fetch_results.hpp"

#include "actors/base/hash.hpp"
#include "actors/store/files/publication.hpp"

namespace troupe {
namespace {

Result<> fetch_policy(CoordinatorClient& client, const Path& target, std::string& file,
                      const std::string& sha, const std::string& run) {
  if (file.empty() || sha256_of_file(file).map(to_hex).value_or("") == sha) {
    return {};
  }
  const std::string content = TRY(read_whole(client.artifacts(), run, Path(file).filename()));
  if (to_hex(sha256({content})) != sha) {
    return fail("{} has changed since the run ended", file);
  }
  const Path copy = target / Path(file).filename();
  TRY(make_folders(target));
  TRY(replace_file(copy, {content}));
  file = copy.string();
  return {};
}

Result<> fetch(CoordinatorClient& client, const Path& target, pb::Run& run) {
  if (!run.spec().experiment().has_job()) {
    pb::TrainResult& train = *run.mutable_train();
    TRY(fetch_policy(client, target, *train.mutable_parameters_file(), train.parameters_sha256(),
                     run.id()));
    return fetch_policy(client, target, *train.mutable_best_file(), train.best_sha256(), run.id());
  }
  std::error_code unseen;
  if (std::filesystem::exists(Path(run.folder()) / "experiment.json", unseen)) {
    return {};
  }
  for (const char* folder : {"output", recovered_folder}) {
    if (const FileVersions files = TRY(stored_versions(client.artifacts(), run.id(), folder));
        !files.empty()) {
      TRY(download_files(client.artifacts(), run.id(), folder, files, target / folder));
      run.set_folder(target);
    }
  }
  return {};
}

}  // namespace

void fetch_results(CoordinatorClient& client, Console& console, const Path& folder, pb::Run& run) {
  // Not where an embedded run of this name would keep its own.
  const Path target = std::filesystem::absolute(folder / "fetched" / Path(run.id()).filename());
  if (const Result<> fetched = fetch(client, target, run); !fetched) {
    console.say("warning: the results are on the coordinator's machine only: " +
                fetched.error().message);
  }
}

}  // namespace troupe
