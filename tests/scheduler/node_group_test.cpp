#include "actors/scheduler/autoscaler/node_group.hpp"

#include "tests/support/support.hpp"

namespace troupe::testing {
namespace {

/// A queue that takes `room` jobs at a time, and a run whose work always waits.
struct BatchQueue final : PoolManager {
  Result<std::vector<MachineStatus>> list_machines() override {
    ++listings;
    std::vector<MachineStatus> listed = jobs;
    std::erase_if(jobs, [](const auto& job) { return job.state == MachineStatus::State::ended; });
    return listed;
  }

  [[nodiscard]] double seconds_between_listings() const override { return 120; }

  Result<> start_machines(const std::string& /*host*/, unsigned count) override {
    for (; count > 0; --count) {
      if (jobs.size() >= room) {
        ++refusals;
        return fail(refusal, "no room");
      }
      jobs.push_back({.name = std::to_string(++submitted), .delay = "Priority"});
    }
    return {};
  }

  /// Returns the first shortage, or "".
  std::string run_for(Duration time) {
    for (const Instant end = now + time; now < end; now += 1s) {
      pb::NodeList nodes;
      nodes.set_queued(true);
      for (MachineStatus& job : jobs) {
        if (starts_jobs && job.state != MachineStatus::State::ended) {
          job.state = MachineStatus::State::running;
          pb::NodeInfo& node = *nodes.add_nodes();
          node.set_name(job.name);
          node.set_cpus_allocated(1);
        }
      }
      news = group.check(nodes, now);
      if (!news.shortage().empty()) {
        return news.shortage();
      }
    }
    return "";
  }

  void end_jobs() {
    for (MachineStatus& job : jobs) {
      job.state = MachineStatus::State::ended;
    }
  }

  std::size_t room = 5;
  Fault refusal = Fault::failed;
  bool starts_jobs = true;
  std::vector<MachineStatus> jobs;
  int listings = 0;
  int refusals = 0;
  int submitted = 0;
  Instant now = Instant() + 1h;
  pb::PoolNews news;
  NodeGroup group{*this, {.max = 5}, pb::Pool()};
};

TEST_CASE("a long wait in a queue lists it every two minutes, and keeps its reason") {
  BatchQueue queue;
  queue.starts_jobs = false;
  CHECK(queue.run_for(10min).empty());
  CHECK(std::exchange(queue.listings, 0) < 20);
  CHECK(queue.run_for(1h).empty());
  CHECK(queue.listings == 30);
  CHECK(queue.submitted == 5);
  CHECK(queue.news.delay() == "Priority");
}

TEST_CASE("a machine that leaves is replaced at once, however seldom the queue is listed") {
  BatchQueue queue;
  CHECK(queue.run_for(1h).empty());
  queue.end_jobs();
  CHECK(queue.run_for(2s).empty());
  CHECK(queue.submitted == 10);
}

TEST_CASE("refusals of further machines never stop a run from asking") {
  for (const Fault refusal : {Fault::failed, Fault::rejected}) {
    BatchQueue queue;
    queue.room = 2;
    queue.refusal = refusal;
    CHECK(queue.run_for(2h).empty());
    CHECK(queue.refusals > 20);
    CHECK(queue.refusals < 50);
    queue.end_jobs();
    CHECK(queue.run_for(2s).empty());
    CHECK(queue.submitted == 4);
    CHECK(queue.run_for(2h).empty());
    queue.room = 5;
    CHECK(queue.run_for(6min).empty());
    CHECK(queue.jobs.size() == 5);
  }
}

TEST_CASE("a run without machines waits for room, but not for a fault") {
  for (const auto& [refusal, tries] :
       {std::pair(Fault::bad_input, 1), {Fault::failed, 4}, {Fault::rejected, 0}}) {
    BatchQueue queue;
    queue.room = 0;
    queue.refusal = refusal;
    const std::string shortage = queue.run_for(2h);
    CHECK((shortage.empty() ? 0 : queue.refusals) == +tries);
    CHECK(queue.news.delay() == "no room");
  }
}

TEST_CASE("a queue that has worked and then refuses all is given up after twenty tries") {
  BatchQueue queue;
  CHECK(queue.run_for(1min).empty());
  queue.room = 0;
  queue.end_jobs();
  CHECK(queue.run_for(1h) == "no room");
  CHECK(queue.refusals == 20);
}

}  // namespace
}  // namespace troupe::testing
