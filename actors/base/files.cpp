#include "actors/base/files.hpp"

#include <fcntl.h>
#include <glob.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <span>

#include <sys/statvfs.h>
#include "actors/base/hash.hpp"
#include "actors/base/text.hpp"

namespace troupe {
namespace {

Failure cannot(std::string_view verb, const Path& path) {
  return system_failure(fmt::format("cannot {} {}", verb, path.string()));
}

/// Appends until the file ends or `bytes` has grown to `size`.
Result<> read_up_to(const Fd& fd, const Path& path, std::string& bytes, std::size_t size) {
  std::size_t filled = bytes.size();
  bytes.resize(size);
  while (filled < size) {
    const ssize_t count = ::read(fd.get(), bytes.data() + filled, size - filled);
    if (count == 0) {
      break;
    }
    if (count < 0 && errno != EINTR) {
      return cannot("read", path);
    }
    filled += static_cast<std::size_t>(std::max<ssize_t>(count, 0));
  }
  bytes.resize(filled);
  return {};
}

bool write_pieces(const Fd& fd, Pieces pieces) {
  return std::ranges::all_of(pieces,
                             [&](std::string_view piece) { return write_all(fd.get(), piece); });
}

}  // namespace

Fd& Fd::operator=(Fd&& other) noexcept {
  if (this != &other) {
    close();
    fd_ = other.release();
  }
  return *this;
}

void Fd::close() {
  if (fd_ >= 0) {
    ::close(release());
  }
}

Result<Fd> open_file(const Path& path, int flags, unsigned mode) {
  Fd fd(::open(path.c_str(), flags | O_CLOEXEC, mode));
  if (!fd) {
    return cannot((flags & O_CREAT) != 0 ? "write" : "read", path);
  }
  return fd;
}

Result<std::pair<Fd, Fd>> open_pipe() {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) {
    return system_failure("cannot create a pipe");
  }
  return std::pair(Fd(ends[0]), Fd(ends[1]));
}

Result<Fd> memory_file(const std::string& name, std::string_view content) {
  Fd file(::memfd_create(name.substr(0, 200).c_str(), MFD_CLOEXEC));
  if (!file || !write_all(file.get(), content) || ::lseek(file.get(), 0, SEEK_SET) != 0) {
    return system_failure("cannot create shared memory");
  }
  return file;
}

Result<std::string> read_file(const Path& path, std::size_t limit) {
  const Fd fd = TRY(open_file(path, O_RDONLY));
  struct stat status = {};
  if (::fstat(fd.get(), &status) != 0) {
    return cannot("read", path);
  }
  // Pipes and /proc report no size, so keep doubling until a read comes up short.
  std::string bytes;
  auto known_size = static_cast<std::size_t>(status.st_size);
  while (known_size <= limit) {
    const std::size_t wanted = std::min(std::max(known_size, 2 * bytes.size() + 4095), limit) + 1;
    TRY(read_up_to(fd, path, bytes, wanted));
    if (bytes.size() < wanted) {
      return bytes;
    }
    known_size = bytes.size();
  }
  return fail("{} is larger than the limit of {}", path.string(), format_bytes(limit));
}

Result<std::string> read_range(const Path& path, std::uint64_t offset, std::size_t size) {
  const Fd fd = TRY(open_file(path, O_RDONLY));
  if (::lseek(fd.get(), static_cast<off_t>(offset), SEEK_SET) < 0) {
    return cannot("read", path);
  }
  std::string bytes;
  TRY(read_up_to(fd, path, bytes, size));
  return bytes;
}

Result<> read_exactly_at(const Fd& file, std::uint64_t offset, std::span<std::byte> out) {
  while (!out.empty()) {
    const ssize_t count =
        TEMP_FAILURE_RETRY(::pread(file.get(), out.data(), out.size(), static_cast<off_t>(offset)));
    if (count <= 0) {
      return count < 0 ? system_failure("cannot read") : fail("the file is cut short");
    }
    offset += static_cast<std::uint64_t>(count);
    out = out.subspan(static_cast<std::size_t>(count));
  }
  return {};
}

bool write_all(int fd, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(fd, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) {
      return false;
    }
    bytes.remove_prefix(static_cast<std::size_t>(std::max<ssize_t>(count, 0)));
  }
  return true;
}

Result<> write_file(const Path& path, Pieces pieces, unsigned mode) {
  const Fd fd = TRY(open_file(path, O_WRONLY | O_CREAT | O_TRUNC, mode));
  if (!write_pieces(fd, pieces)) {
    return cannot("write", path);
  }
  return {};
}

Result<Path> stage_file(const Path& path, Pieces pieces, unsigned mode) {
  return stage_file_with(path, [&](const Fd& fd) { return write_pieces(fd, pieces); }, mode);
}

Path staged_name(const Path& path) { return path.string() + ".partial"; }

Result<Path> stage_file_with(const Path& path, const std::function<bool(const Fd&)>& write,
                             unsigned mode) {
  Path staged = staged_name(path);
  // A staged file that a crash left behind would keep its old permissions.
  ::unlink(staged.c_str());
  const Fd fd = TRY(open_file(staged, O_WRONLY | O_CREAT | O_EXCL, mode));
  if (!write(fd) || ::fsync(fd.get()) != 0) {
    Failure failure = cannot("write", path);
    ::unlink(staged.c_str());
    return failure;
  }
  return staged;
}

Result<> replace_file(const Path& path, Pieces pieces, unsigned mode) {
  const Path staged = TRY(stage_file(path, pieces, mode));
  TRY(rename_file(staged, path));
  return sync_folder(path.parent_path());
}

Result<> put_in_place(const Path& path, std::string_view content, unsigned mode) {
  const Path staged = path.string() + '.' + to_hex(random_bytes(8));
  Result<> placed =
      write_file(staged, {content}, mode).and_then([&] { return rename_file(staged, path); });
  if (!placed) {
    ::unlink(staged.c_str());
  }
  return placed;
}

Result<> rename_file(const Path& from, const Path& to) {
  if (std::rename(from.c_str(), to.c_str()) != 0) {
    return cannot("write", to);
  }
  return {};
}

Result<> sync_folder(const Path& folder) {
  const Fd fd = TRY(open_file(folder.empty() ? Path(".") : folder, O_RDONLY | O_DIRECTORY));
  // Some network file systems cannot sync a folder, and say so with EINVAL.
  if (::fsync(fd.get()) != 0 && errno != EINVAL) {
    return cannot("sync", folder);
  }
  return {};
}

Result<> make_folders(const Path& folder) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) {
    return fail("cannot create the folder {}: {}", folder.string(), error.message());
  }
  return {};
}

void make_private(const Path& path) {
  using std::filesystem::perms;
  std::error_code ignored;
  std::filesystem::permissions(path, perms::group_all | perms::others_all,
                               std::filesystem::perm_options::remove, ignored);
}

std::vector<std::string> matching_files(const Path& folder, const std::string& pattern) {
  const std::string prefix = pattern.starts_with('/') ? "" : (folder / "").string();
  std::string escaped;
  for (const char c : prefix) {
    escaped += c == '/' ? std::string{c} : std::string{'\\', c};
  }
  glob_t found = {};
  ::glob((escaped + pattern).c_str(), 0, nullptr, &found);  // NOLINT(concurrency-mt-unsafe)
  std::vector<std::string> names;
  names.reserve(found.gl_pathc);
  for (const std::string_view path : std::span(found.gl_pathv, found.gl_pathc)) {
    names.emplace_back(path.substr(prefix.size()));
  }
  ::globfree(&found);
  return names;
}

void remove_tree(const Path& path) {
  namespace fs = std::filesystem;
  std::error_code error;
  fs::remove_all(path, error);
  if (!error || !fs::is_directory(fs::symlink_status(path, error))) {
    return;
  }
  // Each folder is opened up before the walk enters it.
  fs::permissions(path, fs::perms::owner_all, fs::perm_options::add, error);
  for (fs::recursive_directory_iterator
           entry(path, fs::directory_options::skip_permission_denied, error),
       end;
       !error && entry != end; entry.increment(error)) {
    if (std::error_code ignored; fs::is_directory(entry->symlink_status(ignored))) {
      fs::permissions(entry->path(), fs::perms::owner_all, fs::perm_options::add, ignored);
    }
  }
  fs::remove_all(path, error);
}

std::optional<std::uint64_t> free_space(const Path& path) {
  constexpr fsfilcnt_t fewest_inodes = 32;
  struct statvfs disk = {};
  // Some network and user-space file systems report no sizes at all, and btrfs counts no inodes.
  if (::statvfs(path.c_str(), &disk) != 0 || disk.f_blocks == 0) {
    return std::nullopt;
  }
  if (disk.f_files > 0 && disk.f_favail < fewest_inodes) {
    return 0;
  }
  return (::geteuid() == 0 ? disk.f_bfree : disk.f_bavail) * disk.f_frsize;
}

bool path_exists(const Path& path) { return ::access(path.c_str(), F_OK) == 0; }

std::vector<Path> paths_below(const Path& folder, std::size_t most) {
  std::vector<Path> paths;
  std::error_code error;
  for (std::filesystem::recursive_directory_iterator entry(folder, error), end;
       !error && entry != end && paths.size() < most; entry.increment(error)) {
    paths.push_back(entry->path());
  }
  return paths;
}

bool is_within(const Path& folder, const Path& file) {
  return std::ranges::mismatch(folder, file).in1 == folder.end();
}

Path normal_folder(const Path& folder) { return (folder / "").lexically_normal().parent_path(); }

}  // namespace troupe
