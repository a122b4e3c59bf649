#pragma once

#include <functional>
#include <memory>
#include <string>

#include "actors/base/machine.hpp"
#include "actors/directory/letters.hpp"
#include "actors/interfaces.hpp"
#include "actors/objects/store_client.hpp"
#include "actors/runtime/promise.hpp"

namespace troupe {

class HostAccess;

/// What a process offers its actor host: sockets, the node's object store, folders, and other runs.
/// Any thread may use it. A simulation supplies its own.
class HostSite {
public:
  virtual ~HostSite() = default;

  /// Lets other hosts dial this one, from the first call on. Empty if none can.
  virtual pb::PeerAddress listen(const Addressee& host) = 0;
  virtual void dial(const pb::PeerAddress& peer, Answer<caf::actor> then) = 0;
  virtual NodeObjects& objects() = 0;

  [[nodiscard]] virtual Path folder() const = 0;
  [[nodiscard]] virtual Path output_folder() const = 0;

  [[nodiscard]] virtual const pb::ProcessSetup& setup() const = 0;

  // These three block.

  /// The nodes that the run may use. Only a main process can ask.
  virtual Result<pb::NodeList> nodes() = 0;
  /// Becomes a guest of another run at the standing coordinator.
  virtual Result<std::shared_ptr<HostAccess>> visit(const std::string& run) = 0;
  /// Submits a run that keeps this actor. Only a main process can.
  virtual Result<> detach(const pb::ActorSpec& spec) = 0;
};

/// The name of the process's node, or of its machine if no node has started it.
inline std::string node_of(const pb::ProcessSetup& setup) {
  return setup.allocation().node().empty() || setup.id().number() == 0 ? host_name()
                                                                       : setup.allocation().node();
}

}  // namespace troupe
