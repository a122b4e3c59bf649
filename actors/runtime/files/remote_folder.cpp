#include "actors/runtime/files/remote_folder.hpp"

#include <unistd.h>

#include "actors/base/hash.hpp"
#include "actors/runtime/files/folder.hpp"

namespace troupe {
namespace {

std::uint64_t new_replacer() { return fingerprint(random_bytes(8)) | 1; }

}  // namespace

Result<std::vector<pb::FileEntry>> list_all(const DepotCalls& depot, const std::string& run,
                                            const std::string& folder) {
  pb::ListFiles request;
  request.set_run(run);
  request.set_folder(folder);
  std::vector<pb::FileEntry> entries;
  for (bool more = true; more;) {
    const pb::FileList page = TRY(depot.list(request));
    entries.insert(entries.end(), page.entries().begin(), page.entries().end());
    more = page.more() && !page.entries().empty();
    request.set_after(more ? entries.back().path() : "");
  }
  return entries;
}

DepotCalls depot_at(const Path& run_folder) {
  return {.list =
              [run_folder](const pb::ListFiles& request) {
                return list_page(run_folder, request.folder(), request.after());
              },
          .read = [run_folder](const pb::ReadFile& request) -> Result<pb::Chunk> {
            auto [data, size] = TRY(read_piece(run_folder, request.path(), request.offset(),
                                               request.size() > 0 ? request.size() : piece_size));
            pb::Chunk chunk;
            chunk.set_data(std::move(data));
            chunk.set_total_size(size);
            return chunk;
          },
          .write = [run_folder](const pb::WriteFiles& request) -> Result<pb::Done> {
            TRY(write_files(run_folder, request));
            return pb::Done();
          }};
}

Result<> download_file(const DepotCalls& depot, const std::string& run, const pb::FileEntry& entry,
                       const Path& root, const std::string& path) {
  pb::ReadFile request;
  request.set_run(run);
  request.set_path(entry.path());
  pb::FilePiece piece;
  *piece.mutable_file() = entry;
  piece.mutable_file()->set_path(path);
  piece.set_replacer(new_replacer());
  while (!piece.last()) {
    pb::Chunk chunk = entry.size() == 0 ? pb::Chunk() : TRY(depot.read(request));
    piece.set_offset(request.offset());
    request.set_offset(request.offset() + chunk.data().size());
    piece.set_last(chunk.data().empty() || request.offset() >= chunk.total_size());
    piece.set_data(std::move(*chunk.mutable_data()));
    TRY(write_piece(root, piece));
  }
  return {};
}

Result<pb::FilePiece> upload_unfinished(const DepotCalls& depot, const std::string& run,
                                        const pb::FileEntry& entry, int source) {
  pb::WriteFiles request;
  request.set_run(run);
  pb::FilePiece& piece = *request.add_pieces();
  *piece.mutable_file() = entry;
  // The same for each try of this process, so that those that fail leave one file at most.
  static const std::uint64_t replacer = new_replacer();
  piece.set_replacer(replacer);
  std::string& data = *piece.mutable_data();
  for (; piece.offset() < entry.size(); piece.set_offset(piece.offset() + data.size())) {
    data.resize(std::min<std::uint64_t>(piece_size, entry.size() - piece.offset()));
    if (::pread(source, data.data(), data.size(), static_cast<off_t>(piece.offset())) !=
        std::ssize(data)) {
      return fail(Fault::lost, "{} changed while it was being copied", entry.path());
    }
    TRY(depot.write(request));
  }
  piece.clear_data();
  piece.set_last(true);
  return piece;
}

Result<> RemoteFolder::download(const DepotCalls& depot) {
  TRY(make_folders(here()));
  for (const pb::FileEntry& entry : TRY(list_all(depot, run_, folder_))) {
    if (entry.path().ends_with(partial_suffix)) {
      continue;
    }
    TRY(download_file(depot, run_, entry, root_, entry.path()));
    // In the past, so that even a change within the same tick of the clock shows.
    const auto stamp = std::filesystem::file_time_type::clock::now() - 10s;
    std::filesystem::last_write_time(root_ / entry.path(), stamp);
    downloaded_[entry.path()] = std::filesystem::last_write_time(root_ / entry.path());
  }
  return {};
}

Result<std::vector<std::string>> RemoteFolder::upload(const DepotCalls& depot) {
  Listing listing;
  if (std::filesystem::is_symlink(here())) {
    return std::vector{folder_};
  }
  TRY(list_below(here(), "", listing));
  const std::uint64_t writer = new_replacer();
  pb::WriteFiles batch;
  batch.set_run(run_);
  std::size_t bytes = 0;
  for (const pb::FileEntry& entry : listing.entries) {
    const std::string path = folder_ + '/' + entry.path();
    if (const auto known = downloaded_.find(path);
        known != downloaded_.end() &&
        known->second == std::filesystem::last_write_time(root_ / path)) {
      continue;
    }
    for (std::uint64_t offset = 0; offset == 0 || offset < entry.size(); offset += piece_size) {
      pb::FilePiece& piece = *batch.add_pieces();
      *piece.mutable_file() = entry;
      piece.mutable_file()->set_path(path);
      piece.set_offset(offset);
      piece.set_replacer(writer);
      piece.set_last(offset + piece_size >= entry.size());
      piece.set_data(entry.size() == 0 ? "" : TRY(read_piece(here(), entry.path(), offset)).first);
      // Each file costs a sync, which is about as much as this many bytes.
      bytes += piece.data().size() + piece_size / 128;
      if (bytes >= piece_size) {
        TRY(depot.write(batch));
        batch.clear_pieces();
        bytes = 0;
      }
    }
  }
  if (!batch.pieces().empty()) {
    TRY(depot.write(batch));
  }
  return path_exists(here()) ? listing.left_out : std::vector<std::string>();
}

}  // namespace troupe
