#include "actors/trainer/trainer.hpp"

#include <optional>

#include "actors/base/floats.hpp"
#include "actors/base/objective.hpp"
#include "actors/base/text.hpp"
#include "actors/runtime/transfer.hpp"
#include "actors/trainer/dispatcher.hpp"
#include "actors/trainer/failure_log.hpp"
#include "actors/trainer/gradient.hpp"
#include "actors/trainer/publisher.hpp"
#include "actors/worker/kernels/model.hpp"

namespace troupe {
namespace {

constexpr Duration tick_interval = 100ms;
constexpr Duration checkpoint_interval = 1s;
/// A slow disk gets this many times as long to rest as it took to write.
constexpr int checkpoint_rest_factor = 5;
constexpr Patience store_patience{.deadline = 30min, .tries = 1};
constexpr Duration snapshot_lifetime = 30s;
constexpr std::size_t max_unsaved_output = std::size_t{4} << 20;
/// An update of up to this many multiplications takes less time than handing it to a thread.
constexpr std::size_t max_inline_work = std::size_t{1} << 20;

/// The model as a step of training leaves it.
struct Stepped {
  Parameters parameters;
  std::uint64_t fingerprint;
};

Stepped describe(const Model& model) {
  const bool replicated = model.parameters().values->size() > Publisher::max_sent_whole;
  return {model.parameters(), replicated ? model.fingerprint() : 0};
}

class TrainerActor final : public Actor<Trainer> {
public:
  TrainerActor(caf::actor_config& config, Services& node, TrainerSetup setup)
      : Actor(config, node),
        setup_(std::move(setup)),
        train_(setup_.run.spec().experiment().train()),
        id_(training_id(setup_.run)),
        totals_(setup_.checkpoint.totals()),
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
    const std::size_t dimension = setup_.run.spec().dimension();
    if (dimension > Publisher::max_sent_whole ||
        dimension * train_.population() / 2 > max_inline_work) {
      thread_ = make_executor("update");
    }
    load_model();
    tick();
    return {
        [this](const pb::WorkerUp& up, const caf::actor& worker) {
          workers_.emplace(up.worker(), caf::actor_cast<Worker>(worker));
          dispatcher_.add_worker(up.worker());
          deal();
        },
        [this](const pb::WorkerDown& down) {
          workers_.erase(down.worker());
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
    services().shared_parameters.withdraw(id_);
    thread_.reset();
    workers_.clear();
    model_.reset();
    snapshot_.reset();
    publisher_ = {};
    setup_.store = nullptr;
    setup_.watcher = nullptr;
  }

  /// Runs `work` on the model, then `then` with its Result. Such work happens strictly in order.
  template <class Work, class Then>
  void with_model(Work work, Then then) {
    auto job = [model = model_, work = std::move(work)]() mutable { return work(*model); };
    if (thread_) {
      offload(*thread_, std::move(job), std::move(then));
    } else {
      then(without_throwing(job));
    }
  }

  // ---- Generations

  void load_model() {
    const auto objective = services().registry.make<Objective>(train_.objective());
    has_report_ = objective && (*objective)->has_report();
    with_model(
        [&registry = services().registry, experiment = setup_.run.spec().experiment(),
         state = std::move(*setup_.checkpoint.mutable_model())](
            std::optional<Model>& model) mutable -> Result<Stepped> {
          if (state.parameters().empty()) {
            const auto chooser = TRY(registry.make<Objective>(experiment.train().objective()));
            std::vector<float> initial(chooser->dimension());
            chooser->initialize(experiment.seed(), initial);
            state.set_parameters(std::string(bytes_of(initial)));
          }
          return describe(model.emplace(TRY(Model::restore(registry, experiment, state))));
        },
        [this](Result<Stepped> loaded) {
          if (adopt(std::move(loaded), std::nullopt)) {
            begin_round();
          }
        });
  }

  /// Publishes the model's new parameters, or ends the run if there are none.
  bool adopt(Result<Stepped> stepped, std::optional<pb::Update> update) {
    model_is_sound_ = stepped.has_value();
    if (!stepped) {
      phase_ = Phase::evaluating;
      end({pb::Run::FAILED, stepped.error().message});
      return false;
    }
    services().shared_parameters.publish(id_, stepped->parameters);
    publisher_.publish(std::move(stepped->parameters), stepped->fingerprint, std::move(update));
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
      *setup_.run.mutable_train()->mutable_report() = std::move(*result.mutable_report());
    }
    take(dispatcher_.record(result, now()));
  }

  void take(const Dispatcher::News& news) {
    if (phase_ == Phase::reporting && dispatcher_.complete()) {
      for (const auto& [mishap, final] : news.setbacks) {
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
    update.set_from_version(publisher_.version());
    update.set_generation(totals_.generations());
    update.mutable_weights()->Assign(weights->begin(), weights->end());
    with_model(
        [update](std::optional<Model>& model) -> Result<Stepped> {
          TRY(model->apply(update));
          return describe(*model);
        },
        [this, update, metrics](Result<Stepped> stepped) mutable {
          if (adopt(std::move(stepped), std::move(update))) {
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
    setup_.run.mutable_train()->set_seconds(to_seconds(now() - first_dealt_.value_or(now())));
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
    progress.set_run(setup_.run.id());
    *progress.mutable_totals() = totals_;
    progress.set_workers(static_cast<std::uint32_t>(workers_.size()));
    send(setup_.watcher, std::move(progress));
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
    with_model(
        [](const std::optional<Model>& model) -> Result<Snapshot> {
          pb::ModelState state;
          model.value().save(state);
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
    request.set_run(setup_.run.id());
    request.set_export_parameters(export_parameters);
    if (model_is_sound_ &&
        (export_parameters || fruitful_totals_.generations() != saved_generations_)) {
      *request.mutable_checkpoint()->mutable_totals() = fruitful_totals_;
      saved_generations_ = fruitful_totals_.generations();
    }
    with_model(
        [request = std::move(request)](
            const std::optional<Model>& model) mutable -> Result<pb::SaveProgress> {
          if (request.has_checkpoint()) {
            model.value().save(*request.mutable_checkpoint()->mutable_model());
          }
          return std::move(request);
        },
        [this, then = std::move(then)](Result<pb::SaveProgress> filled) {
          if (filled) {
            ask<pb::Saved>(setup_.store, store_patience, then, std::move(*filled));
          } else {
            then(Failure(filled.error()));
          }
        });
  }

  /// The first reason to end stands. During an update, acting on it waits for the next round.
  void end(Ending ending) {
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
    pb::Run& run = *ended.mutable_run() = setup_.run;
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
    send(setup_.watcher, std::move(ended));
    quit();
  }

  void keep_output(const std::string& text) {
    if (text.empty() || unsaved_.output().size() >= max_unsaved_output) {
      return;
    }
    *unsaved_.mutable_output() += text;
    if (!std::exchange(told_of_output_, true)) {
      notify("what the objective prints goes to output.log in the run's folder");
    }
  }

  void notify(const std::string& text) {
    pb::Notice notice;
    notice.set_run(setup_.run.id());
    notice.set_text(text);
    send(setup_.watcher, std::move(notice));
  }

  TrainerSetup setup_;
  const pb::Train& train_;
  std::string id_;
  bool has_report_ = false;

  Phase phase_ = Phase::computing;
  std::optional<Ending> ending_;
  pb::TrainTotals totals_;
  /// As of the last generation with any reward. Checkpoints leave out the barren ones since, so
  /// that a run that is resumed after an outage repeats them.
  pb::TrainTotals fruitful_totals_;
  std::uint64_t abandoned_failures_ = 0;
  std::optional<Instant> first_dealt_;

  /// Touched only through `with_model`, on `thread_` unless updates are tiny.
  std::shared_ptr<std::optional<Model>> model_ = std::make_shared<std::optional<Model>>();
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

std::string training_id(const pb::Run& run) {
  return fmt::format("{}#{}", run.id(), run.attempt());
}

Trainer spawn_trainer(Services& services, TrainerSetup setup) {
  return services.system.spawn<TrainerActor>(services, std::move(setup));
}

}  // namespace troupe
