#include "actors/base/hash.hpp"
#include "actors/store/files/chunk_store.hpp"
#include "tests/simulation/cluster.hpp"
#include "tests/support/support.hpp"

namespace troupe::simulation {
namespace {

/// A standing coordinator, and a user who sends it chunks but never submits a run.
struct Uploading {
  Uploading() {
    cluster.start_coordinator();
    cluster.keep_linked(
        user, [this](const Client&, const Coordinator& reached) { coordinator = reached; });
    REQUIRE(cluster.world().run_until([this] { return static_cast<bool>(coordinator); }, 1min));
  }

  Result<pb::Digests> send(const std::string& chunk) {
    pb::PutChunks request;
    request.set_upload(7);
    request.add_chunks(chunk);
    std::optional<Result<pb::Digests>> answer;
    user.ask<pb::Digests>(
        coordinator, store_policy, [&](const Result<pb::Digests>& given) { answer = given; },
        request);
    REQUIRE(cluster.world().run_until([&] { return answer.has_value(); }, 1min));
    return answer.value_or(fail("no answer"));
  }

  bool is_freed_within(Duration time, const std::string& chunk) {
    const ChunkStore chunks(folder.path() / "chunks");
    const std::string digest = sha256({chunk});
    REQUIRE(chunks.has(digest));
    cluster.world().run_until([] { return false; }, time);
    return !chunks.has(digest);
  }

  testing::TemporaryFolder folder;
  Cluster cluster{testing::parts(), 1, 0, folder.path()};
  Machine& user = cluster.world().add_machine();
  Coordinator coordinator;
};

TEST_CASE_FIXTURE(Uploading, "an upload keeps its chunks until it falls silent, and is then told") {
  REQUIRE(send("first"));
  // This lasts through two of the tidyings, which come every ten minutes.
  for (int pause = 0; pause < 6; ++pause) {
    CHECK(!is_freed_within(4min, "first"));
    REQUIRE(send(std::to_string(pause)));
  }
  CHECK(is_freed_within(7min, "first"));
  CHECK_MENTIONS(testing::error_of(send("late")), "stood still for so long");
  CHECK(send("again"));
}

}  // namespace
}  // namespace troupe::simulation
