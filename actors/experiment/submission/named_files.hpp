#pragma once

#include <map>
#include <set>

#include "actors/base/files.hpp"
#include "messages/state.pb.h"
#include "troupe/registry.hpp"

namespace troupe {

/// The paths that an experiment's commands, `setup` and `env` name, directly or through shell
/// scripts. All are absolute.
struct NamedFiles {
  /// Whether it runs the user's programs at all, rather than only built-in parts and plugins.
  bool runs_programs = false;
  std::map<Path, pb::Input::Role> files;
  /// What the commands write, such as the target of `>` or of `--output`. It need not exist.
  std::set<Path> outputs;
  /// Every path that follows such a flag, including configuration that is also read.
  std::set<Path> written;
  /// Other folders than the experiment's own that hold code: a script's, or a module's.
  std::set<Path> code_folders;
  /// Those that were named by an absolute path, which means the original even to a job that runs in
  /// a copy of `files`.
  std::set<Path> originals;
};

NamedFiles find_named_files(const pb::RunSpec& spec, const Registry& registry);

}  // namespace troupe
