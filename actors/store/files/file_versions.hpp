#pragma once

// Telling the versions of a file apart, by its size and the time at which it was last written.

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "actors/base/files.hpp"
#include "messages/jobs.pb.h"

namespace troupe {

/// By path.
using FileVersions = std::map<std::string, pb::FileEntry>;

/// Folders have no versions: any two are the same.
bool same_version(const pb::FileEntry& one, const pb::FileEntry& other);
bool has_version(const FileVersions& files, const std::string& path, const pb::FileEntry& version);
/// When it was last written, in seconds since 1970.
double written_at(const pb::FileEntry& file);

FileVersions by_path(const google::protobuf::RepeatedPtrField<pb::FileEntry>& entries);
pb::FileList as_list(const FileVersions& files);

/// Nothing if there is no such file.
std::optional<pb::FileEntry> version_of(const Path& file);
std::optional<pb::FileEntry> version_of(const Fd& file);

/// As `list_below`, for a whole folder. One that does not exist is empty.
Result<FileVersions> list_versions(const Path& folder,
                                   const std::function<bool(const Path&)>& wanted = nullptr,
                                   std::vector<std::string>* left_out = nullptr);

/// What turns `before` into `after`.
pb::Changes changes_between(const FileVersions& before, const FileVersions& after);

/// Writes `version.size()` bytes of `source` to the new file `target`, which gets the time and the
/// mode of `version`.
Result<> copy_version(const Fd& source, const pb::FileEntry& version, const Path& target);
/// Makes a hard link, or failing that a copy. Nothing may change the file afterwards.
Result<> link_or_copy(const Path& source, const Path& target);

/// `wanted`, or that with a number after it if it is taken.
Path free_name(const Path& wanted);

}  // namespace troupe
