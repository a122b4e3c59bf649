#include "actors/base/cancellation.hpp"

#include <sys/eventfd.h>

namespace troupe {

Cancellation::Cancellation() : event_(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {}

void Cancellation::request() {
  requested_ = true;
  ::eventfd_write(event_.get(), 1);
}

}  // namespace troupe
