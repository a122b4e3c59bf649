#include "actors/trainer/trainer.hpp"
#include "actors/experiment/run_record.hpp"

#include <optional>

#include "actors/base/text.hpp"
#include "actors/client/dispatcher.hpp"
#include "actors/host/user_pool.hpp"
#include "actors/runtime/actor.hpp"
#include "actors/runtime/spawner.hpp"
#include "actors/trainer/learner.hpp"
#include "actors/trainer/model_copies.hpp"
#include "actors/trainer/publisher.hpp"
#include "actors/trainer/training_loop.hpp"
#include "actors/trainer/worker_shares.hpp"
#include "troupe/objective.hpp"

namespace troupe {
namespace {

constexpr Duration tick_interval = 100ms;
constexpr Duration checkpoint_interval = 1s;
/// A slow disk gets this many times as long to rest as it took to write.
constexpr int checkpoint_rest_factor = 5;
/// How long a run that is ending waits for its schedule, before it gives up the last checkpoint.
constexpr Duration schedule_grace = 1s;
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
        host_(caf::actor_cast<RunHost>(host)) {}

  const char* name() const override { return "trainer"; }

private:
  enum class Phase : std::uint8_t { computing, evaluating, ending };

  struct Ending {
    pb::Run::Status status;
    std::string error = {};
  };

  Behavior make_behavior() override {
    if (const Result<> begun = begin(); !begun) {
      announce_end({pb::Run::FAILED, begun.error().text()}, pb::Saved());
    } else {
      tick();
    }
    return {
        [this](const pb::WorkerUp& up, const caf::actor& worker) {
          workers_.emplace(up.worker(), caf::actor_cast<Worker>(worker));
          if (worker.node() == node()) {
            publisher_.add_neighbour(up.worker());
          }
          dispatcher_.add_worker(up.worker());
          shares_.add_worker(up);

          deal();
        },
        [this](const pb::WorkerDown& down) {
          workers_.erase(down.worker());

          publisher_.forget(down.worker());
          take(dispatcher_.remove_worker(down, now()));
        },
        [this](const pb::BatchResult& result) { take_result(result); },
        [this](const pb::Fetch& request) -> Later<pb::ModelState> {
          serve_model_copy(request.worker(), answer_later<pb::ModelState>());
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
    model_copies_ = {};
    loop_.reset();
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

  // ---- Rounds

  Result<> begin() {
    const Registry& registry = services().registry;
    const auto objective = TRY(registry.make<Objective>(train_.objective()));
    const TrainingLoop::Subject subject{objective->has_report(), objective->observation_size(),
                                        objective->layout()};
    loop_ = std::make_unique<TrainingLoop>(run_, subject);
    traits_ = TRY(registry.make<Strategy>(train_.strategy()))->traits();
    auto schedule = TRY(make_schedule(registry, train_));
    std::shared_ptr<UserPool> pool;
    const bool blocks = schedule && schedule->blocks();
    if (const std::shared_ptr<HostAccess> actors = services().host.lock(); actors && blocks) {
      pool = std::make_shared<UserPool>(actors);
      schedule_pool_ = actors->handle();
    }
    // Nothing is known about how long a plugin's code takes.
    const std::size_t dimension = run_.spec().dimension();
    if (!traits_.light || blocks || !run_.spec().plugins().empty() ||
        dimension > Publisher::max_sent_whole ||
        dimension * train_.population() / 2 > max_inline_work) {
      thread_ = make_executor("update");
    }
    learner_ = std::make_shared<Learner>(registry, work_, std::move(schedule), pool,
                                         services().host.lock());
    ask<pb::Checkpoint>(
        host_, until_answered,
        [this, subject](Result<pb::Checkpoint> checkpoint) {
          if (checkpoint) {
            // The run's record is behind if an earlier trainer has died since the run was opened.
            *run_.mutable_train()->mutable_totals() = checkpoint->totals();
            loop_ = std::make_unique<TrainingLoop>(run_, subject);
            loop_->restore(*checkpoint);
          }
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
    if (const auto& update = stepped->update; update && traits_.uses_optimizer) {
      loop_->note_rate(update->lr());
    }
    services().shared_parameters.publish(work_.training(), stepped->parameters);
    publisher_.publish(std::move(stepped->parameters), stepped->fingerprint,
                       std::move(stepped->update));
    return true;
  }

  void begin_round() {
    phase_ = Phase::evaluating;
    run_.mutable_train()->set_seconds(to_seconds(now() - first_dealt_.value_or(now())));
    const auto round = loop_->next_round(publisher_.parameters(), run_.train().seconds());
    if (ending_) {
      end(*ending_);
    } else if (!round) {
      end({pb::Run::FAILED, round.error().text()});
    } else if (*round == nullptr) {
      end({pb::Run::SUCCEEDED});
    } else {
      if ((*round)->purpose == Round::Purpose::report) {
        dispatcher_.forget_cost();
      }
      dispatcher_.begin((*round)->size, (*round)->weights);
      take({});
    }
  }

  bool dealing() const { return phase_ == Phase::evaluating; }

  void deal() {
    if (dealing()) {
      send_batches(dispatcher_.assign(now()));
    }
  }

  void send_batches(const std::vector<Dispatcher::Deal>& deals) {
    for (const auto& [id, worker, first, count] : deals) {
      pb::Batch batch;
      batch.set_id(id);
      batch.set_worker(worker);
      batch.set_first(first);
      batch.set_count(count);
      loop_->describe(batch);
      publisher_.describe(batch);
      send(workers_.at(worker), std::move(batch), BatchOwner(handle()));
      first_dealt_ = first_dealt_ ? first_dealt_ : now();
    }
  }

  void take_result(const pb::BatchResult& result) {
    publisher_.note_replica(result);
    keep_output(result.output());
    Dispatcher::News news = dispatcher_.record(result, now());
    if (news.first && dealing()) {
      loop_->note_result(result, *news.first);
      shares_.count(result);
    }
    take(std::move(news));
  }

  void take(Dispatcher::News news) {
    if (!dealing()) {
      return;
    }
    const Result<> promising = loop_->note_news(std::move(news));
    pass_on_notices();
    if (!promising) {
      end({pb::Run::FAILED, promising.error().text()});
    } else if (dispatcher_.complete()) {
      finish_round();
    } else {
      deal();
    }
  }

  void finish_round() {
    auto update = loop_->conclude(dispatcher_.rewards());
    pass_on_notices();
    if (!update) {
      end({pb::Run::FAILED, update.error().text()});
    } else if (std::optional<pb::Update>& lesson = *update) {
      phase_ = Phase::computing;
      withdraw_parameters();
      const bool only_neighbours = !workers_.empty() && publisher_.neighbours() == workers_.size();
      const Learner::State state{publisher_.neighbours(), !only_neighbours};
      with_learner(
          [step = std::move(*lesson), mean = loop_->mean_reward(),
           state](Learner& learner) mutable { return learner.step(std::move(step), mean, state); },
          [this](Result<Stepped> stepped) {
            if (adopt(std::move(stepped))) {
              begin_round();
            }
          });
    } else {
      begin_round();
    }
  }

  /// With nobody else holding them, the learner can update large parameters in place.
  void withdraw_parameters() {
    if (run_.spec().dimension() > Publisher::max_sent_whole) {
      // A worker in this process that is still behind finds a later version, and gives up its
      // batch.
      services().shared_parameters.publish(work_.training(),
                                           {publisher_.parameters().version + 1, nullptr});
      publisher_.withdraw();
    }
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
    model_copies_.drop_if_unused(now());
    pb::Progress progress;
    progress.set_run(run_.id());
    *progress.mutable_totals() = loop_->totals();
    progress.set_workers(static_cast<std::uint32_t>(workers_.size()));
    *progress.mutable_shares() = shares_.all();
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

  void serve_model_copy(std::uint64_t worker, Answer<pb::ModelState> answer) {
    if (const auto host = services().host.lock();
        host && run_.spec().dimension() > Learner::max_inline_dimension) {
      // A worker starts its actor host, which it needs for objects, when a first letter comes.
      host->hand_in({HostRequest::Send{worker, {}, nullptr}});
    }
    if (model_copies_.serve(std::move(answer), publisher_.parameters().version, now())) {
      with_learner(
          [](const Learner& learner) { return learner.model_copy(); },
          [this](Result<ModelCopy> made) { model_copies_.supply(std::move(made), now()); });
    }
  }

  // ---- Saving and ending

  void save_if_due() {
    if (saving_ || now() < next_save_ ||
        (loop_->revision() == saved_revision_ && unsaved_output_.empty())) {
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
    pb::SaveProgress request;
    request.set_export_parameters(export_parameters);
    request.set_output(std::exchange(unsaved_output_, {}));
    if (model_is_sound_) {
      loop_->take_metrics(request);
    }
    if (model_is_sound_ && !run_.spec().has_scoring() &&
        (export_parameters || loop_->revision() != saved_revision_)) {
      loop_->save(*request.mutable_checkpoint());
    }
    saved_revision_ = loop_->revision();
    using Filled = std::pair<pb::SaveProgress, Hold>;
    with_learner(
        [request = std::move(request),
         best = loop_->best()](Learner& learner) mutable -> Result<Filled> {
          Hold model;
          if (request.has_checkpoint()) {
            model = TRY(learner.save(*request.mutable_checkpoint()));
            if (best) {
              *request.mutable_checkpoint()->mutable_best() = best->policy();
            }
          }
          return Filled(std::move(request), std::move(model));
        },
        [this, then = std::move(then)](Result<Filled> filled) {
          if (filled) {
            ask<pb::Saved>(
                host_, until_answered,
                [then, model = filled->second](Result<pb::Saved> saved) { then(std::move(saved)); },
                std::move(filled->first));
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
    const bool has_result = ending_->status == pb::Run::SUCCEEDED || has_learnt(loop_->totals());
    save(
        model_is_sound_ && has_result && !run_.spec().has_scoring(),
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
      run.mutable_train()->set_best_file(saved->best_file());
      run.mutable_train()->set_best_sha256(saved->best_sha256());
    } else if (run.status() != pb::Run::FAILED) {
      run.set_status(pb::Run::FAILED);
      run.set_error(saved.error().message);
    }
    if (loop_) {
      loop_->fill_result(*run.mutable_train());
      *run.mutable_train()->mutable_workers() = shares_.all();
    }
    send(host_, std::move(ended));
    quit();
  }

  void keep_output(const std::string& text) {
    if (text.empty() || unsaved_output_.size() >= max_unsaved_output) {
      return;
    }
    unsaved_output_ += text;
    if (!std::exchange(told_of_output_, true)) {
      notify("what your code prints goes to output.log in the run's folder");
    }
  }

  void pass_on_notices() {
    for (const std::string& text : loop_->take_notices()) {
      notify(text);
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

  Phase phase_ = Phase::computing;
  std::optional<Ending> ending_;
  std::unique_ptr<TrainingLoop> loop_;
  std::optional<Instant> first_dealt_;

  /// Touched only through `with_learner`, on `thread_` unless updates are tiny.
  std::shared_ptr<Learner> learner_;
  /// Hears of the workers, for a schedule that runs on one.
  PoolUser schedule_pool_;
  std::unique_ptr<Executor> thread_;
  Strategy::Traits traits_;
  bool model_is_sound_ = false;

  std::map<std::uint64_t, Worker> workers_;
  Dispatcher dispatcher_;
  Publisher publisher_;
  WorkerShares shares_;
  ModelCopies model_copies_;
  bool told_of_output_ = false;
  bool told_of_hanging_ = false;

  std::string unsaved_output_;
  std::uint64_t saved_revision_ = 0;
  bool saving_ = false;
  Instant next_save_;
};

}  // namespace

void register_trainer(Registry& registry) {
  add_actor_type<TrainerActor, pb::OwnerParams>(registry, trainer_type);
}

}  // namespace troupe
