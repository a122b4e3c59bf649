#include "actors/node/spool.hpp"

#include <random>

#include "tests/support/property.hpp"
#include "tests/support/support.hpp"

namespace troupe::testing {
namespace {

TEST_CASE("a spool gives back what was printed, however writes and reads are cut") {
  const TemporaryFolder folder;
  check_property([&](std::uint64_t seed) {
    std::mt19937_64 random(seed);
    Spool spool(folder.path(), 1 << 20);
    std::string printed;
    std::string taken;
    while (taken.size() < 20'000) {
      std::string text(random() % 3000, '\0');
      std::ranges::generate(text, [&] { return static_cast<char>(random()); });
      spool.add(text);
      printed += text;
      taken += spool.read(taken.size(), random() % 3000);
      spool.discard_before(taken.size());
    }
    RC_ASSERT(taken + spool.read(taken.size(), printed.size()) == printed);
  });
}

TEST_CASE("a short log needs no file") {
  const TemporaryFolder folder;
  Spool spool(folder.path() / "missing", 1 << 20);
  spool.add("first\n");
  spool.finish();
  CHECK(spool.read(0, 100) == "first\n");
}

}  // namespace
}  // namespace troupe::testing
