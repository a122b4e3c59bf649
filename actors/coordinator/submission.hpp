#pragma once

#include <map>
#include <string>
#include <vector>

#include "actors/base/files.hpp"
#include "messages/wire.pb.h"
#include "troupe/registry.hpp"

namespace troupe {

struct SubmissionOptions {
  Path file;
  /// KEY=VALUE, applied in order.
  std::vector<std::string> overrides = {};
  /// For a standing coordinator, runs belong to a user and the default pool is `cluster`.
  bool standing = false;
};

/// What a coordinator fetches from its client: `train.initial` as float32 under "initial", and each
/// plugin's library under its SHA-256.
using Blobs = std::map<std::string, std::string>;

struct Submission {
  pb::Submit request;
  Blobs blobs;
  bool uses_other_nodes = false;
  std::vector<std::string> warnings;
};

/// Reads an experiment file, loads its plugins into `registry`, and checks all that can be checked
/// before anything starts. Every error is `Fault::bad_input`, and names the file, the line and the
/// key.
Result<Submission> read_submission(const SubmissionOptions& options, Registry& registry);

/// Checks the libraries, tries them in another process, and loads them into this one.
Result<std::vector<pb::Plugin>> load_plugins(const Path& folder,
                                             const std::vector<std::string>& names,
                                             Registry& registry);

}  // namespace troupe
