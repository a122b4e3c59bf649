#include "actors/store/files/chunk_store.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <vector>

#include "actors/base/hash.hpp"
#include "actors/base/machine.hpp"
#include "actors/store/files/folder.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

struct Stored {
  fs::file_time_type used;
  std::uint64_t size;
  Path file;
};

std::vector<Stored> survey(const Path& folder) {
  std::vector<Stored> found;
  for (const Path& file : paths_below(folder)) {
    std::error_code gone;
    const Stored stored{fs::last_write_time(file, gone), fs::file_size(file, gone), file};
    if (!gone) {
      found.push_back(stored);
    }
  }
  return found;
}

std::uint64_t delete_least_used(std::vector<Stored> chunks, std::uint64_t max_bytes) {
  std::ranges::sort(chunks, std::greater(), &Stored::used);
  // The folders take a block each, and so does every 50th entry in them.
  constexpr std::uint64_t entry_size = block_size / 50;
  std::uint64_t needed = block_size * std::min<std::uint64_t>(chunks.size(), 256);
  std::uint64_t kept = 0;
  for (const Stored& chunk : chunks) {
    needed += in_whole_blocks(chunk.size) + entry_size;
    if (needed > max_bytes) {
      ::unlink(chunk.file.c_str());
    } else {
      kept = needed;
    }
  }
  return kept;
}

}  // namespace

Path ChunkStore::file_of(const std::string& digest) const {
  const std::string name = to_hex(digest);
  return folder_ / name.substr(0, 2) / name;
}

bool ChunkStore::has(const std::string& digest) const {
  return !digest.empty() && ::utimensat(AT_FDCWD, file_of(digest).c_str(), nullptr, 0) == 0;
}

std::optional<std::string> ChunkStore::get(const std::string& digest) const {
  if (!has(digest)) {
    return std::nullopt;
  }
  auto chunk = read_file(file_of(digest), piece_size);
  if (chunk && sha256({*chunk}) == digest) {
    return std::move(*chunk);
  }
  // One that cannot be read just now, as for lack of a file descriptor, may well be sound.
  if (std::error_code error;
      chunk || (fs::file_size(file_of(digest), error) > piece_size && !error)) {
    ::unlink(file_of(digest).c_str());
  }
  return std::nullopt;
}

Result<> ChunkStore::put(std::string_view chunk) const {
  const Path file = file_of(sha256({chunk}));
  if (!path_exists(file.parent_path())) {
    TRY(make_folders(file.parent_path()));
    make_private(folder_);
  }
  return put_in_place(file, chunk, 0600);
}

Result<> ChunkStore::sync() const {
  if (::syncfs(TRY(open_file(folder_, O_RDONLY | O_DIRECTORY)).get()) != 0) {
    return system_failure("cannot write " + folder_.string());
  }
  return {};
}

std::uint64_t ChunkStore::trim(std::uint64_t max_bytes) const {
  return delete_least_used(survey(folder_), max_bytes);
}

void ChunkStore::keep_only(const std::set<std::string>& digests,
                           const std::set<std::string>& cached,
                           std::optional<double> used_since) const {
  // A network file system stamps files by a clock of its own, and some only to the second.
  std::error_code error;
  ::utimensat(AT_FDCWD, folder_.c_str(), nullptr, 0);
  const fs::file_time_type now = fs::last_write_time(folder_, error);
  if (error) {
    return;
  }
  const fs::file_time_type recent = now - from_seconds(wall_time() + 1 - used_since.value_or(0));
  const auto names_of = [](const std::set<std::string>& some) {
    std::set<std::string> names;
    for (const std::string& digest : some) {
      names.insert(to_hex(digest));
    }
    return names;
  };
  const std::set<std::string> needed = names_of(digests);
  const std::set<std::string> wanted = names_of(cached);
  std::vector<Stored> cache;
  std::uint64_t cache_size = 0;
  for (Stored& chunk : survey(folder_)) {
    const std::string name = chunk.file.filename();
    if (needed.contains(name) || (used_since && chunk.used >= recent)) {
      continue;
    }
    if (wanted.contains(name)) {
      cache_size += in_whole_blocks(chunk.size);
      cache.push_back(std::move(chunk));
    } else {
      ::unlink(chunk.file.c_str());
    }
  }
  delete_least_used(std::move(cache), (free_space(folder_).value_or(0) + cache_size) / 4);
}

}  // namespace troupe
