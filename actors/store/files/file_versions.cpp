#include "actors/store/files/file_versions.hpp"

#include <fcntl.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include "actors/store/files/folder.hpp"

namespace troupe {

bool same_version(const pb::FileEntry& one, const pb::FileEntry& other) {
  return one.folder() == other.folder() && one.link() == other.link() &&
         (one.folder() || (one.size() == other.size() && one.modified() == other.modified()));
}

bool has_version(const FileVersions& files, const std::string& path, const pb::FileEntry& version) {
  const auto found = files.find(path);
  return found != files.end() && same_version(found->second, version);
}

double written_at(const pb::FileEntry& file) { return static_cast<double>(file.modified()) / 1e9; }

FileVersions by_path(const google::protobuf::RepeatedPtrField<pb::FileEntry>& entries) {
  FileVersions files;
  for (const pb::FileEntry& entry : entries) {
    files.emplace(entry.path(), entry);
  }
  return files;
}

pb::FileList as_list(const FileVersions& files) {
  pb::FileList list;
  for (const auto& [path, entry] : files) {
    *list.add_entries() = entry;
  }
  return list;
}

std::optional<pb::FileEntry> version_of(const Path& file) {
  struct stat status = {};
  return ::stat(file.c_str(), &status) == 0 ? std::optional(entry_for(status)) : std::nullopt;
}

std::optional<pb::FileEntry> version_of(const Fd& file) {
  struct stat status = {};
  return ::fstat(file.get(), &status) == 0 ? std::optional(entry_for(status)) : std::nullopt;
}

Result<FileVersions> list_versions(const Path& folder,
                                   const std::function<bool(const Path&)>& wanted,
                                   std::vector<std::string>* left_out) {
  Listing listing;
  listing.as_is = true;
  if (path_exists(folder)) {
    TRY(list_below(folder, "", listing, wanted));
  }
  FileVersions files;
  for (pb::FileEntry& entry : listing.entries) {
    std::string path = entry.path();
    files.emplace(std::move(path), std::move(entry));
  }
  // If only the folder keeps its files private, their copies must be private themselves.
  const bool all_private = version_of(folder).value_or(pb::FileEntry()).owner_only();
  for (auto& [path, entry] : files) {
    const auto above = files.find(Path(path).parent_path());
    entry.set_owner_only(entry.owner_only() ||
                         (above == files.end() ? all_private : above->second.owner_only()));
  }
  if (left_out != nullptr) {
    left_out->insert(left_out->end(), listing.left_out.begin(), listing.left_out.end());
  }
  return files;
}

pb::Changes changes_between(const FileVersions& before, const FileVersions& after) {
  pb::Changes changes;
  for (const auto& [path, entry] : after) {
    if (!has_version(before, path, entry)) {
      *changes.add_written() = entry;
    }
  }
  for (const auto& [path, entry] : before) {
    if (!has_version(after, path, entry)) {
      *changes.add_replaced() = entry;
    }
  }
  return changes;
}

Result<> copy_version(const Fd& source, const pb::FileEntry& version, const Path& target) {
  const Fd copy = TRY(open_file(target, O_WRONLY | O_CREAT | O_EXCL, mode_of(version)));
  const auto size = static_cast<off_t>(version.size());
  // XFS and Btrfs share the blocks, which takes no time and no room.
  off_t offset = ::ioctl(copy.get(), FICLONE, source.get()) == 0 ? size : 0;
  while (offset < size) {
    const ssize_t count = ::sendfile(copy.get(), source.get(), &offset, size - offset);
    if (count <= 0) {
      return count < 0 ? system_failure("cannot write " + target.string())
                       : fail(Fault::lost, "{} changed while it was being copied", version.path());
    }
  }
  return ::ftruncate(copy.get(), size) == 0 && set_time(copy, version)
             ? Result<>()
             : system_failure("cannot write " + target.string());
}

Result<> link_or_copy(const Path& source, const Path& target) {
  if (::link(source.c_str(), target.c_str()) == 0) {
    return {};
  }
  const Fd file = TRY(open_file(source, O_RDONLY));
  TRY(copy_version(file, version_of(file).value_or(pb::FileEntry()), target));
  return ::fsync(TRY(open_file(target, O_RDONLY)).get()) == 0
             ? Result<>()
             : system_failure("cannot write " + target.string());
}

Path free_name(const Path& wanted) {
  Path name = wanted;
  for (int copy = 2; std::filesystem::exists(std::filesystem::symlink_status(name)); ++copy) {
    name = fmt::format("{}.{}", wanted.string(), copy);
  }
  return name;
}

}  // namespace troupe
