#include "actors/store/files/remote_folder.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

#include "actors/base/hash.hpp"
#include "actors/store/files/folder.hpp"
#include "actors/store/files/publication.hpp"

namespace troupe {
namespace {

std::uint64_t new_replacer() { return fingerprint(random_bytes(8)) | 1; }

/// Writes a part to its place under `incoming/`, with small files sharing a message.
class PartWriter {
public:
  PartWriter(const OutgoingPart& part, const ArtifactCalls& artifacts)
      : part_(part), artifacts_(artifacts), folder_(incoming_path(part.delivery)) {
    batch_.set_run(part.run);
  }

  Result<> write() {
    for (int i = 0; i < part_.changes.written_size(); ++i) {
      pb::FileEntry entry = part_.changes.written(i);
      entry.set_path(fmt::format("{}/files/{}", folder_, entry.path()));
      const Path& source = part_.sources.at(i);
      if (entry.folder() || is_link(entry) || !link(source, entry)) {
        TRY(add(entry, [&](std::uint64_t offset, std::size_t size) -> Result<std::string> {
          auto data = read_range(source, offset, size);
          return data ? data : fail(Fault::rejected, "{}", data.error().message);
        }));
      }
    }
    const std::string changes = part_.changes.SerializeAsString();
    pb::FileEntry list;
    list.set_path(folder_ + "/changes");
    list.set_size(changes.size());
    TRY(add(list, [&](std::uint64_t offset, std::size_t size) {
      return Result<std::string>(changes.substr(offset, size));
    }));
    return batch_.pieces().empty() ? Result<>() : flush();
  }

private:
  /// A file on the same disk as the run's folder needs no copying.
  [[nodiscard]] bool link(const Path& source, const pb::FileEntry& entry) const {
    const Path target = artifacts_.folder / entry.path();
    if (artifacts_.folder.empty() || !path_exists(artifacts_.folder) ||
        !make_folders(target.parent_path()) ||
        ::linkat(AT_FDCWD, source.c_str(), AT_FDCWD, target.c_str(), AT_SYMLINK_FOLLOW) != 0) {
      return false;
    }
    if (entry.owner_only()) {
      make_private(target);
    }
    const auto file = open_file(target, O_RDONLY);
    const bool synced = file && ::fsync(file->get()) == 0;
    if (!synced) {
      ::unlink(target.c_str());
    }
    return synced;
  }

  template <class Read>
  Result<> add(const pb::FileEntry& entry, const Read& read) {
    for (std::uint64_t offset = 0; offset == 0 || offset < entry.size(); offset += piece_size) {
      const auto size = std::min<std::uint64_t>(piece_size, entry.size() - offset);
      pb::FilePiece& piece = *batch_.add_pieces();
      *piece.mutable_file() = entry;
      piece.set_offset(offset);
      piece.set_last(offset + size == entry.size());
      piece.set_data(size == 0 ? "" : TRY(read(offset, size)));
      // Each file costs a sync, which is about as much as this many bytes.
      bytes_ += size + piece_size / 128;
      if (bytes_ >= piece_size) {
        TRY(flush());
      }
    }
    return {};
  }

  Result<> flush() {
    TRY(artifacts_.write(batch_));
    batch_.clear_pieces();
    bytes_ = 0;
    return {};
  }

  const OutgoingPart& part_;
  const ArtifactCalls& artifacts_;
  std::string folder_;
  pb::WriteFiles batch_;
  std::size_t bytes_ = 0;
};

}  // namespace

Result<std::vector<pb::FileEntry>> list_all(const ArtifactCalls& artifacts, const std::string& run,
                                            const std::string& folder) {
  pb::ListFiles request;
  request.set_run(run);
  request.set_folder(folder);
  std::vector<pb::FileEntry> entries;
  for (bool more = true; more;) {
    const pb::FileList page = TRY(artifacts.list(request));
    entries.insert(entries.end(), page.entries().begin(), page.entries().end());
    more = page.more() && !page.entries().empty();
    request.set_after(more ? entries.back().path() : "");
  }
  return entries;
}

Result<std::string> read_whole(const ArtifactCalls& artifacts, const std::string& run,
                               const std::string& path) {
  pb::ReadFile request;
  request.set_run(run);
  request.set_path(path);
  for (std::string content;; request.set_offset(content.size())) {
    const pb::Chunk chunk = TRY(artifacts.read(request));
    if (chunk.data().empty()) {
      return content;
    }
    content += chunk.data();
  }
}

ArtifactCalls artifacts_at(const Path& run_folder) {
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
          },
          .folder = run_folder};
}

Result<> download_file(const ArtifactCalls& artifacts, const std::string& run,
                       const pb::FileEntry& entry, const Path& root, const std::string& path) {
  pb::ReadFile request;
  request.set_run(run);
  request.set_path(entry.path());
  pb::FilePiece piece;
  *piece.mutable_file() = entry;
  piece.mutable_file()->set_path(path);
  piece.set_replacer(new_replacer());
  while (!piece.last()) {
    pb::Chunk chunk = entry.size() == 0 ? pb::Chunk() : TRY(artifacts.read(request));
    piece.set_offset(request.offset());
    request.set_offset(request.offset() + chunk.data().size());
    piece.set_last(chunk.data().empty() || request.offset() >= chunk.total_size());
    piece.set_data(std::move(*chunk.mutable_data()));
    TRY(write_piece(root, piece));
  }
  return {};
}

Result<pb::FilePiece> upload_unfinished(const ArtifactCalls& artifacts, const std::string& run,
                                        const pb::FileEntry& entry, int source) {
  pb::WriteFiles request;
  request.set_run(run);
  pb::FilePiece& piece = *request.add_pieces();
  *piece.mutable_file() = entry;
  // All tries of this process use one temporary name, so that failed ones leave one file at most.
  static const std::uint64_t replacer = new_replacer();
  piece.set_replacer(replacer);
  std::string& data = *piece.mutable_data();
  for (; piece.offset() < entry.size(); piece.set_offset(piece.offset() + data.size())) {
    data.resize(std::min<std::uint64_t>(piece_size, entry.size() - piece.offset()));
    if (::pread(source, data.data(), data.size(), static_cast<off_t>(piece.offset())) !=
        std::ssize(data)) {
      return fail(Fault::lost, "{} changed while it was being copied", entry.path());
    }
    TRY(artifacts.write(request));
  }
  piece.clear_data();
  piece.set_last(true);
  return piece;
}

Result<FileVersions> stored_versions(const ArtifactCalls& artifacts, const std::string& run,
                                     const std::string& folder) {
  FileVersions files;
  for (pb::FileEntry& entry : TRY(list_all(artifacts, run, folder))) {
    if (!entry.path().ends_with(partial_suffix)) {
      entry.set_path(entry.path().substr(folder.size() + 1));
      files[entry.path()] = entry;
    }
  }
  return files;
}

Result<> download_files(const ArtifactCalls& artifacts, const std::string& run,
                        const std::string& folder, const FileVersions& files, const Path& local) {
  TRY(make_folders(local));
  for (const auto& [path, version] : files) {
    pb::FileEntry entry = version;
    entry.set_path(fmt::format("{}/{}", folder, path));
    TRY(download_file(artifacts, run, entry, local, path));
  }
  return {};
}

Result<> deliver(const OutgoingPart& part, const ArtifactCalls& artifacts,
                 const ArtifactCalls& coordinator) {
  pb::WriteFiles clear;
  clear.set_run(part.run);
  clear.add_remove(incoming_path(part.delivery));
  // An earlier try may have left some of it, and what a failed one leaves may be what fills the
  // disk.
  Result<> sent = coordinator.write(clear).and_then(
      [&](const pb::Done&) { return PartWriter(part, artifacts).write(); });
  if (!sent) {
    std::ignore = coordinator.write(clear);
    return sent;
  }
  pb::WriteFiles complete;
  complete.set_run(part.run);
  *complete.mutable_deliver() = part.delivery;
  TRY(coordinator.write(complete));
  return {};
}

}  // namespace troupe
