#include "actors/node/checkpoints/checkpoint_folder.hpp"

#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "actors/base/hash.hpp"
#include "actors/experiment/sweep.hpp"
#include "actors/node/checkpoints/save_names.hpp"
#include "actors/node/private_folders.hpp"
#include "actors/store/files/folder.hpp"

namespace troupe {

bool starts_without_checkpoints(const pb::StartAssignment& plan) {
  return plan.fresh() || plan.has_trial();
}

Path own_checkpoint_folder(const pb::StartAssignment& plan, const Path& shared) {
  // Runs in different folders may have the same id.
  return Path(shared.string() + ".trials") /
         fmt::format("{}-{:04x}", Path(plan.id().run()).filename().string(),
                     fingerprint(plan.run_folder()) >> 48) /
         JobId::of(plan.id()).name();
}

bool CheckpointFolder::is_on_a_local_disk() const {
  struct statfs kind = {};
  constexpr std::array<std::int64_t, 7> local{
      EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC,       BTRFS_SUPER_MAGIC, F2FS_SUPER_MAGIC,
      TMPFS_MAGIC,      OVERLAYFS_SUPER_MAGIC, 0x2fc12fc1 /* ZFS */};
  return ::statfs(path_.c_str(), &kind) == 0 && std::ranges::count(local, kind.f_type) > 0;
}

std::string CheckpointFolder::identity() const {
  struct stat status = {};
  ::stat(path_.c_str(), &status);
  const std::string disk =
      is_on_a_local_disk()
          ? fmt::format("{} {}", read_file("/proc/sys/kernel/random/boot_id", 100).value_or(""),
                        status.st_dev)
          : path_.string();
  return sha256({disk, std::to_string(status.st_ino)});
}

Result<FileVersions> CheckpointFolder::list(std::vector<std::string>* folders) const {
  FileVersions files = TRY(list_versions(path_, [](const Path& path) {
    return path.filename() != aside_name && path.filename() != working_folder_name &&
           !path.string().ends_with(partial_suffix);
  }));
  std::erase_if(files, [&](const auto& entry) {
    if (entry.second.folder() && folders != nullptr) {
      folders->push_back(entry.first);
    }
    return entry.second.folder();
  });
  return files;
}

Result<> CheckpointFolder::keep_only(const FileVersions& wanted, bool and_logs) {
  for (const auto& [path, file] : TRY(list())) {
    if (!has_version(wanted, path, file) && !(and_logs && is_log(path))) {
      TRY(set_aside(file));
    }
  }
  return {};
}

Result<> CheckpointFolder::restore(const pb::StartAssignment& plan, const FileVersions& stored,
                                   const ArtifactCalls& artifacts) {
  TRY(keep_only(stored));
  const FileVersions here = TRY(list());
  FileVersions missing;
  for (const auto& [path, file] : stored) {
    if (is_log(path) && here.contains(path) && here.at(path).size() < file.size()) {
      TRY(set_aside(file));
    } else if (here.contains(path)) {
      continue;
    }
    missing.emplace(path, file);
  }
  return download_files(artifacts, plan.id().run(), mirror_path(JobId::of(plan.id())), missing,
                        path_);
}

Result<> CheckpointFolder::set_aside(const pb::FileEntry& file) {
  const Path moved = file.path();
  // The place inside serves where the folder is a mount, or where its parent cannot be written.
  for (const Path& aside : {aside_, path_ / aside_name}) {
    // Another node that shares the folder may have been quicker.
    if (!std::filesystem::exists(std::filesystem::symlink_status(path_ / moved))) {
      return {};
    }
    if (make_folders((aside / moved).parent_path()) &&
        rename_file(path_ / moved, free_name(aside / moved))) {
      if (file.owner_only()) {
        make_private(aside);
      }
      for (Path above = moved.parent_path();
           !above.empty() && ::rmdir((path_ / above).c_str()) == 0;) {
        above = above.parent_path();
      }
      notes_.warn(
          fmt::format("what checkpoint_dir held beyond this run's last whole save is now in {}",
                      aside.string()));
      return {};
    }
  }
  return path_exists(path_ / moved) ? system_failure("cannot move " + (path_ / moved).string())
                                    : Result<>();
}

}  // namespace troupe
