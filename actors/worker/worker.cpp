#include "actors/worker/worker.hpp"

#include <algorithm>
#include <deque>
#include <optional>

#include "actors/host/actor_host.hpp"
#include "actors/runtime/actor.hpp"
#include "actors/runtime/spawner.hpp"
#include "actors/worker/evaluator.hpp"

namespace troupe {
namespace {

/// Enough to answer a repeat of any batch that the trainer can still be waiting for.
constexpr std::size_t results_kept = 2;
constexpr Duration output_interval = 500ms;
constexpr int most_fetches = 3;

class WorkerActor final : public Actor<Worker> {
public:
  WorkerActor(caf::actor_config& config, Services& node, const pb::WorkerParams& params)
      : Actor(config, node),
        evaluator_(std::make_shared<Evaluator>(
            node.registry, node.shared_parameters,
            [&clock = node.system.clock()] { return clock.now(); }, params)) {}

  const char* name() const override { return "worker"; }

private:
  struct Job {
    std::shared_ptr<const pb::Batch> batch;
    BatchOwner owner;
  };

  Behavior make_behavior() override {
    thread_ = make_executor("evaluate");
    offload(
        *thread_, [evaluator = evaluator_] { return evaluator->prepare(); },
        [this](const Result<pb::Prepared>& outcome) { finish_preparing(outcome); });
    forward_output();
    return {
        [this](const pb::Prepare&) -> Later<pb::Prepared> {
          // Only the latest asker still waits: the pool repeats its question while set-up lasts.
          tell_prepared_ = answer_later<pb::Prepared>();
          if (prepared_) {
            finish_preparing(*prepared_);
          }
          return {};
        },
        // A trainer's schedule may be one of the user's actors, and a large model is an object.
        [this](pb::Envelope& envelope) { delegate(host()->handle(), std::move(envelope)); },
        [this](pb::Batch& batch, BatchOwner& owner) { accept(std::move(batch), std::move(owner)); },
    };
  }

  void release() override {
    if (const auto host = std::exchange(host_, nullptr)) {
      send_exit(host->handle(), caf::exit_reason::user_shutdown);
    }
    evaluator_->cancel();
    if (thread_) {
      // Ending the objective waits for its processes, so that too happens on its thread.
      thread_->post([last_use = std::move(evaluator_)] {});
    }
    thread_.reset();
    jobs_.clear();
    tell_prepared_ = nullptr;
  }

  void finish_preparing(const Result<pb::Prepared>& outcome) {
    prepared_ = outcome;
    if (const auto tell = std::exchange(tell_prepared_, nullptr)) {
      tell(outcome);
    }
  }

  /// So that what a slow or hung evaluation prints can be read before it ends.
  void forward_output() {
    if (!jobs_.empty()) {
      pb::BatchResult partial;
      partial.set_output(evaluator_->take_output());
      if (!partial.output().empty()) {
        send(jobs_.front().owner, std::move(partial));
      }
    }
    after(output_interval, [this] { forward_output(); });
  }

  void accept(pb::Batch batch, BatchOwner owner) {
    if (const auto sent = std::ranges::find(recent_, batch.id(), &pb::BatchResult::id);
        sent != recent_.end()) {
      send(owner, *sent);
    } else if (std::ranges::none_of(
                   jobs_, [&](const Job& job) { return job.batch->id() == batch.id(); })) {
      jobs_.push_back({std::make_shared<const pb::Batch>(std::move(batch)), std::move(owner)});
      if (jobs_.size() == 1) {
        evaluate_next();
      }
    }
  }

  void evaluate_next() {
    using Outcome = Result<std::optional<pb::BatchResult>>;
    offload(
        *thread_,
        [evaluator = evaluator_, batch = jobs_.front().batch]() -> Outcome {
          return evaluator->evaluate(*batch);
        },
        [this](Outcome outcome) {
          if (!outcome) {
            quit(to_caf(outcome.error()));
          } else if (std::optional<pb::BatchResult>& result = *outcome) {
            deliver(std::move(*result));
          } else {
            fetch_model_copy();
          }
        });
  }

  const std::shared_ptr<HostAccess>& host() {
    return host_ = host_ ? host_ : spawn_actor_host(services(), {});
  }

  void fetch_model_copy(int tries = 1) {
    pb::Fetch request;
    request.set_worker(jobs_.front().batch->worker());
    ask<pb::ModelState>(
        jobs_.front().owner, {.deadline = 20s, .tries = 6},
        [this, tries](Result<pb::ModelState> copy) {
          copy ? load_model_copy(std::move(*copy), tries) : give_up_fetching(copy.error());
        },
        std::move(request));
  }

  void give_up_fetching(const Error& error) {
    quit(to_caf({Fault::unreachable, "cannot fetch the parameters: " + error.message}));
  }

  /// The copy of the model may be newer or older than the batch. Declining tells the trainer its
  /// version, so that the next batch brings the updates from there.
  void load_model_copy(pb::ModelState copy, int tries) {
    const std::shared_ptr<HostAccess> objects = copy.has_stored() ? host() : nullptr;
    offload(
        *thread_,
        [evaluator = evaluator_, batch = jobs_.front().batch, objects,
         copy = std::move(copy)]() mutable -> Result<pb::BatchResult> {
          Hold hold;
          Fd object;
          if (objects) {
            // Until the list of workers comes, the host does not know its way to the directory.
            TRY(objects->wait_for_workers(1, 1min));
            hold = objects->acquire(copy.stored().object());
            object = TRY(objects->get_file(*hold)).file;
          }
          TRY(evaluator->load_model_copy(std::move(copy), object));
          return evaluator->decline(*batch);
        },
        [this, tries](Result<pb::BatchResult> result) {
          if (result) {
            deliver(std::move(*result));
          } else {
            // The trainer may have let go of the object before this worker came for it.
            tries < most_fetches ? fetch_model_copy(tries + 1) : give_up_fetching(result.error());
          }
        });
  }

  void deliver(pb::BatchResult result) {
    recent_.push_back(result);
    if (recent_.size() > results_kept) {
      recent_.pop_front();
    }
    send(jobs_.front().owner, std::move(result));
    jobs_.pop_front();
    if (!jobs_.empty()) {
      evaluate_next();
    }
  }

  std::shared_ptr<Evaluator> evaluator_;
  std::unique_ptr<Executor> thread_;
  std::shared_ptr<HostAccess> host_;
  std::optional<Result<pb::Prepared>> prepared_;
  Answer<pb::Prepared> tell_prepared_;
  /// The first is being evaluated.
  std::deque<Job> jobs_;
  std::deque<pb::BatchResult> recent_;
};

}  // namespace

void register_worker(Registry& registry) {
  add_actor_type<WorkerActor, pb::WorkerParams>(registry, worker_type);
}

}  // namespace troupe
