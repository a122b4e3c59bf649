#include "actors/store/artifact_files.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <set>

#include "actors/base/text.hpp"
#include "actors/store/files/chunk_store.hpp"
#include "actors/store/files/folder.hpp"
#include "actors/store/files/publication.hpp"
#include "actors/store/files/remote_folder.hpp"
#include "actors/store/metric_files.hpp"
#include "actors/store/run_folders.hpp"

namespace troupe {
namespace {

/// A partial file that nothing has written to for this long has been abandoned.
constexpr Duration longest_pause_in_writing = 1h;
/// Submissions leave this much of the disk, or a tenth of a small one, to the runs that go on.
constexpr std::uint64_t reserved_space = std::uint64_t{64} << 20;

ChunkStore chunks_in(const Path& store) { return ChunkStore(store / "chunks"); }

Result<> check_room_for(const Path& store, std::uint64_t bytes) {
  std::error_code unknown;
  const std::uint64_t reserve =
      std::min<std::uint64_t>(reserved_space, std::filesystem::space(store, unknown).capacity / 10);
  if (free_space(store).value_or(UINT64_MAX) >= reserve + bytes) {
    return {};
  }
  return bad_input(
      "the run's files do not fit on the disk of {}, where the last {} are kept free for the runs "
      "that go on; name fewer in `files`, or make room with `troupe rm`",
      store.string(), format_bytes(reserve));
}

/// Fails if the chunk is there, but cannot be read just now.
Result<std::optional<std::string>> read_chunk(const ChunkStore& chunks, const std::string& digest) {
  std::optional<std::string> chunk = chunks.get(digest);
  if (!chunk && chunks.has(digest)) {
    return fail(Fault::lost, "the coordinator cannot read a part of `files` just now");
  }
  return chunk;
}

/// Every chunk that these snapshots use.
Result<std::set<std::string>> digests_of(const google::protobuf::RepeatedPtrField<pb::Tree>& trees,
                                         const ChunkStore& chunks) {
  std::set<std::string> digests;
  std::set<std::string> seen;
  for (const pb::Tree& tree : trees) {
    if (!seen.insert(tree.SerializeAsString()).second) {
      continue;
    }
    std::string serialized;
    for (const std::string& digest : tree.chunks()) {
      serialized += TRY(read_chunk(chunks, *digests.insert(digest).first)).value_or("");
    }
    pb::FileList list;
    list.ParseFromString(serialized);
    for (const pb::FileEntry& entry : list.entries()) {
      digests.insert(entry.chunks().begin(), entry.chunks().end());
    }
  }
  return digests;
}

}  // namespace

Result<pb::Done> serve(const Path& store, const pb::WriteFiles& request) {
  const Path folder = TRY(run_folder(store, request.run()));
  if (request.run_is_active() && !path_exists(folder) && path_exists(store)) {
    spdlog::warn("{} was deleted while its run was going on; what comes from now on is kept",
                 folder.string());
    TRY(make_folders(folder / "logs"));
    protect_run_folder(folder);
  }
  // A run that has been removed wants no more.
  if (path_exists(folder)) {
    TRY(write_files(folder, request));
    TRY(request.has_reports() ? append_reports(folder, request.reports()) : Result<>());
    TRY(without_throwing([&]() -> Result<> {
      for (const pb::PinnedInput& input : request.link()) {
        TRY(link_input(folder, input));
      }
      if (request.has_begin()) {
        return begin_attempt(folder, request.begin());
      }
      return request.has_deliver() ? take_delivery(folder, request.deliver()) : Result<>();
    }));
  }
  return pb::Done();
}

Result<pb::FileList> serve(const Path& store, const pb::ListFiles& request) {
  return list_page(TRY(run_folder(store, request.run())), request.folder(), request.after());
}

Result<pb::Chunk> serve(const Path& store, const pb::ReadFile& request) {
  return artifacts_at(TRY(run_folder(store, request.run()))).read(request);
}

Result<pb::Digests> serve(const Path& store, const pb::PutChunks& request) {
  const ChunkStore chunks = chunks_in(store);
  if (request.chunks().empty() && request.wanted().empty()) {
    TRY(chunks.sync());
  }
  for (const std::string& chunk : request.chunks()) {
    TRY(check_room_for(store, chunk.size()));
    TRY(chunks.put(chunk));
  }
  pb::Digests missing;
  for (const std::string& digest : request.wanted()) {
    if (!chunks.has(digest)) {
      missing.add_digests(digest);
    }
  }
  return missing;
}

Result<pb::Chunks> serve(const Path& store, const pb::Digests& request) {
  pb::Chunks found;
  std::size_t bytes = 0;
  for (auto digest = request.digests().begin();
       digest != request.digests().end() && bytes < piece_size; ++digest) {
    std::optional<std::string> chunk = TRY(read_chunk(chunks_in(store), *digest));
    if (!chunk) {
      return fail("the coordinator has lost a part of `files`; submit the run again");
    }
    bytes += chunk->size();
    found.add_chunks(std::move(*chunk));
  }
  return found;
}

Result<pb::Done> serve(const Path& store, const pb::KeepChunks& request) {
  const ChunkStore chunks = chunks_in(store);
  chunks.keep_only(TRY(digests_of(request.trees(), chunks)),
                   TRY(digests_of(request.cached_trees(), chunks)),
                   request.has_used_since() ? std::optional(request.used_since()) : std::nullopt);
  return pb::Done();
}

void free_partial_files(const Path& store, const pb::KeepChunks& request) {
  const std::set<std::string> active(request.active_runs().begin(), request.active_runs().end());
  for (const std::string& id : ids_of_folders(store)) {
    if (const Result<Path> folder = run_folder(store, id);
        folder && path_exists(*folder / "experiment.json")) {
      free_partial_files(*folder, active.contains(id), longest_pause_in_writing);
    }
  }
}

}  // namespace troupe
