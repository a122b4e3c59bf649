#pragma once

#include <map>
#include <string_view>

#include "actors/base/files.hpp"

namespace troupe {

/// The files of apps/python/troupe by name, which is all the Python that the program carries. The
/// build generates this function.
const std::map<std::string_view, std::string_view>& python_files();

/// Writes them into `folder` as the package `troupe`.
Result<> unpack_python_package(const Path& folder);
/// The same, into this user's cache, where Python's compiled files last. Returns the folder.
Result<Path> cached_python_package();

}  // namespace troupe
