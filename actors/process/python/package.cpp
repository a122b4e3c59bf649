#include "actors/process/python/package.hpp"
#include "actors/base/hash.hpp"
#include "actors/base/machine.hpp"

namespace troupe {

Result<> unpack_python_package(const Path& folder) {
  for (const auto& [name, text] : python_files()) {
    // An unchanged file is not written again, as that would outdate its .pyc.
    if (const Path file = folder / "troupe" / name; read_file(file, 1 << 20).value_or("") != text) {
      TRY(make_folders(file.parent_path()));
      TRY(put_in_place(file, text));
    }
  }
  return {};
}

Result<Path> cached_python_package() {
  std::uint64_t hash = 0;
  for (const auto& [name, text] : python_files()) {
    hash = 31 * hash + fingerprint(text);
  }
  Path folder = cache_folder() / fmt::format("python/{:016x}", hash);
  TRY(unpack_python_package(folder));
  expire_siblings(folder);
  return folder;
}

}  // namespace troupe
