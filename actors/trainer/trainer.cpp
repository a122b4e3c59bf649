#include "actors/trainer/trainer.hpp"

#include <optional>

#include "actors/base/text.hpp"
#include "actors/pool/dispatcher.hpp"
#include "actors/pool/pool_client.hpp"
#include "actors/runtime/spawner.hpp"
#include "actors/runtime/transfer.hpp"
#include "actors/trainer/failure_log.hpp"
#include "actors/trainer/gradient.hpp"
#include "actors/trainer/learner.hpp"
#include "actors/trainer/publisher.hpp"
#include "troupe/objective.hpp"

namespace troupe {
namespace {

constexpr Duration tick_interval = 100ms;
constexpr Duration checkpoint_interval = 1s;
/// A slow disk gets this many times as long to rest as it took to write.
constexpr int checkpoint_rest_factor = 5;
/// How long a run that is ending waits for its schedule, before it gives up the last checkpoint.
constexpr Duration schedule_grace = 1s;
constexpr Duration snapshot_lifetime = 30s;
constexpr std::size_t max_unsaved_output = std::size_t{4} << 20;
/// An update of up to this many multiplications takes less time than handing it to a thread.
constexpr std::size_t max_inline_work = std::size_t{1} << 20;

using Stepped = Learner::Stepped;

class TrainerActor final : public Actor<Trainer> {
public:
  TrainerActor(caf::actor_config& config, Services& node, pb::OwnerParams params,
               const caf::actor& host)
      : Actor(config, node),
        run_(params.run()),
        work_(std::move(*params.mutable_work())),
        train_(work_.experiment().train()),
        host_(caf::actor_cast<RunHost>(host)),
        totals_(run_.train().totals()),
        fruitful_totals_(totals_),
        failures_(train_.population(), totals_.has_reward()),
        saved_generations_(totals_.generations()) {}

  const char* name() const override { return "trainer"; }

private:
  enum class Phase : std::uint8_t { computing, evaluating, reporting, ending };

  struct Ending {
    pb::Run::Status status;
    std::string error = {};
  };

  /// The serialised model, for workers that have no replica yet.
  struct Snapshot {
    std::uint64_t version;
    std::string bytes;
  };

  Behavior make_behavior() override {
    if (const Result<> begun = begin(); !begun) {
      announce_end({pb::Run::FAILED, begun.error().text()}, pb::Saved());
    }
    tick();
    return {
        [this](const pb::WorkerUp& up, const caf::actor& worker) {
          workers_.emplace(up.worker(), caf::actor_cast<Worker>(worker));
          dispatcher_.add_worker(up.worker());
          send(schedule_pool_, up, worker);
          deal();
        },
        [this](const pb::WorkerDown& down) {
          workers_.erase(down.worker());
          send(schedule_pool_, down);
          publisher_.forget_replica(down.worker());
          take(dispatcher_.remove_worker(down, now()));
        },
        [this](pb::BatchResult& result) { take_result(result); },
        [this](const pb::Fetch& request) -> Later<pb::Chunk> {
          serve_snapshot(request.offset(), answer_later<pb::Chunk>());
          return {};
        },
        [this](const pb::PoolFailed& failed) { end({pb::Run::FAILED, failed.reason()}); },
        [this](const pb::StopRun& stop) { end({stop.status()}); },
    };
  }

  void release() override {
    services().shared_parameters.withdraw(work_.training());
    cancel_schedule();
    if (thread_) {
      // Ending a schedule may wait for its process.
      thread_->post([last_use = std::move(learner_)] {});
    }
    thread_.reset();
    learner_.reset();
    workers_.clear();
    snapshot_.reset();
    publisher_ = {};
    host_ = nullptr;
  }

  void cancel_schedule() {
    send_exit(std::exchange(schedule_pool_, nullptr), caf::exit_reason::user_shutdown);
    if (learner_) {
      learner_->cancel();
    }
  }

  /// Runs `work` on the learner, then `then` with its Result. Such work happens strictly in order.
  template <class Work, class Then>
  void with_learner(Work work, Then then) {
    auto job = [learner = learner_, work = std::move(work)]() mutable { return work(*learner); };
    if (thread_) {
      offload(*thread_, std::move(job), std::move(then));
    } else {
      then(without_throwing(job));
    }
  }

  // ---- Generations

  Result<> begin() {
    const Registry& registry = services().registry;
    has_report_ = TRY(registry.make<Objective>(train_.objective()))->has_report();
    auto schedule = TRY(make_schedule(registry, train_));
    PoolAccess access;
    if (schedule && schedule->blocks()) {
      access = open_pool(services(),
                         []() -> Result<> { return fail("only a driver takes checkpoints"); });
      schedule_pool_ = access.user;
    }
    // Nothing is known about how long a plugin's code takes.
    const std::size_t dimension = run_.spec().dimension();
    if (schedule_pool_ || !run_.spec().plugins().empty() || dimension > Publisher::max_sent_whole ||
        dimension * train_.population() / 2 > max_inline_work) {
      thread_ = make_executor("update");
    }
    learner_ = std::make_shared<Learner>(registry, work_, std::move(schedule), access.pool);
    ask<pb::Checkpoint>(
        host_, store_patience,
        [this](Result<pb::Checkpoint> checkpoint) {
          with_learner(
              [saved = std::move(checkpoint)](Learner& learner) mutable -> Result<Stepped> {
                return learner.load(TRY(std::move(saved)));
              },
              [this](Result<Stepped> loaded) {
                if (adopt(std::move(loaded))) {
                  begin_round();
                }
              });
        },
        pb::TakeCheckpoint());
    return {};
  }

  /// Publishes the model's new parameters, or ends the run if there are none.
  bool adopt(Result<Stepped> stepped) {
    model_is_sound_ = stepped.has_value();
    if (!stepped) {
      phase_ = Phase::evaluating;
      end({pb::Run::FAILED, stepped.error().text()});
      return false;
    }
    keep_output(stepped->output);
    services().shared_parameters.publish(work_.training(), stepped->parameters);
    publisher_.publish(std::move(stepped->parameters), stepped->fingerprint,
                       std::move(stepped->update));
    return true;
  }

  void begin_round() {
    phase_ = Phase::evaluating;
    if (ending_) {
      end(*ending_);
    } else if (totals_.generations() < train_.generations()) {
      dispatcher_.begin(train_.population());
    } else if (!totals_.has_reward()) {
      end({pb::Run::FAILED, failures_.verdict()});
    } else if (has_report_) {
      phase_ = Phase::reporting;
      dispatcher_.forget_cost();
      dispatcher_.begin(1);
    } else {
      end({pb::Run::SUCCEEDED});
    }
    deal();
  }

  bool dealing() const { return phase_ == Phase::evaluating || phase_ == Phase::reporting; }

  void deal() {
    if (dealing()) {
      send_batches(dispatcher_.assign(now()));
    }
  }

  void send_batches(const std::vector<Dispatcher::Assignment>& assignments) {
    for (const auto& [id, worker, first, count] : assignments) {
      pb::Batch batch;
      batch.set_id(id);
      batch.set_worker(worker);
      batch.set_generation(totals_.generations());
      batch.set_first(first);
      batch.set_count(count);
      batch.set_report(phase_ == Phase::reporting && count > 0);
      publisher_.describe(batch);
      send(workers_.at(worker), std::move(batch), BatchOwner(handle()));
      first_dealt_ = first_dealt_ ? first_dealt_ : now();
    }
  }

  void take_result(pb::BatchResult& result) {
    publisher_.note_replica(result);
    keep_output(result.output());
    if (!result.report().empty()) {
      *run_.mutable_train()->mutable_report() = std::move(*result.mutable_report());
    }
    take(dispatcher_.record(result, now()));
  }

  void take(const Dispatcher::News& news) {
    if (phase_ == Phase::reporting && dispatcher_.complete()) {
      for (const auto& [mishap, final, evaluation] : news.setbacks) {
        notify("the objective's report failed: " +
               Error{Fault::failed, mishap.cause(), mishap.detail()}.text());
      }
      end({pb::Run::SUCCEEDED});
    } else if (phase_ == Phase::evaluating) {
      for (const std::string& explanation : failures_.record(news)) {
        notify(explanation);
      }
      if (failures_.hopeless()) {
        count_abandoned_evaluations();
        end({pb::Run::FAILED, failures_.verdict()});
      } else if (dispatcher_.complete()) {
        finish_generation();
        return;
      }
    }
    deal();
  }

  void finish_generation() {
    const pb::GenerationMetrics metrics = summarize(totals_.generations(), dispatcher_.rewards());
    const auto weights = pair_weights(dispatcher_.rewards(), train_.shaping(), train_.sigma());
    if (!weights) {
      if (metrics.has_reward_mean() && !std::exchange(told_of_skipping_, true)) {
        notify(fmt::format(
            "generation {} leaves the parameters as they are, as will any other in which "
            "fewer than 40% of the pairs succeed",
            totals_.generations() + 1));
      }
      totals_.set_skipped_generations(totals_.skipped_generations() + 1);
      count_generation(metrics);
      return;
    }
    phase_ = Phase::computing;
    pb::Update update;

    update.set_generation(totals_.generations());
    update.mutable_weights()->Assign(weights->begin(), weights->end());
    with_learner([update = std::move(update), mean = metrics.reward_mean()](
                     Learner& learner) mutable { return learner.step(std::move(update), mean); },
                 [this, metrics](Result<Stepped> stepped) {
                   if (adopt(std::move(stepped))) {
                     count_generation(metrics);
                   }
                 });
  }

  void count_generation(const pb::GenerationMetrics& metrics) {
    totals_.set_generations(totals_.generations() + 1);
    totals_.set_evaluations(totals_.evaluations() + train_.population());
    totals_.set_failed_evaluations(totals_.failed_evaluations() + metrics.failed());
    if (metrics.has_reward_mean()) {
      totals_.set_reward(metrics.reward_mean());
      fruitful_totals_ = totals_;
    }
    *unsaved_.add_metrics() = metrics;
    run_.mutable_train()->set_seconds(to_seconds(now() - first_dealt_.value_or(now())));
    begin_round();
  }

  /// The failures that end a run show in its result, though their generation will be repeated.
  void count_abandoned_evaluations() {
    abandoned_failures_ = summarize(0, dispatcher_.rewards()).failed();
  }

  void tick() {
    if (phase_ == Phase::ending) {
      return;
    }
    if (dealing()) {
      send_batches(dispatcher_.review(now()));
      deal();
      save_if_due();
      warn_of_hanging();
    }
    if (snapshot_ && now() - snapshot_used_ > snapshot_lifetime) {
      snapshot_.reset();
    }
    pb::Progress progress;
    progress.set_run(run_.id());
    *progress.mutable_totals() = totals_;
    progress.set_workers(static_cast<std::uint32_t>(workers_.size()));
    send(host_, std::move(progress));
    after(tick_interval, [this] { tick(); });
  }

  void warn_of_hanging() {
    if (const auto waited = dispatcher_.suspiciously_long_wait(now());
        waited && !train_.has_timeout() && !std::exchange(told_of_hanging_, true)) {
      notify(fmt::format("an evaluation has been running for {}; if it can hang, set train.timeout",
                         format_seconds(to_seconds(*waited))));
    }
  }

  // ---- Snapshots for workers

  void serve_snapshot(std::uint64_t offset, Answer<pb::Chunk> answer) {
    snapshot_used_ = now();
    if (snapshot_ && publisher_.can_update_from(snapshot_->version)) {
      answer(cut_chunk(snapshot_->bytes, offset, snapshot_->version));
      return;
    }
    snapshot_askers_.emplace_back(offset, std::move(answer));
    if (snapshot_askers_.size() > 1) {
      return;
    }
    with_learner(
        [](const Learner& learner) -> Result<Snapshot> {
          const pb::ModelState state = learner.snapshot();
          return Snapshot{state.version(), state.SerializeAsString()};
        },
        [this](Result<Snapshot> made) {
          for (const auto& [from, tell] : std::exchange(snapshot_askers_, {})) {
            tell(made.map([&, start = from](const Snapshot& snapshot) {
              return cut_chunk(snapshot.bytes, start, snapshot.version);
            }));
          }
          if (made) {
            snapshot_ = std::move(*made);
          }
        });
  }

  // ---- Saving and ending

  void save_if_due() {
    if (saving_ || now() < next_save_ ||
        (fruitful_totals_.generations() == saved_generations_ && unsaved_.output().empty())) {
      return;
    }
    saving_ = true;
    save(false, [this, start = now()](const Result<pb::Saved>& saved) {
      saving_ = false;
      next_save_ = start + std::max(checkpoint_interval, checkpoint_rest_factor * (now() - start));
      if (!saved) {
        model_is_sound_ = false;
        end({pb::Run::FAILED, saved.error().message});
      }
    });
  }

  /// Only between updates, when the totals and the model agree.
  void save(bool export_parameters, Answer<pb::Saved> then) {
    pb::SaveProgress request = std::exchange(unsaved_, {});
    request.set_run(run_.id());
    request.set_export_parameters(export_parameters);
    if (model_is_sound_ &&
        (export_parameters || fruitful_totals_.generations() != saved_generations_)) {
      *request.mutable_checkpoint()->mutable_totals() = fruitful_totals_;
      saved_generations_ = fruitful_totals_.generations();
    }
    with_learner(
        [request = std::move(request)](Learner& learner) mutable -> Result<pb::SaveProgress> {
          if (request.has_checkpoint()) {
            TRY(learner.save(*request.mutable_checkpoint()));
          }
          return std::move(request);
        },
        [this, then = std::move(then)](Result<pb::SaveProgress> filled) {
          if (filled) {
            ask<pb::Saved>(host_, store_patience, then, std::move(*filled));
          } else {
            then(Failure(filled.error()));
          }
        });
  }

  /// The first reason to end stands. During an update, acting on it waits for the next round.
  void end(Ending ending) {
    if (ending.status != pb::Run::SUCCEEDED) {
      after(schedule_grace, [this] { cancel_schedule(); });
    }
    if (!ending_) {
      ending_ = std::move(ending);
    }
    if (!dealing()) {
      return;
    }
    phase_ = Phase::ending;
    save(
        model_is_sound_ && totals_.has_reward(),
        [this, reason = *ending_](const Result<pb::Saved>& saved) { announce_end(reason, saved); });
  }

  void announce_end(const Ending& ending, const Result<pb::Saved>& saved) {
    pb::RunEnded ended;
    pb::Run& run = *ended.mutable_run() = run_;
    run.set_status(ending.status);
    run.set_error(ending.error);
    if (saved) {
      run.mutable_train()->set_parameters_file(saved->parameters_file());
      run.mutable_train()->set_parameters_sha256(saved->parameters_sha256());
    } else if (run.status() != pb::Run::FAILED) {
      run.set_status(pb::Run::FAILED);
      run.set_error(saved.error().message);
    }
    pb::TrainTotals& totals = *run.mutable_train()->mutable_totals() = totals_;
    totals.set_evaluations(totals.evaluations() + abandoned_failures_);
    totals.set_failed_evaluations(totals.failed_evaluations() + abandoned_failures_);
    send(host_, std::move(ended));
    quit();
  }

  void keep_output(const std::string& text) {
    if (text.empty() || unsaved_.output().size() >= max_unsaved_output) {
      return;
    }
    *unsaved_.mutable_output() += text;
    if (!std::exchange(told_of_output_, true)) {
      notify("what your code prints goes to output.log in the run's folder");
    }
  }

  void notify(const std::string& text) {
    pb::Notice notice;
    notice.set_run(run_.id());
    notice.set_text(text);
    send(host_, std::move(notice));
  }

  pb::Run run_;
  pb::WorkerParams work_;
  const pb::Train& train_;
  RunHost host_;
  bool has_report_ = false;

  Phase phase_ = Phase::computing;
  std::optional<Ending> ending_;
  pb::TrainTotals totals_;
  /// As of the last generation with any reward. Checkpoints leave out the barren ones since, so
  /// that a run that is resumed after an outage repeats them.
  pb::TrainTotals fruitful_totals_;
  std::uint64_t abandoned_failures_ = 0;
  std::optional<Instant> first_dealt_;

  /// Touched only through `with_learner`, on `thread_` unless updates are tiny.
  std::shared_ptr<Learner> learner_;
  /// Hears of the workers, for a schedule that runs on one.
  PoolUser schedule_pool_;
  std::unique_ptr<Executor> thread_;
  bool model_is_sound_ = false;

  std::map<std::uint64_t, Worker> workers_;
  Dispatcher dispatcher_;
  Publisher publisher_;
  FailureLog failures_;
  bool told_of_skipping_ = false;
  bool told_of_output_ = false;
  bool told_of_hanging_ = false;

  std::optional<Snapshot> snapshot_;
  Instant snapshot_used_;
  std::vector<std::pair<std::uint64_t, Answer<pb::Chunk>>> snapshot_askers_;

  pb::SaveProgress unsaved_;
  std::uint64_t saved_generations_;
  bool saving_ = false;
  Instant next_save_;
};

}  // namespace

void register_trainer(Registry& registry) {
  add_actor_type<TrainerActor, pb::OwnerParams>(registry, trainer_type);
}

}  // namespace troupe
