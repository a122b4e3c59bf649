#include "actors/worker/evaluator.hpp"

#include "actors/trainer/publisher.hpp"
#include "tests/support/plain_training.hpp"

namespace troupe::testing {
namespace {

constexpr std::size_t large_dimension = 50'000;

/// A trainer's model and publisher, and one worker in another process.
struct Replication {
  Replication() {
    must(worker.prepare());
    publisher.publish(model.parameters(), model.fingerprint(), std::nullopt);
  }

  static pb::WorkerParams params() {
    pb::WorkerParams params;
    *params.mutable_experiment() = experiment_from(fmt::format(
        "train: {{objective: {{type: sphere, params: {{dimension: {}}}}}}}", large_dimension));
    return params;
  }

  void update() {
    pb::Update update = update_for(model, std::vector<double>{1, 0});
    update.set_from_version(model.parameters().version);
    must(model.apply(update));
    publisher.publish(model.parameters(), model.fingerprint(), update);
  }

  void send_model_copy() {
    pb::ModelState state;
    model.save(state);
    must(worker.load_model_copy(state));
    publisher.note_replica(worker.decline({}));
  }

  [[nodiscard]] pb::Batch batch() const {
    pb::Batch batch;
    batch.set_count(2);
    publisher.describe(batch);
    return batch;
  }

  /// -1 if the worker asks for a copy of the model.
  int rewards_for(const pb::Batch& sent) {
    const auto result = worker.evaluate(sent);
    return result ? result->rewards_size() : -1;
  }

  Model model = model_at(params().experiment(), std::vector<float>(large_dimension));
  Publisher publisher;
  SharedParameters shared;
  Evaluator worker{parts(), shared, Clock::now, params()};
};

TEST_CASE_FIXTURE(Replication, "large parameters travel once, and then only as rewards") {
  update();
  CHECK(rewards_for(batch()) == -1);
  send_model_copy();
  const pb::Batch old = batch();
  update();
  update();
  CHECK(batch().ByteSizeLong() < 100);
  CHECK(rewards_for(batch()) == 2);
  CHECK(rewards_for(old) == 0);
}

TEST_CASE_FIXTURE(Replication, "a replica that has drifted is dropped, not used") {
  send_model_copy();
  update();
  pb::Batch wrong = batch();
  wrong.mutable_updates(0)->set_rewards(0, -1);
  CHECK(rewards_for(wrong) == -1);
  CHECK(rewards_for(batch()) == -1);
}

TEST_CASE_FIXTURE(Replication, "a replica is kept when the trainer took no fingerprint") {
  send_model_copy();
  update();
  pb::Batch unchecked = batch();
  unchecked.set_fingerprint(0);
  CHECK(rewards_for(unchecked) == 2);
}

TEST_CASE_FIXTURE(Replication, "a worker beside its trainer needs no replica") {
  update();
  shared.publish("", model.parameters());
  CHECK(rewards_for(batch()) == 2);
}

}  // namespace
}  // namespace troupe::testing
