#include "actors/store/store.hpp"

#include "actors/store/checkpoints.hpp"
#include "actors/store/run_folders.hpp"
#include "tests/simulation/world/world.hpp"
#include "tests/support/support.hpp"

namespace troupe::simulation {
namespace {

using testing::must;

/// Opens a training, and returns a save of it that is too large for the store's own thread.
pb::SaveProgress large_save(const testing::TemporaryFolder& folder, RunStore& runs) {
  pb::OpenRun opening;
  *opening.mutable_submit() =
      must(folder.submission("train: {objective: {type: sphere, params: {dimension: 1}}}")).request;
  pb::SaveProgress save;
  save.mutable_main()->set_run(must(runs.open(opening)).admission().run().id());
  save.mutable_checkpoint()->mutable_model()->set_parameters(
      std::string(std::size_t{2} << 20, 'x'));
  return save;
}

TEST_CASE("a large checkpoint holds up its own run's requests, and no others") {
  const testing::TemporaryFolder folder;
  const std::shared_ptr<RunStore> runs =
      must(open_disk_store(folder.path() / "runs", testing::parts()));
  pb::SaveProgress save = large_save(folder, *runs);
  pb::TakeCheckpoint take;
  *take.mutable_main() = save.main();

  for (std::uint64_t seed = 1; seed <= 10; ++seed) {
    save.mutable_checkpoint()->mutable_totals()->set_generations(seed);
    std::vector<std::string> answers;
    World world(testing::parts(), seed, 0);
    Machine& machine = world.add_machine();
    const auto store =
        caf::actor_cast<caf::actor>(machine.own(spawn_store(machine.node().services(), runs)));
    spawn_caller(machine.node().services(), [&](Supervision& caller,
                                                const std::function<void()>& quit) {
      caller.ask<pb::Saved>(store, store_policy, caf::make_message(save),
                            [&](const Result<pb::Saved>& saved) {
                              answers.emplace_back(saved ? "saved" : "failed");
                            });
      caller.ask<pb::RunList>(store, store_policy, caf::make_message(pb::ListRuns()),
                              [&](const Result<pb::RunList>&) { answers.emplace_back("listed"); });
      caller.ask<pb::Checkpoint>(
          store, store_policy, caf::make_message(take),
          [&answers, quit](const Result<pb::Checkpoint>& taken) {
            answers.push_back(std::to_string(must(taken).totals().generations()));
            quit();
          });
    });
    REQUIRE(world.run_until([&] { return answers.size() == 3; }, 1min));
    CHECK(answers == std::vector<std::string>{"listed", "saved", std::to_string(seed)});
  }
}

TEST_CASE("a large checkpoint is saved although files are deleted while it is written") {
  const testing::TemporaryFolder folder;
  const Path home = folder.path() / "runs";
  const std::shared_ptr<RunStore> runs = must(open_disk_store(home, testing::parts()));
  const pb::SaveProgress save = large_save(folder, *runs);
  const Path run = must(run_folder(home, save.main().run()));
  World world(testing::parts(), 1, 0);
  Machine& machine = world.add_machine();
  std::string outcome;
  machine.ask<pb::Saved>(
      machine.own(spawn_store(machine.node().services(), runs)), store_policy,
      [&](const Result<pb::Saved>& saved) { outcome = saved ? "saved" : saved.error().message; },
      save);
  const Path staged = staged_name(run / "checkpoint");
  REQUIRE(world.run_until([&] { return path_exists(staged); }, 1min));
  std::filesystem::remove(staged);
  std::filesystem::remove(home / "state.db");
  REQUIRE(world.run_until([&] { return !outcome.empty(); }, 1min));
  CHECK(outcome == "saved");
  CHECK(path_exists(home / "state.db"));
  CHECK(must(load_checkpoint(run)).checkpoint.value_or(pb::Checkpoint()).model().parameters() ==
        save.checkpoint().model().parameters());
}

TEST_CASE("a request that has been answered leaves no timer behind") {
  const testing::TemporaryFolder folder;
  World world(testing::parts(), 1, 0);
  Machine& machine = world.add_machine();
  Services& services = machine.node().services();
  const auto store = caf::actor_cast<caf::actor>(machine.own(
      spawn_store(services, must(open_disk_store(folder.path() / "runs", testing::parts())))));
  constexpr std::size_t requests = 100;
  std::size_t answers = 0;
  // The caller stays, as an actor's timers go when it ends.
  spawn_caller(services, [&](Supervision& caller, const std::function<void()>& quit) {
    for (std::size_t i = 0; i < requests; ++i) {
      caller.ask<pb::RunList>(store, until_answered, caf::make_message(pb::ListRuns()),
                              [&](const Result<pb::RunList>&) { ++answers; });
    }
    caller.after(1min, quit);
  });
  REQUIRE(world.run_until([&] { return answers == requests; }, 30s));
  CHECK(dynamic_cast<caf::detail::test_actor_clock&>(services.system.clock()).schedule().size() <
        10);
  CHECK(!world.run_until([] { return false; }, 2min));
}

}  // namespace
}  // namespace troupe::simulation
