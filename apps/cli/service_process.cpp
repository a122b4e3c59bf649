// The main functions of a service's processes, which a node agent starts under keepers.

#include <spdlog/spdlog.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>

#include "actors/base/machine.hpp"
#include "actors/process/plugins.hpp"
#include "actors/process/service_process.hpp"
#include "actors/process/workplace.hpp"
#include "actors/runtime/spawner.hpp"
#include "actors/service/hosting.hpp"
#include "apps/cli/commands.hpp"

namespace troupe {
namespace {

/// Gives this process the run's `env` and `setup`, a worker's devices, and the run's plugins. It
/// must come before any thread, which might be reading the environment.
Result<> furnish_this_process(pb::ProcessSetup& setup, Registry& registry) {
  pb::WorkerParams params;
  const pb::Experiment& experiment = *params.mutable_experiment() = setup.run().spec().experiment();
  params.set_folder(setup.folder());
  *params.mutable_environment() = setup.environment();
  Workplace workplace;
  workplace.print = [](std::string_view text) { write_all(STDOUT_FILENO, text); };
  const bool is_worker = setup.id().number() > 0;
  // A trainer runs `setup` only for a schedule that needs it, as it may suit only the workers'
  // machines.
  if (!is_worker && experiment.has_train()) {
    params.mutable_experiment()->clear_setup();
  }
  if (is_worker) {
    *params.mutable_allocation() = setup.allocation();
  }
  TRY(furnish(workplace, params));
  set_variable(workplace.environment, "TROUPE_NODE", setup.allocation().node());
  // The link's two ends must agree on this, so the node's setting stands.
  if (const auto timeout = environment_variable("TROUPE_LINK_TIMEOUT")) {
    set_variable(workplace.environment, "TROUPE_LINK_TIMEOUT", *timeout);
  }
  ::clearenv();
  for (const std::string& entry : workplace.environment) {
    const std::size_t equals = entry.find('=');
    ::setenv(entry.substr(0, equals).c_str(), entry.substr(equals + 1).c_str(), 1);
  }
  for (const pb::Plugin& plugin : setup.plugins()) {
    TRY(load_plugin(plugin, registry));
  }
  // A main process keeps them, to pass on to the runs of detached actors.
  if (is_worker) {
    std::ignore = std::exchange(*setup.mutable_plugins(), {});
  }
  return {};
}

Result<int> work(Process& process, const pb::ProcessSetup& setup, const Result<>& usable) {
  const Spawner spawner = spawn_spawner(process.runtime().services());
  process.before_exit([spawner] { caf::anon_send_exit(spawner, caf::exit_reason::user_shutdown); });
  // If it is refused or cut off, its run has most likely ended while it was starting.
  if (const Result<> reported =
          report_for_work(process.runtime(), setup, usable, spawner, process.inbox());
      !reported) {
    spdlog::debug("no work: {}", reported.error().message);
    return 1;
  }
  const std::optional<Signal> signal = wait_for_the_end(process.inbox());
  return signal ? exit_status_for(*signal) : 0;
}

/// Redials until its keeper stops it, which it does when the node's lease runs out.
Result<int> lead(Process& process, CoordinatorClient& client, const pb::ProcessSetup& setup) {
  const HostedService hosted = TRY(host_service(process.runtime(), setup));
  process.before_exit([service = hosted.service] {
    caf::anon_send_exit(service, caf::exit_reason::user_shutdown);
  });
  for (;;) {
    std::optional<Signal> signal;
    if (client.connect(Path(setup.route().folder()))) {
      hosted.site->use_coordinator(client.coordinator());
      caf::anon_send(hosted.service, pb::Connect(),
                     caf::actor_cast<caf::actor>(client.coordinator()));
      signal = wait_for_the_end(process.inbox());
    } else {
      signal = process.inbox().pause(100ms);
    }
    if (signal) {
      return exit_status_for(*signal);
    }
  }
}

}  // namespace

Result<int> run_service_process(Process& process) {
  pb::ProcessSetup setup = TRY(take_process_setup());
  // Even if this process is stopped or stuck when its keeper is killed.
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  // So that each line that a plugin prints reaches the log at once.
  std::ignore = std::setvbuf(stdout, nullptr, _IOLBF, 0);
  const Result<> usable = furnish_this_process(setup, process.registry());
  CoordinatorClient& client = *TRY(process.start());
  return setup.id().number() > 0 ? work(process, setup, usable)
                                 : usable.and_then([&] { return lead(process, client, setup); });
}

}  // namespace troupe
