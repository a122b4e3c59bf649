#include "actors/store/checkpoints.hpp"

#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <unistd.h>

#include <limits>

#include "actors/base/hash.hpp"

namespace troupe {
namespace {

// The file is this line, the SHA-256 of the rest, and a serialised pb::Checkpoint.
constexpr std::string_view signature = "troupe checkpoint 1\n";
constexpr std::size_t digest_size = 32;
constexpr std::size_t header_size = signature.size() + digest_size;

Path latest_in(const Path& folder) { return folder / "checkpoint"; }

Path previous_in(const Path& folder) { return folder / "checkpoint.previous"; }

Result<pb::Checkpoint> read_checkpoint(const Path& file) {
  const std::string content = TRY(read_file(file, std::numeric_limits<int>::max()));
  const std::string_view body =
      std::string_view(content).substr(std::min(header_size, content.size()));
  pb::Checkpoint checkpoint;
  if (!content.starts_with(std::string(signature) + sha256({body})) ||
      !checkpoint.ParseFromArray(body.data(), static_cast<int>(body.size()))) {
    return fail("{} is damaged", file.string());
  }
  return checkpoint;
}

struct HashedOutput final : google::protobuf::io::CopyingOutputStream {
  explicit HashedOutput(const Fd& to) : file(to) {}

  bool Write(const void* buffer, int size) override {
    const std::string_view block(static_cast<const char*>(buffer), static_cast<std::size_t>(size));
    hash.add(block);
    return write_all(file.get(), block);
  }

  const Fd& file;
  Sha256 hash;
};

/// A block at a time, since a serialised copy could be gigabytes. So the header comes last.
bool write_to(const Fd& file, const pb::Checkpoint& checkpoint) {
  constexpr int block_size = 256 << 10;
  HashedOutput body(file);
  google::protobuf::io::CopyingOutputStreamAdaptor blocks(&body, block_size);
  return ::lseek(file.get(), header_size, SEEK_SET) >= 0 &&
         checkpoint.SerializeToZeroCopyStream(&blocks) && blocks.Flush() &&
         ::lseek(file.get(), 0, SEEK_SET) == 0 &&
         write_all(file.get(), std::string(signature) + body.hash.finish());
}

}  // namespace

Result<> stage_checkpoint(const Path& folder, const pb::Checkpoint& checkpoint) {
  TRY(stage_file_with(latest_in(folder),
                      [&](const Fd& file) { return write_to(file, checkpoint); }));
  return {};
}

Result<> commit_checkpoint(const Path& folder) {
  const Path latest = latest_in(folder);
  if (path_exists(latest)) {
    TRY(rename_file(latest, previous_in(folder)));
  }
  TRY(rename_file(staged_name(latest), latest));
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

std::optional<pb::Checkpoint> peek_at_checkpoint(const Path& folder) {
  for (const Path& file : {latest_in(folder), previous_in(folder)}) {
    if (auto checkpoint = read_checkpoint(file)) {
      return std::move(*checkpoint);
    }
  }
  return std::nullopt;
}

void remove_checkpoints(const Path& folder) {
  ::unlink(previous_in(folder).c_str());
  ::unlink(latest_in(folder).c_str());
}

}  // namespace troupe
