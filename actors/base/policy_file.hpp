#pragma once

// A policy is a .npy file of parameters. If using them takes more, a JSON note follows them, with
// the objective's `layout` and the statistics of the `observations` that normalise its inputs.

#include <string>
#include <vector>

#include "actors/base/files.hpp"
#include "messages/state.pb.h"
#include "troupe/normalizer.hpp"

namespace troupe {

struct PolicyFile {
  std::vector<float> parameters;
  std::string layout = {};
  Moments observations = {};
};

/// What follows the parameters in the file, which may be nothing.
std::string policy_note(const std::string& layout, const pb::Observations& observations);

/// `dimension` is the expected number of parameters. It limits how much is read, with enough slack
/// that a file of a somewhat different size can still be described.
Result<PolicyFile> read_policy(const Path& file, std::size_t dimension);

/// For user code that normalises by itself, as (value - shift) * factor: `size` shifts, then `size`
/// factors.
std::vector<float> shifts_and_factors(const Moments& statistics, std::size_t size);

Moments moments_from(const pb::Observations& observations);
pb::Observations as_message(const Moments& moments);

}  // namespace troupe
