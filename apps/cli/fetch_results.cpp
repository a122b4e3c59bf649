#include "apps/cli/fetch_results.hpp"

#include "actors/base/hash.hpp"
#include "actors/base/policy_file.hpp"
#include "actors/store/files/publication.hpp"

namespace troupe {
namespace {

Result<> fetch_policy(Host& host, const Path& target, std::string& file, const std::string& sha,
                      const std::string& blob) {
  if (file.empty() || sha256_of_file(file).map(to_hex).value_or("") == sha) {
    return {};
  }
  const std::string content = TRY(host.fetch_parameters(blob));
  if (to_hex(sha256({content})) != sha) {
    return fail("{} has changed since the run ended", file);
  }
  const Path copy = target / Path(file).filename();
  TRY(make_folders(target));
  TRY(replace_file(copy, {content}));
  file = copy.string();
  return {};
}

Result<> fetch(Host& host, const Path& target, pb::Run& run) {
  if (!run.spec().experiment().has_job()) {
    pb::TrainResult& train = *run.mutable_train();
    TRY(fetch_policy(host, target, *train.mutable_parameters_file(), train.parameters_sha256(),
                     run.id()));
    return fetch_policy(host, target, *train.mutable_best_file(), train.best_sha256(),
                        run.id() + std::string(best_blob_suffix));
  }
  std::error_code unseen;
  if (std::filesystem::exists(Path(run.folder()) / "experiment.json", unseen)) {
    return {};
  }
  for (const char* folder : {"output", recovered_folder}) {
    if (const FileVersions files = TRY(stored_versions(host.artifacts(), run.id(), folder));
        !files.empty()) {
      TRY(download_files(host.artifacts(), run.id(), folder, files, target / folder));
      run.set_folder(target);
    }
  }
  return {};
}

}  // namespace

void fetch_results(Host& host, Console& console, const Path& folder, pb::Run& run) {
  // Not where an embedded run of this name would keep its own.
  const Path target = std::filesystem::absolute(folder / "fetched" / Path(run.id()).filename());
  if (const Result<> fetched = fetch(host, target, run); !fetched) {
    console.say("warning: the results are on the coordinator's machine only: " +
                fetched.error().message);
  }
}

}  // namespace troupe
