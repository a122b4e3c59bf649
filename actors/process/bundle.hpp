#pragma once

// A copy of this program that runs on any Linux of its architecture: it has the loader and every
// library, and bin/troupe starts it through them without setting a variable.

#include <string>
#include <vector>

#include "actors/base/files.hpp"

namespace troupe {

/// The file that starts this program. In a bundle, /proc/self/exe is the loader instead.
Path own_program();
/// The same, or a name that holds even after a rebuild has replaced the file.
Path own_executable();

class Bundle {
public:
  static Result<Bundle> of_this_program();

  /// A hash of all its files.
  [[nodiscard]] const std::string& hash() const { return hash_; }
  /// A .tar.gz whose one folder is `troupe`.
  [[nodiscard]] Result<> write(const Path& file) const;
  /// Writes it into this user's cache, unless it is there.
  [[nodiscard]] Result<Path> cached() const;

private:
  /// Each file's name in lib/, and where it comes from.
  std::vector<std::pair<std::string, Path>> files_;
  std::string hash_;
};

}  // namespace troupe
