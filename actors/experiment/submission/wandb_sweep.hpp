#pragma once

// A sweep file of Weights & Biases, read as an experiment. Its keys and macros are those of
// https://github.com/wandb/sweeps and of the agent in wandb 0.25.

#include <string>
#include <vector>

#include "actors/base/yaml.hpp"

namespace troupe {

bool is_wandb_sweep(const yaml::Node& root);

/// `warnings` gets what Troupe does otherwise than W&B would.
Result<yaml::Node> experiment_of_sweep(const yaml::Node& sweep, std::vector<std::string>& warnings);

}  // namespace troupe
