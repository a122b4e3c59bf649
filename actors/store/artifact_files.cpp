#include "actors/store/artifact_files.hpp"

#include "actors/store/files/folder.hpp"
#include "actors/store/files/publication.hpp"
#include "actors/store/files/remote_folder.hpp"
#include "actors/store/files/snapshot.hpp"
#include "actors/store/metric_files.hpp"
#include "actors/store/run_folders.hpp"

namespace troupe {
namespace {

/// A submission names its chunks at most this long after it has sent them.
constexpr Duration upload_time = 1h;

ChunkStore chunks_in(const Path& store) { return ChunkStore(store / "chunks"); }

}  // namespace

Result<pb::Done> serve(const Path& store, const pb::WriteFiles& request) {
  // A run that has been removed wants no more.
  if (const Path folder = TRY(run_folder(store, request.run())); path_exists(folder)) {
    TRY(write_files(folder, request));
    TRY(request.has_reports() ? append_reports(folder, request.reports()) : Result<>());
    TRY(without_throwing([&] {
      if (request.has_begin()) {
        return close_earlier_attempts(folder, request.begin());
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
    auto chunk = chunks_in(store).get(*digest);
    if (!chunk) {
      return fail("the coordinator has lost a part of `files`; submit the run again");
    }
    bytes += chunk->size();
    found.add_chunks(std::move(*chunk));
  }
  return found;
}

Result<pb::Done> serve(const Path& store, const pb::KeepChunks& request) {
  std::set<std::string> used;
  for (const pb::Tree& tree : request.trees()) {
    collect_digests(tree, chunks_in(store), used);
  }
  chunks_in(store).keep_only(used, upload_time);
  return pb::Done();
}

}  // namespace troupe
