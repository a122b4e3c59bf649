#include "tests/fuzz/targets/targets.hpp"
#include "tests/support/support.hpp"

namespace troupe::testing {
namespace {

TEST_CASE("each fuzz target takes its seeds, among which are the inputs that once broke it") {
  const TemporaryFolder folder;
  const Path before = std::filesystem::current_path();
  std::filesystem::current_path(folder.path());
  for (const auto& [name, target] : fuzz::targets()) {
    const Path seeds = tests_folder() / "fuzz/seeds" / name;
    CHECK_FALSE(std::filesystem::is_empty(seeds));
    for (const auto& seed : std::filesystem::directory_iterator(seeds)) {
      CAPTURE(seed.path());
      CHECK_NOTHROW(target(must(read_file(seed, 1 << 20))));
    }
  }
  std::filesystem::current_path(before);
}

}  // namespace
}  // namespace troupe::testing
