#include "actors/store/store.hpp"

#include <deque>
#include <set>

#include "actors/base/stored_model.hpp"
#include "actors/objects/store_client.hpp"
#include "actors/runtime/actor.hpp"
#include "actors/store/resumption.hpp"

namespace troupe {
namespace {

/// Each request looks too, but an idle coordinator must not sit on a deleted database.
constexpr Duration between_looks_for_damage = 5s;

Result<> fetch_model(pb::SaveProgress& save) {
  if (!save.checkpoint().model().has_stored()) {
    return {};
  }
  pb::ModelState& model = *save.mutable_checkpoint()->mutable_model();
  const Result<> read =
      open_object(model.stored().store(), save.main(), model.stored().object())
          .and_then([&](const Fd& object) { return read_stored_model(object, model); });
  return read ? read : fail("cannot take the trainer's checkpoint: {}", read.error().message);
}

bool is_large(const pb::Checkpoint& checkpoint) {
  constexpr std::size_t largest_inline = std::size_t{1} << 20;
  return checkpoint.model().has_stored() || checkpoint.ByteSizeLong() > largest_inline;
}

/// Runs each request on the disk's thread, in the order of arrival. A large checkpoint takes
/// seconds to write, so that happens on a second thread, and other runs' requests may pass it.
class StoreActor final : public Actor<Store> {
public:
  StoreActor(caf::actor_config& config, Services& node, std::shared_ptr<RunStore> runs)
      : Actor(config, node), runs_(std::move(runs)) {}

  const char* name() const override { return "store"; }

private:
  struct Request {
    /// Of the run whose checkpoints or progress it touches, if it does.
    std::string series;
    std::function<void()> start;
  };

  void take(Request request) {
    waiting_.push_back(std::move(request));
    start_waiting();
  }

  void start_waiting() {
    while (!waiting_.empty() && !saving_large_.contains(waiting_.front().series)) {
      const Request request = std::move(waiting_.front());
      waiting_.pop_front();
      request.start();
    }
  }

  template <class Reply, class Work>
  Later<Reply> on_disk(Work work, std::string series = "") {
    const auto shared = std::make_shared<Work>(std::move(work));
    take({std::move(series), [this, shared, answer = answer_later<Reply>()] {
            offload(*disk_, [runs = runs_, shared] { return runs->with_repairs(*shared); }, answer);
          }});
    return {};
  }

  template <class Work>
  Later<pb::Done> change(Work work, std::string series = "") {
    return on_disk<pb::Done>(
        [work = std::move(work)](RunStore& runs) {
          return work(runs).map([] { return pb::Done(); });
        },
        std::move(series));
  }

  Later<pb::Saved> save(const std::shared_ptr<pb::SaveProgress>& progress) {
    const std::string series = series_of(progress->main().run());
    if (!is_large(progress->checkpoint())) {
      return on_disk<pb::Saved>(
          [progress](RunStore& runs) {
            return runs.stage(*progress).and_then([&] { return runs.save(*progress); });
          },
          series);
    }
    take({series, [=, this, answer = answer_later<pb::Saved>()] {
            saving_large_.insert(series);
            const auto finish = [=, this](Result<pb::Saved> saved) {
              answer(std::move(saved));
              saving_large_.erase(series);
              start_waiting();
            };
            // The first try may come upon damage, which the second repairs before it begins.
            save_large(progress, [=, this](Result<pb::Saved> saved) {
              saved ? finish(std::move(saved)) : save_large(progress, finish);
            });
          }});
    return {};
  }

  void save_large(const std::shared_ptr<pb::SaveProgress>& progress,
                  const Answer<pb::Saved>& then) {
    const auto stage = [runs = runs_, progress] {
      return fetch_model(*progress).and_then([&] { return runs->stage(*progress); });
    };
    const auto commit = [runs = runs_, progress] {
      std::ignore = runs->repair();
      return runs->save(*progress);
    };
    if (!staging_) {
      staging_ = make_executor("checkpoints");
    }
    // Repairs come first, as for any request. This also waits for a small checkpoint of the same
    // run that is still on the disk's thread.
    offload(
        *disk_, [runs = runs_] { return runs->repair(); },
        [=, this](const Result<bool>&) {
          offload(*staging_, stage, [=, this](const Result<>& staged) {
            staged ? offload(*disk_, commit, then) : then(Failure(staged.error()));
          });
        });
  }

  void look_for_damage_later() {
    after(between_looks_for_damage, [this] {
      offload(
          *disk_, [runs = runs_] { return runs->repair(); },
          [this](const Result<bool>&) { look_for_damage_later(); });
    });
  }

  Behavior make_behavior() override {
    disk_ = make_executor("store");
    look_for_damage_later();
    return {
        [this](pb::OpenRun& request) {
          std::string series = series_of(request.submit().spec());
          return on_disk<pb::OpenedRun>(
              [open = std::move(request)](RunStore& runs) { return runs.open(open); },
              std::move(series));
        },
        [this](pb::SaveProgress& request) {
          return save(std::make_shared<pb::SaveProgress>(std::move(request)));
        },
        [this](const pb::CloseRun& request) {
          return change([request](RunStore& runs) { return runs.close(request.run()); },
                        series_of(request.run().id()));
        },
        [this](pb::SaveTrials& request) {
          return change(
              [changes = std::move(request)](RunStore& runs) { return runs.save_trials(changes); });
        },
        [this](const pb::SaveSummary& request) {
          return change([request](RunStore& runs) { return runs.save_summary(request.run()); });
        },
        [this](const pb::Drain& request) {
          return change([request](RunStore& runs) { return runs.set_drained(request); });
        },
        [this](const pb::Recall&) {
          return on_disk<pb::Recalled>([](RunStore& runs) { return runs.recall(); });
        },
        [this](const pb::ListRuns& request) {
          return on_disk<pb::RunList>([request](RunStore& runs) { return runs.list(request); });
        },
        [this](const pb::ListTrials& request) {
          return on_disk<pb::TrialPage>(
              [request](RunStore& runs) { return runs.list_trials(request); });
        },
        [this](const pb::StopRun& request) {
          return change([request](RunStore& runs) { return runs.save_stop(request); });
        },
        [this](const pb::Tidy&) {
          return on_disk<pb::KeepChunks>([](RunStore& runs) { return runs.list_needs(); });
        },
        [this](const pb::RemoveRun& request) {
          return change([request](RunStore& runs) { return runs.remove(request.run()); },
                        series_of(request.run()));
        },
        [this](const pb::TakeCheckpoint& request) {
          return on_disk<pb::Checkpoint>(
              [request](RunStore& runs) { return runs.take_checkpoint(request.main().run()); },
              series_of(request.main().run()));
        },
    };
  }

  void release() override {
    if (disk_) {
      // Closing the database writes to it.
      disk_->post([last_use = std::move(runs_)] {
        std::ignore = without_throwing([&] { return last_use->repair(); });
      });
    }
    disk_.reset();
    staging_.reset();
    waiting_.clear();
  }

  std::shared_ptr<RunStore> runs_;
  std::unique_ptr<Executor> disk_;
  std::unique_ptr<Executor> staging_;
  /// The series of the runs whose large checkpoints are being saved.
  std::set<std::string> saving_large_;
  /// The first must not pass one of those, and the rest must not pass it.
  std::deque<Request> waiting_;
};

}  // namespace

Store spawn_store(Services& services, std::shared_ptr<RunStore> runs) {
  return services.system.spawn<StoreActor>(services, std::move(runs));
}

}  // namespace troupe
