#include "actors/net/descriptors.hpp"

#include <fcntl.h>

#include <algorithm>

#include "actors/base/files.hpp"
#include "actors/base/machine.hpp"

namespace troupe {

Descriptors descriptors_at(int fd) {
  constexpr std::uint64_t most_for_own_work = 256;
  const std::uint64_t limit = descriptor_limit();
  const std::uint64_t for_connections = limit - std::min(limit / 4, most_for_own_work);
  if (fd < 0 || static_cast<std::uint64_t>(fd) >= for_connections) {
    return Descriptors::reserved;
  }
  return static_cast<std::uint64_t>(fd) >= for_connections - limit / 8 ? Descriptors::scarce
                                                                       : Descriptors::plenty;
}

Descriptors descriptors_now() { return descriptors_at(Fd(::open("/", O_PATH | O_CLOEXEC)).get()); }

}  // namespace troupe
