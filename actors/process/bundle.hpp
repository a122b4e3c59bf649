#pragma once

// A copy of this program that runs on any Linux of its architecture: it has the loader and every
// library, and bin/troupe starts it through them without setting a variable.

#include <string>
#include <vector>

#include "actors/base/files.hpp"

namespace troupe {

/// What starts this program again. In a bundle that is not /proc/self/exe, which is the loader.
Path own_program();
/// The same, or a name that holds even after a rebuild has replaced the file.
Path own_executable();

class Bundle {
public:
  static Result<Bundle> of_this_program();

  /// Of all that it holds.
  [[nodiscard]] const std::string& hash() const { return hash_; }
  /// A .tar.gz whose one folder is `troupe`.
  [[nodiscard]] Result<> write(const Path& file) const;
  /// Writes it into this user's cache, unless it is there.
  [[nodiscard]] Result<Path> cached() const;

private:
  /// By their names in lib/.
  std::vector<std::pair<std::string, Path>> files_;
  std::string hash_;
};

}  // namespace troupe
