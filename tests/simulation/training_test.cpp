#include <caf/io/basp_broker.hpp>
#include <caf/io/middleman.hpp>

#include "tests/simulation/cluster.hpp"
#include "tests/support/plain_training.hpp"

namespace troupe::simulation {
namespace {

using testing::must;

struct Scenario {
  Scenario(std::uint64_t seed, double loss, std::string_view pool, std::size_t dimension,
           unsigned generations, std::string_view strategy = "gradient")
      : cluster(testing::parts(), seed, loss, folder.path() / "state"),
        request(must(folder.submission(fmt::format(
                         "{{seed: {}, pool: {{type: {}, workers: 3}}, train: {{generations: {}, "
                         "population: 12, strategy: {}, "
                         "objective: {{type: rastrigin, params: {{dimension: {}}}}}}}}}",
                         seed, pool, generations, strategy, dimension)))
                    .request) {
    cluster.run(request);
  }

  void reach(std::uint64_t generation) {
    REQUIRE_MESSAGE(
        cluster.world().run_until(
            [&] { return cluster.generations() >= generation || cluster.ended(); }, 20min),
        cluster.notices());
    REQUIRE_MESSAGE(!cluster.ended(), cluster.result().error());
  }

  Machine& some_process() {
    REQUIRE(cluster.world().run_until([&] { return !cluster.processes().empty(); }, 1min));
    return *cluster.processes()[cluster.world().pick(cluster.processes().size())];
  }

  void finish_on_the_undisturbed_bits() {
    REQUIRE_MESSAGE(cluster.world().run_until([&] { return cluster.ended(); }, 20min),
                    cluster.notices());
    const pb::Run& run = cluster.result();
    REQUIRE_MESSAGE(run.status() == pb::Run::SUCCEEDED, run.error());
    CHECK(run.train().parameters_sha256() ==
          testing::undisturbed_sha256(request.spec().experiment()));
    CHECK(run.train().totals().failed_evaluations() == 0);
    CHECK(cluster.world().run_until([&] { return cluster.processes().empty(); }, 1min));
  }

  testing::TemporaryFolder folder;
  Cluster cluster;
  pb::Submit request;
};

/// Odd seeds train a vector large enough that workers keep replicas.
World::Counts train_through_every_fault(std::uint64_t seed) {
  CAPTURE(seed);
  constexpr std::array strategies{"gradient",
                                  "cma_es",
                                  "snes",
                                  "{params: {differences: forward, top_directions: 4}}",
                                  "{params: {estimator: ridge, scale_by_initial: true}}",
                                  "{params: {trust_region: {reject_threshold: 0}}}"};
  Scenario scenario(seed, 0.03, "cluster", seed % 2 == 0 ? 50 : 5000, 120,
                    strategies[seed / 2 % strategies.size()]);
  Cluster& cluster = scenario.cluster;
  World& world = cluster.world();
  Machine& first_node = cluster.add_node(2);

  scenario.reach(10);
  scenario.some_process().kill();
  Machine& second_node = cluster.add_node(2);
  scenario.reach(25);
  scenario.some_process().freeze_until(world.now() + world.up_to(12s));
  scenario.reach(40);
  cluster.run(scenario.request);
  scenario.reach(55);
  first_node.kill();
  scenario.reach(70);
  second_node.freeze_until(world.now() + world.up_to(12s));
  scenario.finish_on_the_undisturbed_bits();

  CHECK(cluster.result().attempt() == 2);
  CHECK(world.counts().dropped > 0);
  CHECK(world.counts().repeated > 0);
  return world.counts();
}

TEST_CASE(
    "training over a lossy link, through kills, freezes and a restart, ends on the undisturbed "
    "bits") {
  for (std::uint64_t seed = 1; seed <= 20; ++seed) {
    train_through_every_fault(seed);
  }
}

TEST_CASE("a seed replays its simulation exactly") {
  const World::Counts once = train_through_every_fault(1);
  CHECK(train_through_every_fault(1) == once);
  CHECK(train_through_every_fault(3) != once);
}

TEST_CASE("a late joiner fetches large parameters in chunks, some of which are lost") {
  Scenario scenario(1, 0.1, "cluster", 400'000, 40);
  Machine& early = scenario.cluster.add_node(1);
  scenario.reach(5);
  scenario.cluster.add_node(1);
  scenario.reach(10);
  early.kill();
  scenario.finish_on_the_undisturbed_bits();
}

TEST_CASE("without workers a run waits for an hour, and says so") {
  Scenario scenario(1, 0, "cluster", 10, 5);
  CHECK(!scenario.cluster.world().run_until([&] { return scenario.cluster.ended(); }, 1h));
  CHECK_MENTIONS(scenario.cluster.notices(), "waiting for workers");
  scenario.cluster.add_node(1);
  scenario.finish_on_the_undisturbed_bits();
}

TEST_CASE("a coordinator keeps nothing for each process that it has met") {
  Scenario scenario(1, 0, "processes", 10, 5);
  auto& network = scenario.cluster.head().node().system().middleman();
  const caf::actor broker = network.named_broker<caf::io::basp_broker>(caf::atom("BASP"));
  const auto& kept = caf::actor_cast<caf::io::basp_broker*>(broker)->spawn_servers;
  REQUIRE(scenario.cluster.world().run_until([&] { return !kept.empty(); }, 1min));
  scenario.finish_on_the_undisturbed_bits();
  CHECK(scenario.cluster.world().run_until([&] { return kept.empty(); }, 2s));
}

TEST_CASE("local workers that keep dying use up their restarts, and the run can then be resumed") {
  Scenario scenario(1, 0, "processes", 10, 500);
  Cluster& cluster = scenario.cluster;
  scenario.reach(5);
  while (!cluster.world().run_until([&] { return cluster.ended(); }, 20ms)) {
    for (Machine* process : cluster.processes()) {
      process->kill();
    }
  }
  CHECK(cluster.result().status() == pb::Run::FAILED);
  CHECK_MENTIONS(cluster.result().error(), "is out of restarts");
  cluster.run(scenario.request);
  scenario.finish_on_the_undisturbed_bits();
}

}  // namespace
}  // namespace troupe::simulation
