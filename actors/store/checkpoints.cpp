#include "actors/store/checkpoints.hpp"

#include <unistd.h>

#include <limits>

#include "actors/base/hash.hpp"

namespace troupe {
namespace {

// The file is this line, the SHA-256 of the rest, and a serialised pb::Checkpoint.
constexpr std::string_view signature = "troupe checkpoint 1\n";
constexpr std::size_t digest_size = 32;

Path latest_in(const Path& folder) { return folder / "checkpoint"; }

Path previous_in(const Path& folder) { return folder / "checkpoint.previous"; }

Result<pb::Checkpoint> read_checkpoint(const Path& file) {
  const std::string content = TRY(read_file(file, std::numeric_limits<int>::max()));
  constexpr std::size_t header_size = signature.size() + digest_size;
  const std::string_view body =
      std::string_view(content).substr(std::min(header_size, content.size()));
  pb::Checkpoint checkpoint;
  if (!content.starts_with(std::string(signature) + sha256({body})) ||
      !checkpoint.ParseFromArray(body.data(), static_cast<int>(body.size()))) {
    return fail("{} is damaged", file.string());
  }
  return checkpoint;
}

}  // namespace

Result<> write_checkpoint(const Path& folder, const pb::Checkpoint& checkpoint) {
  const std::string body = checkpoint.SerializeAsString();
  const Path latest = latest_in(folder);
  const Path staged = TRY(stage_file(latest, {signature, sha256({body}), body}));
  if (path_exists(latest)) {
    TRY(rename_file(latest, previous_in(folder)));
  }
  TRY(rename_file(staged, latest));
  return sync_folder(folder);
}

Result<LoadedCheckpoint> load_checkpoint(const Path& folder) {
  std::string problems;
  for (const Path& file : {latest_in(folder), previous_in(folder)}) {
    if (!path_exists(file)) {
      continue;
    }
    auto checkpoint = read_checkpoint(file);
    if (!checkpoint) {
      problems += (problems.empty() ? "" : ", and ") + checkpoint.error().message;
      continue;
    }
    if (!problems.empty()) {
      // Or the next write would put it in the place of the good one.
      TRY(rename_file(latest_in(folder), folder / "checkpoint.damaged"));
      problems += "; going back to the checkpoint before it";
    }
    return LoadedCheckpoint{std::move(*checkpoint), problems};
  }
  if (!problems.empty()) {
    return fail("{}; restore the run's folder from a backup, or start over with --fresh", problems);
  }
  return LoadedCheckpoint();
}

void remove_checkpoints(const Path& folder) {
  ::unlink(previous_in(folder).c_str());
  ::unlink(latest_in(folder).c_str());
}

}  // namespace troupe
