#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include <span>
#include "actors/base/files.hpp"
#include "actors/base/yaml.hpp"
#include "actors/store/files/snapshot.hpp"
#include "messages/wire.pb.h"
#include "troupe/registry.hpp"

namespace troupe {

/// Scores a saved policy under the experiment's objective, in place of training.
struct ScoringOptions {
  Path policy;
  /// "train", "validation", "test" or "all". By default the test items if there are any, or all.
  std::string split = {};
  std::optional<std::uint32_t> episodes = {};
};

struct SubmissionOptions {
  Path file;
  /// KEY=VALUE, applied in order.
  std::vector<std::string> overrides = {};
  /// For a standing coordinator, runs belong to a user and the default pool is `cluster`.
  bool standing = false;
  std::optional<ScoringOptions> scoring = {};
  /// Where the run will live, which is no part of its `files`.
  Path state_folder = "troupe-runs";
  /// In place of what `file` holds, which then only gives the run its name.
  std::optional<yaml::Node> content = {};
  /// Applied before `overrides`. They came from --set-from, and are kept off command lines.
  std::vector<std::string> private_overrides = {};
  /// Whether to note its source and its other inputs, which means reading them all.
  bool notes_inputs = false;
  /// As in RunSpec.
  bool workers_on_demand = false;
  bool own_loop = false;
  /// For `job.function`, as apps/python/troupe/_pickling.py makes it. Its first line is its hash.
  std::string pickled_function = {};
};

/// What is too large to be in the request: see `Submit.attachments`.
using Attachments = std::map<std::string, std::string>;

struct Submission {
  pb::Submit request;
  Attachments attachments;
  /// Of `files`, if it has any.
  std::optional<Snapshot> snapshot;
  bool uses_other_nodes = false;
  /// Whether the experiment has a `train.optimizer`, rather than getting the default.
  bool names_optimizer = false;
  std::vector<std::string> warnings;
};

/// Reads an experiment file, loads its plugins into `registry`, and checks all that can be checked
/// before anything starts. Every error is `Fault::bad_input`, and names the file, the line and the
/// key.
Result<Submission> read_submission(const SubmissionOptions& options, Registry& registry);

/// The name of the run, and those of the runs that it comes after, without checking anything else.
Result<std::pair<std::string, std::vector<std::string>>> read_dependencies(
    const Path& file, std::span<const std::string> overrides);

/// Makes the library part of the run, without loading it.
void attach_plugin(pb::Plugin plugin, Submission& submission);

/// Such as /dev/stdin or a shell's `<(...)`, which another process could not read again.
bool is_pipe(const Path& file);

/// By the schema alone.
Result<pb::Experiment> read_experiment(yaml::Node root, const Registry& registry, bool standing);

/// Checks the libraries, tries them in another process, and loads them into this one.
Result<std::vector<pb::Plugin>> load_plugins(const Path& folder,
                                             const std::vector<std::string>& names,
                                             Registry& registry);

}  // namespace troupe
