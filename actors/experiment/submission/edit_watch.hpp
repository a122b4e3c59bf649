#pragma once

// Notices edits to the code of a run that works in the experiment's folder itself.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "actors/base/files.hpp"
#include "messages/state.pb.h"
#include "troupe/registry.hpp"

namespace troupe {

class EditWatch {
public:
  EditWatch(pb::RunSpec spec, const Registry& registry);

  /// The code and configuration that is no longer as it was submitted. It reads only the files
  /// that were written since the last call.
  std::vector<std::string> edited();
  /// Whether the run itself may have written this edited file. The file system does not say who
  /// wrote it, so this goes by how the run's commands and source mention it.
  bool may_be_output(const std::string& path);

private:
  struct Watched {
    std::uint64_t submitted = 0;
    bool certain = false;
    /// Its size and time of change when it was last read.
    std::string stamp;
    bool differs = false;
    std::optional<bool> may_be_output;
  };

  void watch_folder(const Path& folder);
  [[nodiscard]] bool judge(const std::string& path) const;

  pb::RunSpec spec_;
  const Registry& registry_;
  Path folder_;
  std::map<std::string, Watched> files_;
};

}  // namespace troupe
