#include "actors/client/dispatcher.hpp"

#include <cmath>

#include "actors/trainer/failure_log.hpp"
#include "tests/support/property.hpp"

namespace troupe::testing {
namespace {

using Deal = Dispatcher::Deal;
using Sizes = std::vector<std::uint32_t>;

/// Each evaluation's reward is its index.
pb::BatchResult result_of(const Deal& batch, double seconds_each) {
  pb::BatchResult result;
  result.set_id(batch.batch);
  result.set_worker(batch.worker);
  for (std::uint32_t i = 0; i < batch.count; ++i) {
    result.add_rewards(batch.first + i);
  }
  result.set_seconds(batch.count * seconds_each);
  return result;
}

struct Dealing {
  Dealing() {
    dispatcher.add_worker(1);
    dispatcher.add_worker(2);
  }

  /// Runs one round without faults, and returns the sizes of its batches.
  Sizes round(std::uint32_t evaluations, double seconds_each) {
    Sizes sizes;
    dispatcher.begin(evaluations);
    while (!dispatcher.complete()) {
      for (const Deal& batch : dispatcher.assign(now)) {
        sizes.push_back(batch.count);
        dispatcher.record(result_of(batch, seconds_each), now);
      }
    }
    return sizes;
  }

  Dispatcher::News remove(std::uint64_t worker, bool crashed) {
    pb::WorkerDown down;
    down.set_worker(worker);
    down.set_crashed(crashed);
    return dispatcher.remove_worker(down, now);
  }

  Dispatcher dispatcher;
  Instant now{1h};
};

TEST_CASE_FIXTURE(Dealing, "heavy evaluations go out alone, and are not taken for stragglers") {
  round(4, 0.05);
  std::vector<double> weights(42, 0.5);
  weights[0] = 40;
  weights[1] = 5;
  dispatcher.begin(42, weights);
  Sizes sizes;
  for (auto batches = dispatcher.assign(now); !batches.empty(); batches = dispatcher.assign(now)) {
    for (const Deal& batch : batches) {
      sizes.push_back(batch.count);
      if (batch.first > 0) {
        dispatcher.record(result_of(batch, 0.05 * weights[batch.first]), now);
      }
    }
  }
  CHECK(Sizes(sizes.begin(), sizes.begin() + 2) == Sizes{1, 1});
  CHECK(sizes[2] >= 8);
  dispatcher.review(now + 4s);
  CHECK(dispatcher.assign(now + 4s).empty());
  dispatcher.review(now + 9s);
  CHECK(dispatcher.assign(now + 9s).size() == 1);
}

TEST_CASE_FIXTURE(Dealing, "batches are large for a cheap objective, and shrink for a dear one") {
  SUBCASE("cheap") {
    CHECK(round(256, 1e-6) == Sizes{1, 1, 127, 127});
    CHECK(round(256, 1e-6) == Sizes{128, 128});
  }
  SUBCASE("a millisecond") {
    round(2, 1e-3);
    CHECK(round(64, 1e-3) == Sizes{16, 16, 8, 8, 8, 8});
  }
  SUBCASE("dear") { CHECK(round(8, 1) == Sizes(8, 1)); }
}

TEST_CASE_FIXTURE(Dealing, "workers that keep one pace get equal parts, until one does not") {
  for (int rounds = 0; rounds < 10; ++rounds) {
    round(8, 0.1);
  }
  CHECK(round(8, 0.1) == Sizes{4, 4});
  round(8, 0.05);
  CHECK(round(8, 0.05).size() > 2);
}

TEST_CASE_FIXTURE(Dealing, "a straggler's batch is copied, and its late answer changes nothing") {
  round(2, 1e-6);
  dispatcher.begin(8);
  const auto batches = dispatcher.assign(now);
  dispatcher.record(result_of(batches.at(0), 1e-6), now);
  dispatcher.review(now + 1ms);
  CHECK(dispatcher.assign(now).empty());

  dispatcher.review(now += 100ms);
  while (!dispatcher.complete()) {
    const auto copies = dispatcher.assign(now);
    CHECK(copies.at(0).worker == 1);
    dispatcher.record(result_of(copies.at(0), 1e-6), now);
  }
  dispatcher.begin(8);
  CHECK(dispatcher.assign(now).size() == 1);
  CHECK(!dispatcher.record(result_of(batches.at(1), 1e-6), now).rewarded);
  CHECK(dispatcher.assign(now).at(0).worker == 2);
}

TEST_CASE_FIXTURE(
    Dealing, "an evaluation that kills its workers is retried alone, and fails on its third loss") {
  constexpr std::uint32_t killer = 5;
  round(2, 1e-6);
  dispatcher.begin(8);
  std::vector<bool> finals;
  Sizes fatal_batches;
  for (std::uint64_t next_worker = 3; !dispatcher.complete(); now += 100ms) {
    for (const Deal& batch : dispatcher.assign(now)) {
      if (killer < batch.first || killer >= batch.first + batch.count) {
        dispatcher.record(result_of(batch, 1e-6), now);
        continue;
      }
      fatal_batches.push_back(batch.count);
      for (const auto& failed_try : remove(batch.worker, true).failed_tries) {
        finals.push_back(failed_try.final);
      }
      dispatcher.add_worker(next_worker++);
    }
  }
  CHECK(fatal_batches == Sizes{4, 1, 1, 1});
  CHECK(finals == std::vector{false, false, true});
  CHECK(std::isnan(dispatcher.rewards()[killer]));
  CHECK(dispatcher.rewards()[killer + 1] == killer + 1);
}

TEST_CASE_FIXTURE(Dealing, "workers that die together cost an evaluation one loss") {
  dispatcher.add_worker(3);
  dispatcher.begin(1);
  dispatcher.assign(now);
  std::size_t losses = 0;
  for (const std::uint64_t worker : {1, 2, 3}) {
    losses += remove(worker, true).failed_tries.size();
    dispatcher.assign(now += 1ms);
  }
  CHECK(losses == 1);
}

TEST_CASE("every evaluation gets its own reward, whatever is lost, late, repeated or cut short") {
  check_property([] {
    Dealing dealing;
    Dispatcher& dispatcher = dealing.dispatcher;
    std::vector<Deal> sent;
    std::uint64_t next_worker = 3;
    const double cost = *rc::gen::element(1e-6, 1e-3, 1.0);
    for (int round = 0; round < 3; ++round) {
      const auto size = *rc::gen::inRange<std::uint32_t>(1, 60);
      dispatcher.begin(size);
      for (int step = 0; !dispatcher.complete(); ++step) {
        RC_ASSERT(step < 5000);
        std::ranges::copy(dispatcher.review(dealing.now += 200ms), std::back_inserter(sent));
        std::ranges::copy(dispatcher.assign(dealing.now), std::back_inserter(sent));
        if (sent.empty()) {
          continue;
        }
        std::swap(sent[*rc::gen::inRange<std::size_t>(0, sent.size())], sent.back());
        Deal batch = sent.back();
        enum Fate : std::uint8_t { answered, repeated, cut_short, dropped, withdrawn };
        const Fate fate =
            step > 100 ? answered
                       : *rc::gen::element(answered, repeated, cut_short, dropped, withdrawn);
        if (fate != repeated) {
          sent.pop_back();
        }
        batch.count /= fate == cut_short ? 2 : 1;
        if (fate == withdrawn) {
          dealing.remove(batch.worker, false);
          dispatcher.add_worker(next_worker++);
        } else if (fate != dropped) {
          dispatcher.record(result_of(batch, cost), dealing.now);
        }
      }
      for (std::uint32_t i = 0; i < size; ++i) {
        RC_ASSERT(dispatcher.rewards()[i] == i);
      }
    }
  });
}

TEST_CASE("a cause is explained once, and only an unbroken streak is hopeless") {
  const auto failure = [](const std::string& cause) {
    Dispatcher::News news;
    news.failed_tries.push_back({{}, true});
    news.failed_tries[0].failure.set_cause(cause);
    return news;
  };
  FailureLog log(64, false);
  const auto record = [&](const Dispatcher::News& news) {
    log.count(news);
    return log.explain(news);
  };
  CHECK(record(failure("ValueError: 1")).size() == 1);
  CHECK(record(failure("KeyError: 1")).size() == 1);
  for (int count = 2; count < 32; ++count) {
    CHECK(!log.hopeless());
    CHECK(record(failure("ValueError: " + std::to_string(count))).empty());
  }
  CHECK(log.hopeless());
  CHECK(log.verdict() == "every evaluation failed: ValueError: 31");

  record({.rewarded = true, .failed_tries = {}});
  for (int count = 0; count < 3 * 64; ++count) {
    CHECK(!log.hopeless());
    record(failure("KeyError"));
  }
  CHECK(log.hopeless());
}

}  // namespace
}  // namespace troupe::testing
