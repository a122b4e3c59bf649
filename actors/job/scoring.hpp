#pragma once

#include "actors/job/attempt.hpp"

namespace troupe {

/// Copies what the attempt's ranks have read so far. Returns whether that has changed.
bool take_readings(pb::Trial& trial, const Attempt& attempt);

/// Sets the trial's values. Returns why it has none, or "". One that was `stopped` early needs only
/// the first.
std::string score(pb::Trial& trial, const pb::Tune& tune, bool stopped);

}  // namespace troupe
