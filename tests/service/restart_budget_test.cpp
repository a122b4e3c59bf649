#include "actors/service/restart_budget.hpp"

#include <doctest/doctest.h>

namespace troupe {
namespace {

TEST_CASE("restarts are limited within a minute, not over a lifetime") {
  RestartBudget budget(2);
  for (int minutes = 0; minutes < 100; ++minutes) {
    CHECK(budget.spend(Instant(minutes * 1min), true));
  }
  CHECK(budget.spend(Instant(99min + 1s), true));
  CHECK(!budget.spend(Instant(99min + 2s), true));
}

TEST_CASE("a worker that never gets through its set-up is given up on, however slowly it fails") {
  RestartBudget budget(10);
  CHECK(budget.spend(Instant(1h), false));
  CHECK(budget.spend(Instant(2h), false));
  CHECK(!budget.spend(Instant(3h), false));
}

}  // namespace
}  // namespace troupe
