#pragma once

#include <functional>
#include <memory>

#include "actors/base/files.hpp"
#include "actors/host/access.hpp"

namespace troupe {

/// Lets one Python process put and get large values, until it closes the socket. The other end is
/// apps/python/troupe/_store.py. `stored` gets each new object, with the number of its maker.
void serve_objects(Fd socket, const std::shared_ptr<HostAccess>& host,
                   const std::function<void(std::uint64_t, Hold)>& stored);

}  // namespace troupe
