#include "actors/store/files/folder.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "actors/base/hash.hpp"
#include "actors/base/text.hpp"
#include "actors/experiment/sweep.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

constexpr std::int64_t nanoseconds = 1'000'000'000;
constexpr std::size_t max_entries = 1'000'000;
constexpr std::size_t page_bytes = std::size_t{4} << 20;

/// Whether a link at the relative `path` stays inside its folder, provided that all links there do.
bool stays_inside(const Path& path, const Path& target) {
  // In normal form, ".." comes only at the start, and so never after another link.
  return target.is_relative() && target == target.lexically_normal() &&
         !contains(target.native(), '\0') &&
         *(path.parent_path() / target).lexically_normal().begin() != "..";
}

class Walk {
public:
  Walk(Path root, const std::string& top, Listing& listing,
       const std::function<bool(const Path&)>& wanted)
      : root_(std::move(root)),
        top_(normal_folder(root_ / top)),
        listing_(listing),
        wanted_(wanted) {}

  Result<> visit(const std::string& path) {
    if (listing_.entries.size() >= max_entries) {
      return fail("there are more than {} files below {}", max_entries, root_.string());
    }
    if (listing_.as_is && add_as_link(path)) {
      return {};
    }
    std::error_code error;
    const Path real = fs::canonical(root_ / path, error);
    struct stat status = {};
    if (error || !is_within(root_, real) || ::stat(real.c_str(), &status) != 0 ||
        (!S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode)) ||
        std::ranges::count(above_, real) > 0) {
      listing_.left_out.push_back(path);
      return {};
    }
    if (!path.empty()) {
      pb::FileEntry& entry = listing_.entries.emplace_back(entry_for(status));
      entry.set_path(path);
      entry.set_modified(listing_.as_is ? entry.modified() : 0);
    }
    return S_ISDIR(status.st_mode) ? descend(path, real) : Result<>();
  }

private:
  bool add_as_link(const std::string& path) {
    const Path place = root_ / path;
    struct stat status = {};
    // What is reached through another link lies elsewhere, and its target would not fit here.
    if (above_.empty() || above_.back() != place.parent_path() ||
        ::lstat(place.c_str(), &status) != 0 || !S_ISLNK(status.st_mode)) {
      return false;
    }
    std::error_code error;
    const Path target = fs::read_symlink(place, error);
    const Path real = error ? Path() : fs::weakly_canonical(above_.back() / target, error);
    if (error || !is_within(top_, real)) {
      return false;
    }
    pb::FileEntry& entry = listing_.entries.emplace_back(entry_for(status));
    entry.set_path(path);
    entry.set_link(stays_inside(place.lexically_relative(top_), target)
                       ? target
                       : real.lexically_relative(above_.back()));
    return true;
  }

  Result<> descend(const std::string& path, const Path& real) {
    above_.push_back(real);
    std::error_code error;
    for (fs::directory_iterator child(real, error), end; !error && child != end;
         child.increment(error)) {
      if (!wanted_ || wanted_(child->path())) {
        TRY(visit(Path(path) / child->path().filename()));
      }
    }
    above_.pop_back();
    return error ? fail("cannot read {}: {}", real.string(), error.message()) : Result<>();
  }

  Path root_;
  Path top_;
  Listing& listing_;
  const std::function<bool(const Path&)>& wanted_;
  std::vector<Path> above_;
};

bool is_checkpoint(const std::string& path) { return path.starts_with("checkpoints/"); }

bool is_incoming(const std::string& path) { return path.starts_with("incoming/"); }

bool may_be_deleted(const std::string& path) { return is_checkpoint(path) || is_incoming(path); }

Failure not_plain(const std::string& path) {
  return fail("the path {} leaves its folder", quote(path));
}

std::array<timespec, 2> times_of(const pb::FileEntry& file) {
  const timespec modified{file.modified() / nanoseconds, file.modified() % nanoseconds};
  return {modified, modified};
}

/// Replaces a file, a link or an empty folder of that name.
bool put_link(const Fd& folder, const char* name, const pb::FileEntry& link) {
  // By a rename, as several nodes that share the folder may restore the same link at once.
  const std::string staged = to_hex(random_bytes(8)) + std::string(partial_suffix);
  ::unlinkat(folder.get(), name, AT_REMOVEDIR);
  return ::symlinkat(link.link().c_str(), folder.get(), staged.c_str()) == 0 &&
         ::utimensat(folder.get(), staged.c_str(), times_of(link).data(), AT_SYMLINK_NOFOLLOW) ==
             0 &&
         ::renameat(folder.get(), staged.c_str(), folder.get(), name) == 0 &&
         ::fsync(folder.get()) == 0;
}

}  // namespace

std::string log_path(const LogName& name) {
  if (name.attempt == 0) {
    return "output.log";
  }
  return fmt::format("logs/{}/attempt-{}.rank-{}.log", name.job.name(), name.attempt, name.rank);
}

std::optional<LogName> parse_log_path(const std::string& path) {
  const auto figure_after = [&](std::string_view word) {
    const std::size_t at = path.find(word);
    return at == std::string::npos ? 0 : std::strtoul(path.c_str() + at + word.size(), nullptr, 10);
  };
  const LogName name{{path.starts_with("logs/best/"), figure_after("logs/")},
                     static_cast<std::uint32_t>(figure_after("attempt-")),
                     static_cast<std::uint32_t>(figure_after("rank-"))};
  return log_path(name) == path ? std::optional(name) : std::nullopt;
}

std::string saves_path(JobId job) { return fmt::format("checkpoints/{}/memory", job.name()); }

std::string save_name(const pb::SavedState& save) {
  return fmt::format("{:06}-{:09}", save.attempt(), save.number());
}

std::string origin_path(const pb::Origin& origin) {
  return fmt::format("checkpoints/{}/after-attempt-{}", origin.trial(), origin.attempt());
}

std::string input_path(const pb::PinnedInput& input) {
  return fmt::format("{}/{}-{:016x}", inputs_folder, input.name(),
                     fingerprint(fmt::format("{} {}", input.run(), input.submitted())));
}

std::string mirror_path(JobId job) { return fmt::format("checkpoints/{}/files", job.name()); }

pb::FileEntry entry_for(const struct stat& status) {
  pb::FileEntry entry;
  entry.set_folder(S_ISDIR(status.st_mode));
  entry.set_executable(S_ISREG(status.st_mode) && (status.st_mode & S_IXUSR) != 0);
  entry.set_owner_only((status.st_mode & (S_IRGRP | S_IROTH)) == 0);
  entry.set_size(S_ISREG(status.st_mode) ? status.st_size : 0);
  entry.set_modified(status.st_mtim.tv_sec * nanoseconds + status.st_mtim.tv_nsec);
  return entry;
}

mode_t mode_of(const pb::FileEntry& file) {
  return (file.folder() || file.executable() ? 0777 : 0666) & (file.owner_only() ? 0700 : 0777);
}

bool set_time(const Fd& copy, const pb::FileEntry& file) {
  return file.modified() <= 0 || ::futimens(copy.get(), times_of(file).data()) == 0;
}

bool is_plain_path(std::string_view path) {
  return !contains(path, '\0') &&
         std::ranges::none_of(split(std::string(path) + '/', '/'), [](const std::string& part) {
           return part.empty() || part == "." || part == "..";
         });
}

Result<> write_piece(const Path& root, const pb::FilePiece& piece) {
  const pb::FileEntry& file = piece.file();
  if (!is_plain_path(file.path()) || (is_link(file) && !stays_inside(file.path(), file.link()))) {
    return not_plain(file.path());
  }
  const auto cannot = [&] {
    return system_failure("cannot write " + (root / file.path()).string());
  };
  const std::vector<std::string> parts = split(file.path(), '/');
  Fd folder = TRY(open_file(root, O_RDONLY | O_DIRECTORY));
  for (const std::string& part : std::span(parts).first(parts.size() - (file.folder() ? 0 : 1))) {
    const mode_t mode = &part == &parts.back() ? mode_of(file) : 0777;
    const bool there = ::mkdirat(folder.get(), part.c_str(), mode) == 0 || errno == EEXIST;
    Fd next(there ? ::openat(folder.get(), part.c_str(),
                             O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)
                  : -1);
    if (!next) {
      return cannot();
    }
    folder = std::move(next);
  }
  if (file.folder()) {
    return {};
  }
  if (is_link(file)) {
    return put_link(folder, parts.back().c_str(), file) ? Result<>() : cannot();
  }
  const bool replaces = piece.replacer() != 0;
  const std::string name = replaces ? fmt::format("{}.{:x}{}", parts.back().substr(0, 200),
                                                  piece.replacer(), partial_suffix)
                                    : parts.back();
  // A partial file that has been deleted meanwhile must not come back with a hole for its start.
  const bool continues = piece.offset() > 0 && (replaces || is_incoming(file.path()));
  const Fd fd(::openat(folder.get(), name.c_str(),
                       O_WRONLY | O_NOFOLLOW | O_CLOEXEC | O_NONBLOCK | (continues ? 0 : O_CREAT),
                       mode_of(file)));
  // The sender repeats a last piece if our answer was lost. The file is then whole already.
  if (struct stat whole = {};
      !fd && replaces && errno == ENOENT &&
      ::fstatat(folder.get(), parts.back().c_str(), &whole, AT_SYMLINK_NOFOLLOW) == 0 &&
      static_cast<std::uint64_t>(whole.st_size) == file.size()) {
    return {};
  }
  if (!fd || ::lseek(fd.get(), static_cast<off_t>(piece.offset()), SEEK_SET) < 0 ||
      !write_all(fd.get(), piece.data())) {
    return cannot();
  }
  const auto end = static_cast<off_t>(piece.offset() + piece.data().size());
  if (piece.last() &&
      (::ftruncate(fd.get(), end) != 0 || !set_time(fd, file) || ::fsync(fd.get()) != 0 ||
       (replaces &&
        ::renameat(folder.get(), name.c_str(), folder.get(), parts.back().c_str()) != 0))) {
    return cannot();
  }
  // A checkpoint must be durable, since the one before it is about to be deleted.
  if (piece.last() && is_checkpoint(file.path())) {
    ::fsync(folder.get());
  }
  return {};
}

Result<> write_link(const Path& root, const pb::FileEntry& link) {
  pb::FilePiece piece;
  *piece.mutable_file() = link;
  return write_piece(root, piece);
}

Result<> write_files(const Path& root, const pb::WriteFiles& request) {
  for (const pb::FilePiece& piece : request.pieces()) {
    TRY(write_piece(root, piece));
  }
  std::vector<std::string> doomed(request.remove().begin(), request.remove().end());
  const pb::Prune& prune = request.prune();
  for (const std::string& name : request.has_prune() && is_plain_path(prune.folder())
                                     ? matching_files(root / prune.folder(), "*")
                                     : std::vector<std::string>()) {
    if (name < prune.before() && name != prune.spare()) {
      doomed.push_back(prune.folder() + '/' + name);
    }
  }
  for (const std::string& path : doomed) {
    if (!is_plain_path(path) || !may_be_deleted(path) ||
        !is_within(fs::weakly_canonical(root), fs::weakly_canonical(root / path))) {
      return not_plain(path);
    }
    remove_tree(root / path);
    for (Path above = Path(path).parent_path(); ::rmdir((root / above).c_str()) == 0;) {
      above = above.parent_path();
    }
  }
  return {};
}

Result<std::pair<std::string, std::uint64_t>> read_piece(const Path& root, const std::string& path,
                                                         std::uint64_t offset, std::uint64_t most) {
  std::error_code error;
  const Path real = fs::canonical(root / path, error);
  if (error) {
    return fail("cannot read {}: {}", (root / path).string(), error.message());
  }
  if (!is_plain_path(path) || !is_within(fs::canonical(root), real) || !fs::is_regular_file(real)) {
    return not_plain(path);
  }
  const std::uint64_t size = fs::file_size(real);
  const std::uint64_t left = size - std::min(size, offset);
  return std::pair(TRY(read_range(real, offset, std::min<std::uint64_t>({piece_size, most, left}))),
                   size);
}

Result<> list_below(const Path& root, const std::string& path, Listing& listing,
                    const std::function<bool(const Path&)>& wanted) {
  if (!path.empty() && !is_plain_path(path)) {
    return not_plain(path);
  }
  return Walk(normal_folder(fs::weakly_canonical(root)), path, listing, wanted).visit(path);
}

Result<pb::FileList> list_page(const Path& root, const std::string& folder,
                               const std::string& after) {
  Listing listing;
  listing.as_is = true;
  TRY(list_below(root, folder, listing));
  std::ranges::sort(listing.entries, {}, &pb::FileEntry::path);
  pb::FileList page;
  std::size_t bytes = 0;
  for (pb::FileEntry& entry : listing.entries) {
    if (entry.path() > after && entry.path() != folder) {
      page.set_more((bytes += entry.ByteSizeLong()) > page_bytes);
      if (page.more()) {
        break;
      }
      *page.add_entries() = std::move(entry);
    }
  }
  return page;
}

}  // namespace troupe
