#include "actors/store/files/snapshot.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <deque>
#include <span>

#include "actors/base/hash.hpp"
#include "actors/base/text.hpp"
#include "actors/store/files/folder.hpp"

namespace troupe {
namespace {

constexpr std::size_t digests_per_message = 4096;
constexpr std::size_t bytes_per_message = 2 * piece_size;

/// `pattern` is without its `!`. With a slash at its end it means only folders, and with no other
/// slash it matches a name at any depth.
bool excludes(std::string pattern, const Path& folder, const Path& path) {
  const bool folders_only = pattern.ends_with('/');
  pattern.resize(pattern.find_last_not_of('/') + 1);
  const bool anchored = contains(pattern, '/');
  pattern = Path(pattern).lexically_normal().relative_path();
  const auto matches = [&](const std::string& glob) {
    const int flags = contains(glob, "**") ? 0 : FNM_PATHNAME;
    return ::fnmatch(glob.c_str(), (anchored ? path : path.filename()).c_str(), flags) == 0;
  };
  // `**/` may also stand for no folder at all.
  std::error_code missing;
  return (pattern == path || matches(pattern) || matches(replace_all(pattern, "**/", ""))) &&
         (!folders_only || std::filesystem::is_directory(folder / path, missing));
}

bool is_excluded(std::span<const std::string> patterns, const Path& folder, const Path& path) {
  return std::ranges::any_of(patterns, [&](const std::string& pattern) {
    return pattern.starts_with('!') && excludes(pattern.substr(1), folder, path);
  });
}

/// Adds what the pattern at `index` names.
Result<> add_matches(const Path& folder, std::span<const std::string> patterns, std::size_t index,
                     const Path& skipped, Listing& listing) {
  const std::string& pattern = patterns[index];
  const Path normal = Path(pattern).lexically_normal();
  if (normal.is_absolute() || pattern.empty() || *normal.begin() == "..") {
    return fail("{} is outside the experiment's folder; move the experiment up, or copy it in",
                quote(pattern));
  }
  const std::vector<std::string> names =
      path_exists(folder / normal) ? std::vector{normal.string()} : matching_files(folder, normal);
  if (names.empty()) {
    return fail("{} matches no file", quote(pattern));
  }
  const auto wanted = [&](const Path& file) {
    return file != skipped && !is_passed_over(file) &&
           !is_excluded(patterns, folder, file.lexically_relative(folder));
  };
  for (std::string name : names) {
    name.resize(name == "." || name == "./" ? 0 : name.find_last_not_of('/') + 1);
    // A path that is written out is taken, even from a folder that an earlier pattern left out.
    const bool written_out = path_exists(folder / normal);
    bool taken = true;
    for (Path path = name; taken && !path.empty(); path = path.parent_path()) {
      taken =
          written_out ? !is_excluded(patterns.subspan(index), folder, path) : wanted(folder / path);
    }
    if (taken) {
      TRY(list_below(folder, name, listing, wanted));
    }
  }
  for (const std::string& name : listing.left_out) {
    if (std::filesystem::exists(folder / name) && !std::filesystem::is_other(folder / name)) {
      return fail(
          "{} is a link that leads out of the experiment's folder, or round in a circle; to leave "
          "it out, add \"!{}\"",
          quote(name), name);
    }
  }
  return {};
}

/// Hands out the chunks of a known sequence, and fetches those that the cache lacks many at a time.
class ChunkReader {
public:
  ChunkReader(std::deque<std::string> digests, const ChunkStore& cache, std::uint64_t cache_size,
              const FetchChunks& fetch)
      : digests_(std::move(digests)), cache_(cache), cache_size_(cache_size), fetch_(fetch) {}
  ChunkReader(const ChunkReader&) = delete;
  ChunkReader& operator=(const ChunkReader&) = delete;
  ~ChunkReader() {
    if (untrimmed_ > 0) {
      cache_.trim(cache_size_);
    }
  }

  Result<std::string> next() {
    const std::string digest = digests_.front();
    std::optional<std::string> chunk =
        fetched_.contains(digest) ? fetched_.at(digest) : cache_.get(digest);
    if (!chunk) {
      TRY(fetch_more());
      chunk = fetched_.at(digest);
    }
    digests_.pop_front();
    return std::move(*chunk);
  }

private:
  Result<> fetch_more() {
    pb::Digests wanted;
    wanted.add_digests(digests_.front());
    for (std::size_t i = 1; i < std::min<std::size_t>(digests_.size(), 256); ++i) {
      if (!cache_.has(digests_[i])) {
        wanted.add_digests(digests_[i]);
      }
    }
    fetched_.clear();
    pb::Chunks reply = TRY(fetch_(wanted));
    for (std::string& chunk : *reply.mutable_chunks()) {
      // A full or read-only cache only makes the next copy slower.
      untrimmed_ += cache_size_ > 0 && cache_.put(chunk) ? in_whole_blocks(chunk.size()) : 0;
      std::string digest = sha256({chunk});
      fetched_.emplace(std::move(digest), std::move(chunk));
    }
    if (untrimmed_ > cache_size_ / 4) {
      cache_.trim(cache_size_);
      untrimmed_ = 0;
    }
    return fetched_.contains(digests_.front()) ? Result<>()
                                               : fail("a chunk of `files` arrived damaged");
  }

  std::deque<std::string> digests_;
  const ChunkStore& cache_;
  std::uint64_t cache_size_;
  const FetchChunks& fetch_;
  std::map<std::string, std::string> fetched_;
  std::uint64_t untrimmed_ = 0;
};

}  // namespace

bool is_passed_over(const Path& path) {
  const Path name = path.filename();
  return name == "troupe-runs" || name == ".git" || name == "__pycache__" ||
         path_exists(path / "pyvenv.cfg") || path_exists(path / "conda-meta") ||
         // The folder of a coordinator or of a node, wherever it has been put.
         (path_exists(path / "lock") &&
          (path_exists(path / "state.db") || path_exists(path / "lineage")));
}

Result<Snapshot> Snapshot::take(const Path& folder, const std::vector<std::string>& patterns,
                                const Path& skipped) {
  Listing listing;
  const auto is_exclusion = [](const std::string& pattern) { return pattern.starts_with('!'); };
  if (std::ranges::all_of(patterns, is_exclusion)) {
    return fail("every pattern leaves something out; put `.` first to take all the rest");
  }
  for (std::size_t index = 0; index < patterns.size(); ++index) {
    if (!is_exclusion(patterns[index])) {
      TRY(add_matches(folder, patterns, index,
                      std::filesystem::weakly_canonical(std::filesystem::absolute(skipped)),
                      listing));
    }
  }
  std::vector<pb::FileEntry>& entries = listing.entries;
  std::ranges::sort(entries, {}, &pb::FileEntry::path);
  entries.erase(std::ranges::unique(entries, {}, &pb::FileEntry::path).begin(), entries.end());

  Snapshot snapshot;
  snapshot.folder_ = folder;
  const auto note = [&](std::string_view chunk, const Origin& origin) {
    return snapshot.origins_.emplace(sha256({chunk}), origin).first->first;
  };
  pb::FileList list;
  for (pb::FileEntry& entry : entries) {
    for (std::uint64_t offset = 0; offset < entry.size(); offset += piece_size) {
      entry.add_chunks(
          note(TRY(read_piece(folder, entry.path(), offset)).first, {entry.path(), offset}));
    }
    *list.add_entries() = std::move(entry);
  }
  snapshot.list_ = list.SerializeAsString();
  for (std::size_t offset = 0; offset == 0 || offset < snapshot.list_.size();
       offset += piece_size) {
    snapshot.tree_.add_chunks(
        note(std::string_view(snapshot.list_).substr(offset, piece_size), {"", offset}));
  }
  return snapshot;
}

pb::FileList Snapshot::files() const {
  pb::FileList list;
  list.ParseFromString(list_);
  return list;
}

std::uint64_t Snapshot::disk_size() const {
  std::uint64_t bytes = 0;
  for (const pb::FileList list = files(); const pb::FileEntry& entry : list.entries()) {
    bytes += entry.folder() ? block_size : in_whole_blocks(entry.size());
  }
  return bytes;
}

pb::Tree Snapshot::plain_tree() const {
  pb::FileList list = files();
  for (pb::FileEntry& entry : *list.mutable_entries()) {
    entry.clear_owner_only();
  }
  const std::string bytes = list.SerializeAsString();
  pb::Tree tree;
  for (std::size_t offset = 0; offset == 0 || offset < bytes.size(); offset += piece_size) {
    tree.add_chunks(sha256({std::string_view(bytes).substr(offset, piece_size)}));
  }
  return tree;
}

Result<std::string> Snapshot::read(const std::string& digest) const {
  const auto& [path, offset] = origins_.at(digest);
  std::string chunk = path.empty() ? list_.substr(offset, piece_size)
                                   : TRY(read_piece(folder_, path, offset)).first;
  if (sha256({chunk}) != digest) {
    return fail("{} changed while it was being sent; try again", path);
  }
  return chunk;
}

Result<> Snapshot::upload(
    const std::function<Result<pb::Digests>(const pb::PutChunks&)>& put) const {
  for (auto origin = origins_.begin(); origin != origins_.end();) {
    pb::PutChunks question;
    for (std::size_t count = 0; count < digests_per_message && origin != origins_.end(); ++count) {
      question.add_wanted((origin++)->first);
    }
    const pb::Digests missing = TRY(put(question));
    pb::PutChunks batch;
    for (std::size_t bytes = 0; const std::string& digest : missing.digests()) {
      batch.add_chunks(TRY(read(digest)));
      bytes += batch.chunks().rbegin()->size();
      if (bytes >= bytes_per_message || &digest == &*missing.digests().rbegin()) {
        TRY(put(std::exchange(batch, {})));
        bytes = 0;
      }
    }
  }
  // An empty request asks the other side to make all the chunks durable.
  TRY(put({}));
  return {};
}

Result<> unpack(const pb::Tree& tree, const Path& target, const ChunkStore& cache,
                std::uint64_t cache_size, const FetchChunks& fetch) {
  std::string serialized;
  ChunkReader list_reader({tree.chunks().begin(), tree.chunks().end()}, cache, cache_size, fetch);
  for (int i = 0; i < tree.chunks_size(); ++i) {
    serialized += TRY(list_reader.next());
  }
  pb::FileList list;
  if (!list.ParseFromString(serialized)) {
    return fail("the list of `files` is damaged");
  }
  std::deque<std::string> digests;
  for (const pb::FileEntry& entry : list.entries()) {
    digests.insert(digests.end(), entry.chunks().begin(), entry.chunks().end());
  }
  ChunkReader reader(std::move(digests), cache, cache_size, fetch);
  TRY(make_folders(target));
  for (pb::FileEntry& entry : *list.mutable_entries()) {
    const int chunks = entry.chunks_size();
    pb::FilePiece piece;
    *piece.mutable_file() = std::move(entry);
    for (int index = 0; index < std::max(chunks, 1); ++index) {
      piece.set_offset(piece.offset() + piece.data().size());
      piece.set_data(chunks == 0 ? "" : TRY(reader.next()));
      TRY(write_piece(target, piece));
    }
  }
  return {};
}

}  // namespace troupe
