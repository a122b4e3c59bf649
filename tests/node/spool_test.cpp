#include "actors/node/spool.hpp"

#include <random>

#include <numeric>
#include "actors/base/text.hpp"
#include "tests/support/property.hpp"
#include "tests/support/support.hpp"

namespace troupe::testing {
namespace {

TEST_CASE("a spool gives back what was printed, however writes and reads are cut") {
  const TemporaryFolder folder;
  check_property([&](std::uint64_t seed) {
    std::mt19937_64 random(seed);
    Spool spool(folder.path(), 1 << 30);
    std::string printed;
    std::string taken;
    while (taken.size() < 500'000) {
      std::string text(random() % 2 == 0 ? random() % 3000 : random() % 200'000, '\0');
      std::iota(text.begin(), text.end(), static_cast<unsigned char>(random()));
      spool.add(text);
      printed += text;
      taken += spool.read(taken.size(), random() % 90'000);
      spool.discard_before(taken.size());
    }
    RC_ASSERT(taken + spool.read(taken.size(), printed.size()) == printed);
  });
}

TEST_CASE("without a disk, a log gets a marked gap once memory is full too, and then goes on") {
  const TemporaryFolder folder;
  Spool spool(folder.path() / "missing", 1 << 30);
  const std::string piece(1 << 16, '.');
  for (int count = 0; count < 100; ++count) {
    spool.add(piece);
  }
  const std::uint64_t kept = spool.size();
  CHECK(kept == 64 * piece.size());
  spool.discard_before(kept);
  spool.add("later\n");
  const std::string rest = spool.read(kept, 1 << 20);
  CHECK(rest.starts_with("\n[troupe: "));
  CHECK(contains(rest, "of output left out here; the node could not store it]\n"));
  CHECK(rest.ends_with(".later\n"));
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
