#pragma once

// Reads from Python source where it looks for modules. Nothing is run.

#include <set>
#include <string>

#include "actors/base/files.hpp"

namespace troupe {

struct PythonImports {
  /// The top-level names, such as `a` of `from a.b import c`.
  std::set<std::string> modules;
  /// What it adds to `sys.path`. A relative one starts at the working folder.
  std::set<Path> folders;
};

/// `file` is what `__file__` stands for.
PythonImports read_imports(const Path& file, const std::string& source);

}  // namespace troupe
