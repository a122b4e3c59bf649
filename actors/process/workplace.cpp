#include "actors/process/workplace.hpp"

#include <algorithm>

#include "actors/base/machine.hpp"
#include "actors/base/text.hpp"
#include "actors/experiment/resources.hpp"
#include "actors/process/program.hpp"

namespace troupe {
namespace {

constexpr Duration setup_limit = 10min;

std::vector<std::string> bash_running(const std::string& script, Environment& environment) {
  set_variable(environment, "TROUPE_SETUP", script);
  return {"bash", "-c", R"(eval "unset TROUPE_SETUP; $TROUPE_SETUP")", "setup"};
}

Result<Environment> environment_after(const std::string& setup, Workplace& workplace) {
  Program bash(workplace);
  const Path file = TRY(bash.scratch_folder()) / "environment";
  const std::string script =
      fmt::format("set -e; {}\n/usr/bin/env -0 > {}", setup, shell_word(file.string()));
  TRY(bash.run(bash_running(script, workplace.environment), setup_limit, "`setup`"));
  const auto entries = read_file(file, std::size_t{16} << 20);
  if (!entries) {
    return fail("`setup` must not call exit or exec");
  }
  return split(*entries, '\0');
}

}  // namespace

std::vector<std::string> after_setup(const std::string& setup, std::vector<std::string> argv,
                                     Environment& environment) {
  if (!trim(setup).empty()) {
    // The command is moved out of "$@", which a sourced script would take for its own arguments.
    const std::vector<std::string> bash = bash_running(
        fmt::format("troupe_command=(\"$@\"); set -e --; {}\nexec \"${{troupe_command[@]}}\"",
                    setup),
        environment);
    argv.insert(argv.begin(), bash.begin(), bash.end());
  }
  return argv;
}

Result<> furnish(Workplace& workplace, const pb::WorkerParams& params) {
  const pb::Experiment& experiment = params.experiment();
  workplace.folder = params.folder();
  if (experiment.train().has_timeout()) {
    workplace.timeout = from_seconds(experiment.train().timeout());
  }

  Environment& environment = workplace.environment;
  environment = params.environment().empty() || params.furnished()
                    ? current_environment()
                    : Environment(params.environment().begin(), params.environment().end());
  if (params.furnished()) {
    return {};
  }
  if (params.has_allocation()) {
    const int threads = std::max(1, static_cast<int>(experiment.pool().resources().cpus()));
    set_variable(environment, "OMP_NUM_THREADS", std::to_string(threads));
  }
  set_variable(environment, "PWD", params.folder());
  // Otherwise the order of a Python set, and any reward that follows from it, differs by worker.
  set_default_variable(environment, "PYTHONHASHSEED", "0");
  for (const auto& [name, value] : experiment.env()) {
    set_variable(environment, name, value);
  }
  if (params.has_allocation()) {
    confine(environment, params.allocation());
  }
  if (!trim(experiment.setup()).empty()) {
    environment = TRY(environment_after(experiment.setup(), workplace));
  }
  return {};
}

}  // namespace troupe
