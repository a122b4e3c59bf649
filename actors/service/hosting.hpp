#pragma once

// The two ends of the link between a service's main process and a worker process.
//
// The main process listens on a local socket alone. A worker on another machine dials the
// coordinator's port and names that socket, and the coordinator hands the connection over. So a
// cluster needs one open port, and the link does not depend on the coordinator's process.

#include <memory>

#include "actors/client/inbox.hpp"
#include "actors/interfaces.hpp"
#include "actors/runtime/runtime.hpp"
#include "actors/service/process_site.hpp"

namespace troupe {

struct HostedService {
  Service service;
  std::unique_ptr<Listener> listener;
  std::shared_ptr<ProcessSite> site;
};

/// Makes this the service's main process.
Result<HostedService> host_service(Runtime& runtime, pb::ProcessSetup setup);

/// Offers this process's spawner as a worker, or says why it cannot work. The inbox gets
/// `Disconnected` when the main process is gone.
Result<> report_for_work(Runtime& runtime, const pb::ProcessSetup& setup, const Result<>& usable,
                         const Spawner& spawner, Inbox& inbox);

}  // namespace troupe
