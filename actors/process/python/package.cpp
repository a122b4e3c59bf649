#include "actors/process/python/package.hpp"

namespace troupe {

Result<> unpack_python_package(const Path& folder) {
  TRY(make_folders(folder / "troupe"));
  for (const auto& [name, text] : python_files()) {
    // An unchanged file is not written again, as that would outdate its .pyc.
    if (const Path file = folder / "troupe" / name; read_file(file, 1 << 20).value_or("") != text) {
      TRY(write_file(file, {text}));
    }
  }
  return {};
}

}  // namespace troupe
