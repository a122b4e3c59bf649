#include "actors/node/python_package.hpp"

#include <array>

#include "actors/base/embed.hpp"

TROUPE_EMBED(troupe_py_init, "__init__.py");
TROUPE_EMBED(troupe_py_channel, "_channel.py");
TROUPE_EMBED(troupe_py_check, "_check.py");
TROUPE_EMBED(troupe_py_checkpoints, "_checkpoints.py");
TROUPE_EMBED(troupe_py_runs, "_runs.py");
TROUPE_EMBED(troupe_py_shards, "_shards.py");
TROUPE_EMBED(troupe_py_snapshot, "_snapshot.py");
TROUPE_EMBED(troupe_py_spare, "_spare.py");

namespace troupe {

Result<> unpack_python_package(const Path& folder) {
  using File = std::pair<const char*, std::string_view>;
  const std::array files{
      File{"__init__.py", {troupe_py_init, troupe_py_init_end}},
      File{"_channel.py", {troupe_py_channel, troupe_py_channel_end}},
      File{"_check.py", {troupe_py_check, troupe_py_check_end}},
      File{"_checkpoints.py", {troupe_py_checkpoints, troupe_py_checkpoints_end}},
      File{"_runs.py", {troupe_py_runs, troupe_py_runs_end}},
      File{"_shards.py", {troupe_py_shards, troupe_py_shards_end}},
      File{"_snapshot.py", {troupe_py_snapshot, troupe_py_snapshot_end}},
      File{"_spare.py", {troupe_py_spare, troupe_py_spare_end}},
  };
  TRY(make_folders(folder / "troupe"));
  for (const auto& [name, text] : files) {
    // Left alone if it can be, so that Python's compiled copy stays good.
    if (const Path file = folder / "troupe" / name; read_file(file, 1 << 20).value_or("") != text) {
      TRY(write_file(file, {text}));
    }
  }
  return {};
}

}  // namespace troupe
