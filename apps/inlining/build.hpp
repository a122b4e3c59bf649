#pragma once

#include <functional>
#include <string>
#include <vector>

#include "actors/process/exit_status.hpp"
#include "apps/inlining/policy.hpp"

namespace troupe::inlining {

/// Runs one command of a user's build, with this process's streams. Each object is the policy's if
/// that is the smaller, and otherwise the stock inliner's. `policy_file` is added to the
/// dependency files that the command writes. An unfit compiler or policy is `Fault::bad_input`.
/// `tell` gets a sentence on each choice.
Result<ExitStatus> compile_with_policy(const std::vector<std::string>& command, SavedPolicy& saved,
                                       const Path& policy_file,
                                       const std::function<void(const std::string&)>& tell);

}  // namespace troupe::inlining
