#include "troupe/workplace.hpp"

#include <sys/eventfd.h>
#include <unistd.h>

namespace troupe {

Cancellation::Cancellation() : event_(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {}

Cancellation::~Cancellation() { ::close(event_); }

void Cancellation::request() {
  requested_ = true;
  ::eventfd_write(event_, 1);
}

}  // namespace troupe
