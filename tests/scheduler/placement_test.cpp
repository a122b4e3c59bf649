#include "actors/scheduler/placement.hpp"

#include "tests/support/property.hpp"

namespace troupe::testing {
namespace {

std::string placed(Placement& placement) {
  std::string text;
  for (const auto& [lease, node] : placement.place()) {
    text += std::to_string(lease.number) + node + " ";
  }
  return text;
}

TEST_CASE("leases are granted in order, spread out, and revoked with their node") {
  Placement placement;
  placement.add_node("a", 2000);
  placement.add_node("b", 2000);
  placement.request({1, 1}, 9000);
  placement.request({1, 2}, 1000);
  placement.request({1, 3}, 1000);
  placement.request({2, 4}, 2000);
  placement.request({2, 5}, 500, {"a"});
  // The first fits no node and is passed over. The fourth waits for room, and the fifth for it.
  CHECK(placed(placement) == "2a 3b ");

  placement.release({1, 2});
  CHECK(placed(placement) == "4a 5b ");
  CHECK(placement.remove_node("b") == std::vector<LeaseId>{{1, 3}, {2, 5}});

  placement.add_node("c", 9000);
  CHECK(placed(placement) == "1c ");
  placement.release_all(1);
  CHECK(placement.leased("c") == 0);
  CHECK(placement.leased("a") == 2000);
}

TEST_CASE("a spare request blocks nobody, and yields to later ones") {
  Placement placement;
  placement.add_node("a", 3000);
  placement.request({1, 1}, 2000);
  placement.request({1, 2}, 2000, {}, true);
  placement.request({2, 3}, 1000);
  placement.request({2, 4}, 2000);
  CHECK(placed(placement) == "1a 3a ");
  placement.release({1, 1});
  CHECK(placed(placement) == "4a ");
  CHECK(!placement.request({2, 5}, 1, {"a"}));
}

TEST_CASE("no node is oversubscribed, and every request that fits one is granted once") {
  check_property([] {
    Placement placement;
    std::map<std::string, MilliCpus> room{{"a", 1000}, {"b", 2500}};
    for (const auto& [name, cpus] : room) {
      placement.add_node(name, cpus);
    }
    const auto sizes =
        *rc::gen::container<std::vector<MilliCpus>>(rc::gen::inRange<MilliCpus>(1, 3000));
    for (std::size_t i = 0; i < sizes.size(); ++i) {
      placement.request({0, i}, sizes[i]);
    }
    std::vector<int> grants(sizes.size());
    std::vector<Placement::Grant> held;
    for (;;) {
      for (const auto& grant : placement.place()) {
        room[grant.node] -= sizes[grant.lease.number];
        RC_ASSERT(room[grant.node] >= 0);
        ++grants[grant.lease.number];
        held.push_back(grant);
      }
      if (held.empty()) {
        break;
      }
      std::swap(held[*rc::gen::inRange<std::size_t>(0, held.size())], held.back());
      placement.release(held.back().lease);
      room[held.back().node] += sizes[held.back().lease.number];
      held.pop_back();
    }
    for (std::size_t i = 0; i < sizes.size(); ++i) {
      RC_ASSERT(grants[i] == (sizes[i] <= 2500 ? 1 : 0));
    }
  });
}

}  // namespace
}  // namespace troupe::testing
