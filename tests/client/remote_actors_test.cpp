#include "actors/client/remote_actors.hpp"

#include "tests/support/support.hpp"

namespace troupe::testing {
namespace {

using Words = std::vector<std::string>;

struct Caller {
  Caller() {
    actors.add_worker(1, now);
    actors.spawn(7, {}, {.max_restarts = 10}, status, [](const Result<>&) {}, now);
    answer(0);
  }

  void call(const std::string& request, bool repeatable, Duration deadline = 1h) {
    actors.call(
        7,
        {0, request, repeatable, now + deadline,
         [this](const Result<std::string>& reply) { heard.push_back(reply.value_or("failed")); }},
        now);
  }

  /// Echoes the first `count` requests of the latest batch, whose last then becomes the state.
  void answer(int count) {
    pb::CallResults results;
    results.set_instance(7);
    results.set_worker(sent.back().worker());
    results.mutable_replies()->Assign(sent.back().requests().begin(),
                                      sent.back().requests().begin() + count);
    results.set_state(count > 0 ? results.replies(count - 1) : "new");
    actors.record(results, now);
  }

  void lose_worker(bool crashed = true) {
    pb::WorkerDown down;
    down.set_crashed(crashed);
    down.set_worker(sent.back().worker());
    actors.remove_worker(down, now);
    actors.add_worker(down.worker() + 1, now);
  }

  [[nodiscard]] Words in_flight() const {
    return {sent.back().requests().begin(), sent.back().requests().end()};
  }

  Instant now{1h};
  std::vector<pb::Calls> sent;
  Words heard;
  std::shared_ptr<RemoteActors::Status> status = std::make_shared<RemoteActors::Status>();
  RemoteActors actors{[this](pb::Calls calls) { sent.push_back(std::move(calls)); }};
};

TEST_CASE_FIXTURE(Caller,
                  "requests that pile up share a batch, and one that has expired is never sent") {
  call("a", false);
  call("b", false);
  call("stale", false, 1s);
  call("c", false);
  now += 2s;
  answer(1);
  CHECK(in_flight() == Words{"b", "c"});
  answer(1);
  CHECK(in_flight() == Words{"c"});
  CHECK(heard == Words{"a", "failed", "b"});
}

TEST_CASE_FIXTURE(Caller,
                  "a restart restores the answered state, and retries only what is repeatable") {
  call("a", false);
  call("once", false);
  call("again", true);
  answer(1);
  call("unsent", false);
  lose_worker();
  CHECK(heard == Words{"a", "failed"});
  CHECK(sent.back().state() == "a");
  CHECK(in_flight() == Words{"again"});
  answer(1);
  answer(1);
  CHECK(heard == Words{"a", "failed", "again", "unsent"});
  CHECK(status->restarts == 1);
}

TEST_CASE_FIXTURE(Caller, "only crashes count against a repeatable request") {
  call("a", true);
  for (const bool crashed : {false, false, false, true, true}) {
    lose_worker(crashed);
  }
  CHECK(heard.empty());
  lose_worker();
  CHECK(heard == Words{"failed"});
}

TEST_CASE_FIXTURE(Caller, "lost state is not news that a request past its deadline can carry") {
  call("a", false);
  pb::CallResults results;
  results.set_instance(7);
  results.set_worker(1);
  results.add_replies("a");
  results.set_changed(true);
  actors.record(results, now);
  call("hangs", false, 1s);
  now += 2s;
  lose_worker();
  call("next", false);
  answer(0);
  CHECK(heard == Words{"a", "failed", "failed"});
}

TEST_CASE_FIXTURE(Caller, "an actor ends only after its requests") {
  call("a", false);
  actors.end(7, now);
  CHECK(!sent.back().end());
  answer(1);
  CHECK(sent.back().end());
}

}  // namespace
}  // namespace troupe::testing
