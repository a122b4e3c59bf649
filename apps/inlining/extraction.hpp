#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "actors/base/files.hpp"
#include "apps/inlining/modules.hpp"

namespace troupe::inlining {

struct ExtractionOptions {
  /// compile_commands.json, or the folder that holds it.
  Path database;
  Path output;
  /// The compiler for every entry. By default an entry keeps its own, if that is a clang.
  std::string clang = {};
  unsigned jobs = 1;
};

struct Extraction {
  struct Skipped {
    std::string source;
    Error why;
  };

  std::vector<std::string> modules;
  std::vector<Skipped> skipped;
  /// How many entries ask for each optimisation. Those with -O0, or with none, were given -Oz.
  std::map<std::string, std::size_t> levels;
  /// The flags of other compilers that clang has refused, and that were left out.
  std::set<std::string> dropped_flags;
};

/// Compiles each entry once more, with its bitcode embedded, and writes those as a corpus. The
/// project's own build is not touched. `progress` gets the entries done and their number.
Result<Extraction> extract_corpus(const ExtractionOptions& options,
                                  const std::function<void(std::size_t, std::size_t)>& progress);

/// Writes the table that sharing.hpp describes, for a corpus that lacks it. That compiles each
/// module once, and passes over those that fail or take longer than `limit`.
Result<> count_shared_functions(const CorpusDescription& corpus, const std::string& clang,
                                const Workplace& workplace, Duration limit);

}  // namespace troupe::inlining
