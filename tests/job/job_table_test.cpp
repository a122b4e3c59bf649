#include "actors/job/job_table.hpp"

#include <random>

#include "actors/base/text.hpp"
#include "actors/experiment/resources.hpp"
#include "actors/experiment/sweep.hpp"
#include "actors/scheduler/placement.hpp"
#include "tests/support/property.hpp"
#include "tests/support/support.hpp"

namespace troupe::testing {
namespace {

constexpr double lease_seconds = 20;

/// A sweep on three nodes, whose coordinator and links fail at random. Orders and commits that are
/// under way are lost with them.
class Trouble {
public:
  Trouble(std::uint64_t seed, const pb::RunSpec& spec, bool nodes_vanish)
      : random_(seed), nodes_vanish_(nodes_vanish) {
    *stored_.mutable_admission()->mutable_run()->mutable_spec() = spec;
    stored_.mutable_admission()->mutable_run()->set_id("sweep@1");
    restart();
  }

  /// Returns how often each trial ran to its end on a node.
  std::map<std::uint64_t, int> run() {
    for (int step = 0; !result_; ++step) {
      RC_ASSERT(step < 100'000);
      now_ += 100ms;
      table_->set_time(now_, 0);
      table_->tick();
      Node& node = nodes_[random_() % nodes_.size()];
      const auto chance = random_() % 100;
      if (chance < 2 && step < 1000) {
        restart();
      } else if (chance < 5 && step < 1000) {
        cut(node, nodes_vanish_ && chance == 2);
      } else if (chance < 30) {
        commit();
      } else {
        work(node);
      }
      schedule();
    }
    RC_ASSERT(result_.value_or(pb::Run()).status() == pb::Run::SUCCEEDED);
    return completions_;
  }

private:
  struct Node {
    std::string name;
    std::uint64_t session = 0;
    bool linked = false;
    Instant back = {};
    Instant lease_end = {};
    std::deque<pb::Orders> inbox = {};
    std::map<std::uint64_t, pb::AssignmentState> assignments = {};
  };

  void restart() {
    placement_ = {};
    table_ = std::make_unique<JobTable>(lease_seconds, ++epoch_ << 32);
    for (Node& node : nodes_) {
      node.linked = false;
      node.inbox.clear();
    }
    pb::StartJob start;
    *start.mutable_opened() = stored_;
    for (const auto& [index, record] : records_) {
      *start.mutable_opened()->add_records() = record;
    }
    table_->set_time(now_, 0);
    table_->start(start);
  }

  void cut(Node& node, bool for_long) {
    if (std::exchange(node.linked, false)) {
      node.inbox.clear();
      node.back = for_long ? now_ + 40s : now_;
      placement_.remove_node(node_id(node.name, node.session));
      table_->disconnect(node.name, node.session);
    }
  }

  void commit() {
    const pb::SaveTrials saved = table_->begin_commit();
    for (const auto& [run, changes] : saved.runs()) {
      for (const pb::TrialRecord& record : changes.records()) {
        records_[record.index()] = record;
      }
      *stored_.mutable_assigned_nodes() =
          changes.has_assigned_nodes() ? changes.assigned_nodes() : stored_.assigned_nodes();
    }
    table_->finish_commit();
  }

  void schedule() {
    Outbox outbox = table_->take_outbox();
    result_ = outbox.finished.empty() ? result_ : outbox.finished.front();
    for (const auto& message : outbox.to_scheduler) {
      if (const auto* request = std::get_if<pb::AllocationRequest>(&message)) {
        placement_.request({0, request->token()}, *request);
      } else {
        placement_.release({0, std::get<pb::AllocationRelease>(message).token()});
      }
    }
    for (const Placement::Decisions decided = placement_.place(now_);
         const auto& [token, allocations] : decided.grants) {
      pb::AllocationGranted grant;
      grant.set_token(token.number);
      grant.mutable_allocations()->Assign(allocations.begin(), allocations.end());
      table_->use(grant);
    }
    for (Node& node : nodes_) {
      if (auto orders = outbox.orders.extract(node.name); !orders.empty() && node.linked) {
        node.inbox.push_back(orders.mapped());
      }
    }
  }

  void join(Node& node) {
    pb::Join request;
    request.set_incarnation(node.name);
    request.set_session(++node.session);
    request.mutable_node()->set_name(node.name);
    request.mutable_node()->set_cpus(2);
    for (const auto& [token, assignment] : node.assignments) {
      *request.add_assignments() = assignment;
    }
    table_->join(request);
    placement_.add_node(node_id(node.name, node.session), request.node());
    for (const pb::HeldAllocation& held : request.held()) {
      placement_.adopt({0, held.token()}, node_id(node.name, node.session), held);
    }
    node.linked = true;
  }

  void work(Node& node) {
    for (auto& [token, assignment] : node.assignments) {
      if (!assignment.done() && (now_ > node.lease_end || random_() % 8 == 0)) {
        end(node, assignment, now_ > node.lease_end ? pb::Exit::LEASE_RAN_OUT : pb::Exit::ENDED);
      }
    }
    if (!node.linked) {
      now_ >= node.back ? join(node) : void();
      return;
    }
    pb::Renew renewal;
    renewal.set_incarnation(node.name);
    table_->renew(renewal);
    node.lease_end = now_ + from_seconds(lease_seconds);
    for (const pb::Orders& orders : std::exchange(node.inbox, {})) {
      obey(node, orders);
    }
  }

  void obey(Node& node, const pb::Orders& orders) {
    for (const pb::StartAssignment& plan : orders.start()) {
      check_alone(plan.id());
      pb::AssignmentState& assignment = node.assignments[plan.id().token()];
      *assignment.mutable_id() = plan.id();
      *assignment.mutable_allocations() = plan.allocations();
      assignment.set_working(1);
      RC_ASSERT(std::ranges::count_if(node.assignments,
                                      [](const auto& entry) { return !entry.second.done(); }) <= 2);
    }
    for (const std::uint64_t token : orders.stop()) {
      if (node.assignments.contains(token) && !node.assignments.at(token).done()) {
        end(node, node.assignments.at(token), pb::Exit::STOPPED);
      }
    }
    for (const std::uint64_t token : orders.forget()) {
      node.assignments.erase(token);
    }
  }

  void check_alone(const pb::AssignmentId& id) const {
    for (const Node& node : nodes_) {
      for (const auto& [token, assignment] : node.assignments) {
        RC_ASSERT(assignment.id().trial() != id.trial() || token == id.token() ||
                  assignment.done() || now_ > node.lease_end);
      }
    }
  }

  void end(const Node& node, pb::AssignmentState& assignment, pb::Exit::Cause cause) {
    assignment.add_exits()->set_cause(cause);
    assignment.set_working(0);
    assignment.set_done(true);
    completions_[assignment.id().trial()] += cause == pb::Exit::ENDED ? 1 : 0;
    if (node.linked) {
      pb::AssignmentNews news;
      news.set_incarnation(node.name);
      *news.mutable_assignment() = assignment;
      table_->note(news);
    }
  }

  std::mt19937_64 random_;
  bool nodes_vanish_;
  Instant now_{1h};
  std::array<Node, 3> nodes_{{{"a/1"}, {"b/1"}, {"c/1"}}};
  pb::OpenedRun stored_;
  std::map<std::uint64_t, pb::TrialRecord> records_;
  std::uint64_t epoch_ = 0;
  std::unique_ptr<JobTable> table_;
  std::optional<pb::Run> result_;
  Placement placement_;
  std::map<std::uint64_t, int> completions_;
};

pb::RunSpec sweep_on(int nodes) {
  pb::RunSpec spec = must(TemporaryFolder().submission(
                              fmt::format("{{job: {{command: x, nodes: {}}}, tune: {{space: {{i: "
                                          "{{low: 1, high: 30, type: int}}}}}}}}",
                                          nodes)))
                         .request.spec();
  spec.set_local(false);
  return spec;
}

TEST_CASE("through restarts and lost links, each trial runs exactly once") {
  const pb::RunSpec spec = sweep_on(1);
  check_property([&](std::uint64_t seed) {
    const auto completions = Trouble(seed, spec, false).run();
    RC_ASSERT(completions.size() == 30U);
    RC_ASSERT(
        std::ranges::all_of(completions, [](const auto& entry) { return entry.second == 1; }));
  });
}

TEST_CASE("when nodes are away for longer than their lease, no trial runs twice at once") {
  const std::array specs{sweep_on(1), sweep_on(2)};
  check_property([&](std::uint64_t seed) {
    RC_ASSERT(Trouble(seed, specs[seed % 2], true).run().size() == 30U);
  });
}

/// One job, whose first attempt is on node a. Nothing is stored until `commit`.
struct SlowDisk {
  explicit SlowDisk(bool restarted, const std::string& experiment = "{job: {command: x}}") {
    pb::StartJob start;
    pb::OpenedRun& opened = *start.mutable_opened();
    pb::Run& run = *opened.mutable_admission()->mutable_run();
    run.set_id("job@1");
    *run.mutable_spec() = must(TemporaryFolder().submission(experiment)).request.spec();
    run.mutable_spec()->set_local(false);
    if (is_search(run.spec())) {
      opened.set_statuses(std::string(1, pb::Run::QUEUED));
      opened.add_records()->mutable_trial();
    }
    (*opened.mutable_assigned_nodes()->mutable_nodes())["a/1"] = lease_seconds;
    assignment.mutable_id()->set_run(run.id());
    assignment.mutable_id()->set_attempt(1);
    assignment.mutable_id()->set_token(7);
    assignment.mutable_id()->set_parts(1);
    assignment.add_allocations()->set_node("a");
    assignment.set_working(1);
    table.set_time(now, 0);
    table.start(start);
    if (!restarted) {
      rejoin();
      table.disconnect("a/1", session);
    }
  }

  /// Returns whether the node is told to forget its assignment.
  bool rejoin() {
    pb::Join request;
    request.set_incarnation("a/1");
    request.set_session(++session);
    *request.add_assignments() = assignment;
    table.join(request);
    outbox = table.take_outbox();
    return !outbox.orders["a/1"].forget().empty();
  }

  void commit() {
    table.begin_commit();
    table.finish_commit();
  }

  void wait(Duration time) {
    table.set_time(now += time, 0);
    table.tick();
  }

  /// What the latest `rejoin` led to.
  Outbox outbox;
  JobTable table{lease_seconds, 100};
  Instant now{1h};
  std::uint64_t session = 0;
  pb::AssignmentState assignment;
};

TEST_CASE("a node that returns too late ends its assignment, even before that loss is stored") {
  SlowDisk job(false);
  CHECK_FALSE(job.rejoin());
  job.table.disconnect("a/1", job.session);
  job.wait(30s);
  CHECK(job.rejoin());
}

TEST_CASE("a node keeps a finished assignment until its outcome is stored") {
  SlowDisk job(false);
  job.assignment.add_exits();
  job.assignment.set_working(0);
  job.assignment.set_done(true);
  CHECK_FALSE(job.rejoin());
  CHECK_FALSE(job.rejoin());
  job.commit();
  CHECK(job.rejoin());
}

TEST_CASE("a restarted coordinator stores the loss of a node before it runs that node's job") {
  SlowDisk job(true);
  job.wait(30s);
  CHECK(job.table.take_outbox().to_scheduler.empty());
  job.commit();
  CHECK(job.table.take_outbox().to_scheduler.size() == 1);
}

TEST_CASE("the tuner's advice to stop a trial holds only for the attempt that it was asked about") {
  SlowDisk job(false,
               "{job: {command: [x, '{x}']}, tune: {space: {x: {low: 0, high: 1}}, metric: loss, "
               "trials: 9, early_stop: median}}");
  REQUIRE(job.outbox.to_tuners.size() == 1);
  bool restarts = false;
  SUBCASE("the same attempt") { job.rejoin(); }
  SUBCASE("a later one") {
    restarts = true;
    job.assignment.add_exits()->set_cause(pb::Exit::LEASE_RAN_OUT);
    job.assignment.set_done(true);
    job.rejoin();
    job.commit();
    pb::AllocationGranted grant;
    grant.set_token(
        std::get<pb::AllocationRequest>(job.table.take_outbox().to_scheduler.at(0)).token());
    grant.add_allocations()->set_node_id(node_id("a/1", job.session));
    job.table.use(grant);
    REQUIRE(job.table.take_outbox().orders["a/1"].start_size() == 1);
  }
  pb::TunerAdvice advice;
  advice.add_stop(0);
  job.table.find("job@1")->policy().take_advice(advice);
  CHECK(job.table.take_outbox().orders["a/1"].stop().empty() == restarts);
}

TEST_CASE("a grid keeps its values as written, and its last dimension varies fastest") {
  const pb::Tune tune = experiment_from(
                            "{job: {command: x}, tune: {space: {z: [1e-3, '010', 1.0], a: {low: "
                            "-0.3, high: 0.3, step: 0.1}}}}")
                            .tune();
  CHECK(must(count_trials(tune)) == 21);
  std::string texts;
  for (const std::uint64_t index : {0, 1, 3, 6, 7, 20}) {
    const pb::Point point = trial_point(tune, index);
    texts += fmt::format("{},{} ", point.values(0).text(), point.values(1).text());
  }
  CHECK(texts == "1e-3,-0.3 1e-3,-0.2 1e-3,0.0 1e-3,0.3 010,-0.3 1.0,0.3 ");
}

}  // namespace
}  // namespace troupe::testing
