#pragma once

#include <algorithm>

#include "messages/cluster.pb.h"

namespace troupe {

// Which nodes a request may go to, whatever their resources.

inline bool may_use(const pb::AllocationRequest& request, const std::string& id,
                    const pb::NodeInfo& node) {
  return node.local() == request.requester().local() &&
         node.node_group() == request.requester().node_group() &&
         std::ranges::none_of(request.avoid_nodes(), [&](const std::string& avoided) {
           return avoided == id || avoided == node.name();
         });
}

/// Whether copies of this size leave the node a tenth of its disk, for logs and output.
inline bool fits_on_disk(const pb::NodeInfo& node, std::uint64_t bytes) {
  return node.disk() == 0 || bytes <= node.disk() - node.disk() / 10;
}

/// Whether the node would take that on if it had nothing else.
inline bool is_open(const pb::NodeInfo& node, const pb::Requester& requester) {
  // An embedded run's own machine is tried all the same. Its user is better served by an error than
  // by a wait, as no other node will come.
  return !node.draining() &&
         (node.embedded() || (node.trouble().empty() && fits_on_disk(node, requester.disk())));
}

}  // namespace troupe
