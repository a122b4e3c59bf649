#pragma once

#include <string>
#include <vector>

#include "actors/base/files.hpp"
#include "actors/base/registry.hpp"
#include "messages/wire.pb.h"

namespace troupe {

struct SubmissionOptions {
  Path file;
  /// KEY=VALUE, applied in order.
  std::vector<std::string> overrides = {};
  /// For a standing coordinator, runs belong to a user and the default pool is `cluster`.
  bool standing = false;
};

struct Submission {
  pb::Submit request;
  /// The contents of `train.initial`, as float32.
  std::string initial;
  bool uses_other_nodes = false;
};

/// Reads an experiment file, and checks all that can be checked before anything starts. Every error
/// is `Fault::bad_input`, and names the file, the line and the key.
Result<Submission> read_submission(const SubmissionOptions& options, const Registry& registry);

}  // namespace troupe
