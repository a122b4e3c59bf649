#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest/doctest.h>
#include <spdlog/spdlog.h>

#include <csignal>
#include <tuple>

#include "actors/base/machine.hpp"
#include "actors/process/helper.hpp"
#include "actors/process/keeper.hpp"
#include "tests/support/support.hpp"

troupe::Path troupe::testing::tests_folder() { return TESTS_FOLDER; }

int main(int argc, char** argv) {
  // Keepers are copies of the running program, which is this one.
  troupe::allow_copies();
  if (argc == 2 && argv[1] == troupe::keeper_role) {
    return troupe::run_keeper();
  }
  std::ignore = std::signal(SIGPIPE, SIG_IGN);
  spdlog::set_level(troupe::environment_variable("TROUPE_DEBUG") ? spdlog::level::debug
                                                                 : spdlog::level::err);
  return doctest::Context(argc, argv).run();
}
