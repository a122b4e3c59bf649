#include <SQLiteCpp/Database.h>

#include "actors/base/hash.hpp"
#include "actors/store/checkpoints.hpp"
#include "actors/store/run_store.hpp"
#include "tests/support/support.hpp"

namespace troupe::testing {
namespace {

struct Stored {
  Result<pb::OpenedRun> open(std::vector<std::string> overrides = {},
                             pb::Submit::OnChange on_change = pb::Submit::REFUSE) {
    pb::OpenRun request;
    *request.mutable_submit() =
        must(folder.submission("train: {objective: {type: sphere, params: {dimension: 1}}}",
                               std::move(overrides)))
            .request;
    request.mutable_submit()->set_on_change(on_change);
    auto opened = store->open(request);
    run = opened ? opened->admission().run() : run;
    return opened;
  }

  pb::Admission::Kind kind(std::vector<std::string> overrides = {},
                           pb::Submit::OnChange on_change = pb::Submit::REFUSE) {
    return must(open(std::move(overrides), on_change)).admission().kind();
  }

  void save(std::uint64_t generations) const {
    pb::SaveProgress progress;
    progress.mutable_main()->set_run(run.id());
    progress.add_metrics()->set_generation(generations - 1);
    progress.mutable_checkpoint()->mutable_totals()->set_generations(generations);
    progress.mutable_checkpoint()->mutable_totals()->set_reward(1);
    must(store->stage(progress));
    must(store->save(progress));
  }

  void succeed() {
    run.set_status(pb::Run::SUCCEEDED);
    must(store->close(run));
  }

  void damage(const char* name) const {
    const Path file = folder.path() / run.id() / name;
    std::string content = must(read_file(file, 1000));
    content.back() ^= 1;
    must(write_file(file, {content}));
  }

  TemporaryFolder folder;
  std::unique_ptr<RunStore> store = must(open_disk_store(folder.path(), parts()));
  pb::Run run;
};

TEST_CASE_FIXTURE(Stored, "the same submission resumes, extends, or starts the next version") {
  CHECK(kind() == pb::Admission::STARTED);
  // Without progress there is nothing to protect.
  CHECK(kind({"seed=5"}) == pb::Admission::STARTED);
  CHECK(kind() == pb::Admission::STARTED);
  save(10);
  CHECK(kind({"pool.type=threads", "pool.workers=9"}) == pb::Admission::RESUMED);
  CHECK(run.id() == "test@1");
  CHECK(run.train().totals().generations() == 10);

  succeed();
  CHECK(kind({"train.generations=200"}) == pb::Admission::EXTENDED);
  succeed();
  CHECK(kind({"train.generations=200"}) == pb::Admission::STARTED);
  CHECK(run.id() == "test@2");
  save(1);
  succeed();
  CHECK(kind({"train.generations=300", "seed=1"}) == pb::Admission::STARTED);
  CHECK(run.id() == "test@3");
}

TEST_CASE_FIXTURE(Stored, "changes to a run with progress need a decision") {
  must(open());
  save(10);
  const std::string refusal =
      error_of(open({"train.sigma=0.2", "train.optimizer.params.lr=0.5", "env.TOKEN=secret"}));
  CHECK_MENTIONS(refusal, "train.sigma was 0.1 and is now 0.2");
  CHECK_MENTIONS(refusal, "train.optimizer.params.lr was 0.01 and is now 0.5");
  CHECK_MENTIONS(refusal, "env.TOKEN changed\n");
  CHECK_MENTIONS(error_of(open({"train.objective.params.dimension=2"}, pb::Submit::ACCEPT)),
                 "number of parameters was 1 and is now 2");

  CHECK(kind({"train.sigma=0.2"}, pb::Submit::ACCEPT) == pb::Admission::RESUMED);
  CHECK(kind({"train.sigma=0.2"}) == pb::Admission::RESUMED);
  CHECK(kind({}, pb::Submit::FRESH) == pb::Admission::STARTED);
  CHECK(path_exists(folder.path() / "test@1/checkpoint"));
}

TEST_CASE("a checkpoint of many blocks is its signature, its digest and its message") {
  const TemporaryFolder folder;
  pb::Checkpoint checkpoint;
  checkpoint.mutable_model()->set_parameters(std::string(1'000'003, 'p'));
  checkpoint.mutable_model()->set_optimizer_state(std::string(700'001, 'o'));
  must(stage_checkpoint(folder.path(), checkpoint));
  must(commit_checkpoint(folder.path()));
  const std::string body = checkpoint.SerializeAsString();
  const bool same = must(read_file(folder.path() / "checkpoint", 2'000'000)) ==
                    "troupe checkpoint 1\n" + sha256({body}) + body;
  CHECK(same);
}

TEST_CASE_FIXTURE(Stored,
                  "a damaged checkpoint falls back to the previous, and trims the metrics") {
  must(open());
  save(10);
  save(20);
  damage("checkpoint");
  const pb::OpenedRun opened = must(open());
  CHECK(opened.admission().run().train().totals().generations() == 10);
  CHECK_MENTIONS(opened.admission().warnings(0), "checkpoint is damaged");

  SUBCASE("and the good one is still the fallback") {
    save(15);
    damage("checkpoint");
    must(open());
    CHECK(must(store->take_checkpoint(run.id())).totals().generations() == 10);
  }
  SUBCASE("unless that is damaged too") {
    damage("checkpoint.previous");
    CHECK_MENTIONS(error_of(open()), "start over with --fresh");
  }
  store.reset();
  SQLite::Database state(folder.path() / "state.db", SQLite::OPEN_READWRITE);
  CHECK(state.execAndGet("SELECT max(generation) FROM metrics").getInt() == 9);
}

TEST_CASE_FIXTURE(Stored, "rows of a run that has been removed do not hold up those of others") {
  must(open());
  succeed();
  const std::string removed = run.id();
  must(store->remove(removed));
  must(open());
  REQUIRE(run.id() != removed);
  pb::SaveTrials changes;
  for (const std::string& id : {removed, run.id()}) {
    (*changes.mutable_runs())[id].add_records()->set_index(3);
  }
  must(store->save_trials(changes));
  pb::ListTrials request;
  request.set_run(run.id());
  CHECK(must(store->list_trials(request)).records_size() == 1);
}

TEST_CASE_FIXTURE(Stored, "a folder that is in use, or from a later release, is refused") {
  CHECK_MENTIONS(error_of(open_disk_store(folder.path(), parts())), "is in use by process");
  store.reset();
  SQLite::Database(folder.path() / "state.db", SQLite::OPEN_READWRITE)
      .exec("PRAGMA user_version = 99");
  CHECK_MENTIONS(error_of(open_disk_store(folder.path(), parts())), "has format 99");
}

}  // namespace
}  // namespace troupe::testing
