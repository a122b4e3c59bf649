#include "troupe/schedule.hpp"

#include <cmath>

namespace troupe {

Result<> check_step_size(const StepSize& size, std::uint64_t updates) {
  if (std::isnan(size.lr) || size.lr < 0 || size.lr > 1e30) {
    return fail("the schedule gives update {} a learning rate of {}; it must be from 0 to 1e30",
                updates + 1, size.lr);
  }
  if (size.momentum && (std::isnan(*size.momentum) || *size.momentum < 0 || *size.momentum >= 1)) {
    return fail("the schedule gives update {} a momentum of {}; it must be at least 0 and below 1",
                updates + 1, *size.momentum);
  }
  return {};
}

}  // namespace troupe
