#pragma once

// ml-compiler-opt's corpus layout: corpus_description.json lists the modules, and each has its
// bitcode in NAME.bc and its frontend's arguments in NAME.cmd.

#include <string>
#include <vector>

#include "actors/base/files.hpp"

namespace troupe::inlining {

struct CorpusDescription {
  static constexpr const char* file_name = "corpus_description.json";

  static Result<CorpusDescription> read(const Path& folder);
  Result<> write() const;

  /// The arguments that compile a module into `output`, from -cc1 on.
  [[nodiscard]] Result<std::vector<std::string>> command(const std::string& module,
                                                         const Path& output) const;
  [[nodiscard]] Path file(const std::string& module, std::string_view suffix) const {
    return folder / (module + std::string(suffix));
  }

  Path folder;
  std::vector<std::string> modules = {};
  bool has_thinlto = false;
  /// Stands for every module's NAME.cmd, if there is one.
  std::vector<std::string> global_command = {};
};

}  // namespace troupe::inlining
