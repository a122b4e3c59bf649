#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <optional>
#include <span>
#include "troupe/error.hpp"
#include "troupe/workplace.hpp"

namespace troupe {

/// Owns a file descriptor.
class Fd {
public:
  Fd() = default;
  explicit Fd(int fd) : fd_(fd) {}
  Fd(Fd&& other) noexcept : fd_(other.release()) {}
  Fd& operator=(Fd&& other) noexcept;
  ~Fd() { close(); }

  [[nodiscard]] int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }
  int release() { return std::exchange(fd_, -1); }
  void close();

private:
  int fd_ = -1;
};

/// Opens with O_CLOEXEC added to `flags`.
Result<Fd> open_file(const Path& path, int flags, unsigned mode = 0666);

/// The end to read from, and the end to write to.
Result<std::pair<Fd, Fd>> open_pipe();

/// A file that lives in memory and has no path, to be read from its start. `name` shows in /proc.
Result<Fd> memory_file(const std::string& name, std::string_view content = "");

/// Refuses a file of more than `limit` bytes without reading it all.
Result<std::string> read_file(const Path& path, std::size_t limit);

/// Reads `size` bytes from `offset`, or fewer where the file ends.
Result<std::string> read_range(const Path& path, std::uint64_t offset, std::size_t size);

/// Fills `out` from that place in the file.
Result<> read_exactly_at(const Fd& file, std::uint64_t offset, std::span<std::byte> out);

/// Returns false, with errno set, unless every byte was written.
bool write_all(int fd, std::string_view bytes);

using Pieces = std::initializer_list<std::string_view>;

/// Creates or truncates the file. After a crash it may hold anything. `mode` is for a new file.
Result<> write_file(const Path& path, Pieces pieces, unsigned mode = 0666);

/// Where `stage_file` writes.
Path staged_name(const Path& path);

/// Writes a synced file beside `path` and returns its name, ready to be renamed into place.
Result<Path> stage_file(const Path& path, Pieces pieces, unsigned mode = 0666);

/// The same, for content that is made as it is written. `write` fails as `write_all` does.
Result<Path> stage_file_with(const Path& path, const std::function<bool(const Fd&)>& write,
                             unsigned mode = 0666);

/// After a crash the file holds either all of the old content or all of the new.
Result<> replace_file(const Path& path, Pieces pieces, unsigned mode = 0666);

/// Readers never see a part of the file, and several processes may write it at once. Unlike
/// `replace_file`, it does not wait for the disk.
Result<> put_in_place(const Path& path, std::string_view content, unsigned mode = 0666);

Result<> rename_file(const Path& from, const Path& to);
Result<> sync_folder(const Path& folder);
Result<> make_folders(const Path& folder);
/// Takes all access to a file or a folder away from other users, if it exists and is ours to
/// change.
void make_private(const Path& path);
/// Deletes a file, or a folder with all in it, also where a program has left folders read-only. It
/// follows no link, and leaves what is not ours to delete.
void remove_tree(const Path& path);
/// The bytes that this user may still write on that path's file system, if it says.
std::optional<std::uint64_t> free_space(const Path& path);

bool path_exists(const Path& path);
/// The paths that match a shell pattern. A relative pattern and its paths start at `folder`.
std::vector<std::string> matching_files(const Path& folder, const std::string& pattern);
/// The files and folders at any depth, up to `most` of them or the first error.
std::vector<Path> paths_below(const Path& folder, std::size_t most = SIZE_MAX);

/// Whether `file` is `folder` or below it, by their names alone.
bool is_within(const Path& folder, const Path& file);
/// Lexically normal, and with no slash at the end.
Path normal_folder(const Path& folder);

}  // namespace troupe
