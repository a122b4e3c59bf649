#include "actors/scheduler/placement.hpp"

#include <random>

#include "actors/experiment/resources.hpp"
#include "actors/job/job_plan.hpp"
#include "tests/support/property.hpp"
#include "tests/support/support.hpp"

namespace troupe::testing {
namespace {

pb::NodeInfo node(const std::string& name, double cpus,
                  const std::vector<std::string>& kinds = {}) {
  pb::NodeInfo info;
  info.set_name(name);
  info.set_cpus(cpus);
  info.set_memory(std::uint64_t{8} << 30);
  for (const std::string& kind : kinds) {
    pb::Device& device = *info.add_devices();
    device.set_type(kind.starts_with("tpu") ? pb::Device::TPU : pb::Device::NVIDIA);
    device.set_kind(kind);
    device.set_id(std::to_string(info.devices_size() - 1));
  }
  return info;
}

/// What a job with these keys asks for.
pb::AllocationRequest job(std::string_view keys, std::string_view top = "",
                          const std::string& user = "") {
  pb::RunSpec spec;
  *spec.mutable_experiment() = experiment_from(fmt::format(
      "{}\njob: {{{}{}}}", top, keys.starts_with("groups") ? "" : "command: x, ", keys));
  spec.set_user(user);
  return request_for_job(spec);
}

struct Cluster {
  void add(const pb::NodeInfo& info) { placement.add_node(info.name(), info); }
  void request(std::uint64_t number, const pb::AllocationRequest& wanted) {
    placement.request({0, number}, wanted);
  }
  void release(std::uint64_t number) { placement.release({0, number}); }

  /// Such as "1a 2b:0:1 !3": allocations with their nodes and devices, then those that are
  /// preempted.
  std::string place() {
    const Placement::Decisions decisions = placement.place(now);
    std::string text;
    for (const auto& [token, allocations] : decisions.grants) {
      text += (text.empty() ? "" : " ") + std::to_string(token.number);
      for (const pb::Allocation& allocation : allocations) {
        text += allocation.node();
        for (const pb::Device& device : allocation.devices()) {
          text += ':' + device.id();
        }
      }
    }
    for (const Token token : decisions.preempted) {
      text += (text.empty() ? "!" : " !") + std::to_string(token.number);
    }
    return text;
  }

  [[nodiscard]] std::string why(std::string_view keys) const {
    return placement.explain(job(keys)).reason();
  }

  Placement placement;
  Instant now{1h};
};

TEST_CASE_FIXTURE(Cluster, "leases are spread out, and one that fits no node holds up nobody") {
  add(node("a", 2));
  add(node("b", 2));
  request(1, job("resources: {cpus: 9}"));
  request(2, job(""));
  request(3, job("resources: {cpus: 0.1}, procs_per_node: 10"));
  CHECK(place() == "2a 3b");
  CHECK(placement.remove_node("b") == std::vector<Token>{{0, 3}});
  add(node("c", 9));
  CHECK(place() == "1c");
  placement.release_all(0);
  CHECK(placement.describe_node("c").cpus_allocated() == 0);
}

TEST_CASE_FIXTURE(Cluster, "devices go by kind, and jobs without any keep off their nodes") {
  add(node("a", 8, {"nvidia-t4", "nvidia-a100-sxm4-80gb", "nvidia-a100-sxm4-80gb"}));
  add(node("b", 2));
  add(node("t", 8, std::vector<std::string>(4, "tpu-v5e")));
  request(1, job("resources: {gpus: 2}"));
  request(2, job(""));
  request(3, job("resources: {gpus: a100:1}"));
  request(4, job("resources: {tpus: 1}"));
  request(5, job("resources: {tpus: v5e:2}"));
  request(6, job("resources: {gpus: T4:1}"));
  CHECK(place() == "1a:1:2 2b 4t:0 5t:2:3 6a:0");
  release(1);
  CHECK(place() == "3a:1");
}

TEST_CASE_FIXTURE(Cluster, "a slice's nodes are taken together, and labels choose nodes") {
  for (const std::string name : {"a", "b", "c"}) {
    pb::NodeInfo info = node(name, 2, std::vector<std::string>(4, "tpu-v5e"));
    info.set_topology("2x4");
    (*info.mutable_labels())["slice"] = name == "a" ? "half" : "whole";
    add(info);
  }
  request(1, job("nodes: 2, resources: {tpus: 4, topology: 2x4}"));
  request(2, job("resources: {labels: {slice: whole, node: c}}"));
  CHECK(place() == "1b:0:1:2:3c:0:1:2:3 2c");
}

TEST_CASE_FIXTURE(Cluster, "groups are placed all or nothing, around each other") {
  add(node("a", 4));
  add(node("b", 1));
  request(1, job(""));
  CHECK(place() == "1a");
  request(2, job("groups: {small: {command: x}, large: {command: x, resources: {cpus: 4}}}"));
  CHECK(place().empty());
  release(1);
  CHECK(place() == "2ba");
  release(2);
  request(3, job("nodes: {min: 1, max: 5}"));
  CHECK(place() == "3ab");
}

TEST_CASE_FIXTURE(Cluster, "priority comes first, and then users take turns") {
  add(node("a", 1));
  for (const std::uint64_t number : {1, 2, 3}) {
    request(number, job("", "", "ada"));
  }
  request(4, job("", "", "bob"));
  request(5, job("", "", "bob"));
  request(6, job("", "priority: 1", "ada"));
  std::string order;
  for (int turn = 0; turn < 6; ++turn) {
    order += place().front();
    release(order.back() - '0');
  }
  CHECK(order == "641523");
}

TEST_CASE_FIXTURE(Cluster, "one user's runs take turns, and the one that holds less goes first") {
  add(node("a", 3));
  const auto ask = [this](const char* run, std::uint64_t first, const char* keys) {
    for (std::uint64_t number = first; number < first + 5; ++number) {
      pb::AllocationRequest wanted = job(keys);
      wanted.set_run(run);
      request(number, wanted);
    }
  };
  ask("early", 10, "resources: {cpus: 1}");
  CHECK(place() == "10a 11a 12a");
  ask("late", 20, "resources: {cpus: 1}");
  ask("unlike", 30, "resources: {cpus: 1, memory: 1MiB}");
  release(10);
  CHECK(place() == "20a");
  release(11);
  CHECK(place() == "30a");
  release(20);
  CHECK(place() == "21a");
  release(12);
  CHECK(place() == "13a");
}

TEST_CASE_FIXTURE(Cluster,
                  "a node gets no more than its health, its descriptors and its disk allow") {
  pb::NodeInfo small = node("a", 8);
  small.set_max_processes(3);
  small.set_disk(1000);
  add(small);
  pb::AllocationRequest bulky = job("resources: {cpus: 1}");
  bulky.mutable_requester()->set_disk(500);
  request(1, bulky);
  request(2, bulky);
  CHECK(place() == "1a");
  CHECK(placement.explain(bulky).reason() == "node a runs as much as its disk allows");
  release(2);
  request(3, job("procs_per_node: 2"));
  request(4, job("procs_per_node: 1"));
  CHECK(place() == "3a");
  CHECK(why("procs_per_node: 1") == "node a runs as much as its limit on descriptors allows");

  pb::NodeHealth health;
  health.set_trouble("its disk is full");
  placement.set_health("a", health);
  release(3);
  CHECK(place().empty());
  CHECK(why("procs_per_node: 1") == "node a is set aside, as its disk is full");
  placement.set_health("a", {});
  CHECK(place() == "4a");
}

TEST_CASE_FIXTURE(Cluster, "backfill takes only what a large job leaves, or gives back in time") {
  add(node("a", 4, {"g"}));
  request(1, job("resources: {cpus: 2}, time_limit: 10m"));
  CHECK(place() == "1a");
  request(2, job("resources: {cpus: 3}"));
  request(3, job("resources: {gpus: 1}"));
  request(4, job(""));
  request(5, job("time_limit: 11m"));
  request(6, job("time_limit: 5m"));
  CHECK(place() == "3a:0 6a");
  release(6);
  CHECK(place().empty());
  CHECK(why("") == "what is free is reserved for a run that is ahead of it");
  release(1);
  CHECK(place() == "2a");
}

TEST_CASE_FIXTURE(Cluster, "only those who agree are preempted, as few as will do, and once") {
  add(node("a", 3));
  request(1, job(""));
  request(2, job("", "preemptible: true"));
  request(3, job("", "preemptible: true"));
  CHECK(place() == "1a 2a 3a");
  request(4, job("resources: {cpus: 3}", "priority: 5"));
  request(5, job("resources: {cpus: 0.5}"));
  CHECK(place().empty());
  release(4);
  request(6, job("", "priority: 1"));
  CHECK(place() == "!3");
  CHECK(place().empty());
  release(3);
  CHECK(place() == "6a");
}

TEST_CASE_FIXTURE(Cluster, "a spare lease blocks nobody, and yields to anyone") {
  add(node("a", 2));
  pb::AllocationRequest spare = job("", "priority: 9");
  spare.set_spare(true);
  for (const std::uint64_t number : {1, 2, 3}) {
    request(number, spare);
  }
  CHECK(place() == "1a 2a");
  request(4, job(""));
  CHECK(place() == "!2");
  release(2);
  CHECK(place() == "4a");
}

TEST_CASE_FIXTURE(Cluster, "a request that waits is told why") {
  CHECK(why("") == "no node has joined");
  add(node("a", 2, {"nvidia-t4"}));
  CHECK(why("resources: {cpus: 64}") == "it needs 64 CPUs on one node, and the largest offer is 2");
  CHECK_MENTIONS(why("resources: {memory: 1TiB}"),
                 "1024 GiB of memory on one node, and the largest offer is 8 GiB");
  CHECK_MENTIONS(why("resources: {gpus: h100:1}"), "largest offer is 0; the kinds are nvidia-t4");
  CHECK(why("resources: {labels: {zone: b}}") == "no node has the labels zone=b");
  CHECK(why("nodes: 2") == "it needs 2 nodes, and there is 1");
  request(1, job("resources: {gpus: 1}"));
  place();
  CHECK(why("resources: {gpus: 1}") == "it needs 1 CPU, 1 GPU, which others are using");
  placement.set_draining("a", true);
  CHECK_MENTIONS(why(""), "drained");
  CHECK(!placement.explain(job("")).impossible());
}

TEST_CASE_FIXTURE(Cluster, "a request for more nodes than suit it is told what they lack") {
  add(node("a", 2, {"nvidia-t4"}));
  add(node("b", 2, {}));
  CHECK(why("nodes: 2, resources: {gpus: 1}") ==
        "it needs 2 nodes with 1 CPU, 1 GPU, and there is 1");
}

/// Random requests on random nodes, with its own account of what is held.
struct Churn : Cluster {
  explicit Churn(std::uint64_t seed) : random(seed) {
    for (unsigned count = 1 + below(4); count > 0; --count) {
      std::vector<std::string> kinds(below(5));
      std::ranges::generate(kinds, [this] { return below(3) == 0 ? "x" : "y"; });
      add(nodes[std::to_string(count)] = node(std::to_string(count), 1 + below(8), kinds));
    }
  }

  unsigned below(std::size_t limit) { return static_cast<unsigned>(random() % limit); }

  pb::AllocationRequest any_request(bool small) {
    pb::AllocationRequest wanted;
    pb::Requester& requester = *wanted.mutable_requester();
    requester.set_user(std::to_string(below(3)));
    requester.set_priority(small ? -1 : static_cast<int>(below(3)) - 1);
    requester.set_preemptible(below(3) == 0);
    if (below(2) == 0) {
      requester.set_seconds(1 + below(20));
    }
    for (unsigned groups = small ? 1 : 1 + below(2); groups > 0; --groups) {
      pb::Demand& demand = *wanted.add_demands();
      demand.set_min_nodes(small ? 1 : 1 + below(2));
      demand.set_max_nodes(demand.min_nodes() + below(2));
      pb::Resources& resources = *demand.mutable_resources();
      resources.set_cpus((1 + below(small ? 10 : 60)) / 10.0);
      resources.set_memory(std::uint64_t{below(small ? 2 : 7)} << 30);
      *resources.mutable_gpus() =
          parse_devices(fmt::format("{}{}", below(3) == 0 ? "x:" : "", below(small ? 2 : 3)))
              .value_or(pb::Devices());
    }
    return wanted;
  }

  void submit(const pb::AllocationRequest& wanted) {
    if (!placement.explain(wanted).impossible()) {
      waiting[++last] = wanted;
      request(last, wanted);
    }
  }

  /// One second passes, and each allocation ends by chance or at its limit.
  void step() {
    now += 1s;
    std::erase_if(held, [this](const auto& entry) {
      const bool ends = below(4) == 0 || now >= entry.second.first;
      ends ? release(entry.first) : void();
      return ends;
    });
    const Placement::Decisions decisions = placement.place(now);
    for (const auto& [token, allocations] : decisions.grants) {
      const auto wanted = waiting.extract(token.number);
      RC_ASSERT(!wanted.empty());
      check_whole(wanted.mapped(), allocations);
      const pb::Requester& requester = wanted.mapped().requester();
      held[token.number] = {
          requester.has_seconds() ? now + from_seconds(requester.seconds()) : Instant::max(),
          allocations};
      willing[token.number] = requester.preemptible();
    }
    for (const Token token : decisions.preempted) {
      RC_ASSERT(std::exchange(willing[token.number], false));
    }
    check_nodes();
  }

  static void check_whole(const pb::AllocationRequest& wanted,
                          const std::vector<pb::Allocation>& allocations) {
    for (int group = 0; group < wanted.demands_size(); ++group) {
      const pb::Demand& demand = wanted.demands(group);
      std::set<std::string> used;
      for (const pb::Allocation& allocation : allocations) {
        if (static_cast<int>(allocation.group()) == group) {
          RC_ASSERT(used.insert(allocation.node()).second);
          RC_ASSERT(allocation.cpus() == demand.resources().cpus());
          RC_ASSERT(static_cast<unsigned>(allocation.devices_size()) ==
                    demand.resources().gpus().count());
        }
      }
      RC_ASSERT(used.size() >= demand.min_nodes());
      RC_ASSERT(used.size() <= demand.max_nodes());
    }
  }

  void check_nodes() {
    std::map<std::string, std::pair<double, std::uint64_t>> used;
    std::set<std::string> devices;
    for (const auto& [number, token] : held) {
      for (const pb::Allocation& allocation : token.second) {
        auto& [cpus, memory] = used[allocation.node()];
        RC_ASSERT((cpus += allocation.cpus()) <= nodes.at(allocation.node()).cpus() + 1e-9);
        RC_ASSERT((memory += allocation.memory()) <= nodes.at(allocation.node()).memory());
        for (const pb::Device& device : allocation.devices()) {
          RC_ASSERT(devices.insert(allocation.node() + ':' + device.id()).second);
        }
      }
    }
  }

  std::mt19937_64 random;
  std::map<std::string, pb::NodeInfo> nodes;
  std::map<std::uint64_t, pb::AllocationRequest> waiting;
  std::map<std::uint64_t, std::pair<Instant, std::vector<pb::Allocation>>> held;
  std::map<std::uint64_t, bool> willing;
  std::uint64_t last = 0;
};

TEST_CASE("a device that two adopted leases name is free only once both are released") {
  Cluster cluster;
  cluster.add(node("a", 4, {"a100"}));
  pb::HeldAllocation held;
  *held.add_allocations()->add_devices() = node("a", 4, {"a100"}).devices(0);
  cluster.placement.adopt({0, 1}, "a", held);
  cluster.placement.adopt({0, 2}, "a", held);
  cluster.request(3, job("resources: {gpus: 1}"));
  cluster.release(1);
  CHECK(cluster.place().empty());
  cluster.release(2);
  CHECK(cluster.place() == "3a:0");
}

TEST_CASE(
    "no device is leased twice, no node is oversubscribed, and every feasible job runs, "
    "though small ones never stop coming") {
  check_property([](std::uint64_t seed) {
    Churn churn(seed);
    for (int second = 0; second < 30; ++second) {
      churn.submit(churn.any_request(false));
      churn.submit(churn.any_request(true));
      churn.step();
    }
    const std::uint64_t last_large = churn.last;
    for (int second = 0; !churn.waiting.empty() && churn.waiting.begin()->first <= last_large;
         ++second) {
      RC_ASSERT(second < 3000);
      for (int tries = 0;
           tries < 10 && churn.waiting.size() - static_cast<std::size_t>(std::distance(
                                                    churn.waiting.begin(),
                                                    churn.waiting.upper_bound(last_large))) <
                             10;
           ++tries) {
        churn.submit(churn.any_request(true));
      }
      churn.step();
    }
  });
}

}  // namespace
}  // namespace troupe::testing
