#include "actors/store/store.hpp"

#include "actors/base/stored_model.hpp"
#include "actors/objects/store_client.hpp"
#include "actors/runtime/actor.hpp"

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

/// Runs each request on the disk's thread, in the order of arrival.
class StoreActor final : public Actor<Store> {
public:
  StoreActor(caf::actor_config& config, Services& node, std::shared_ptr<RunStore> runs)
      : Actor(config, node), runs_(std::move(runs)) {}

  const char* name() const override { return "store"; }

private:
  template <class Reply, class Work>
  Later<Reply> on_disk(Work work) {
    offload(
        *disk_, [runs = runs_, work = std::move(work)] { return runs->with_repairs(work); },
        answer_later<Reply>());
    return {};
  }

  template <class Work>
  Later<pb::Done> change(Work work) {
    return on_disk<pb::Done>([work = std::move(work)](RunStore& runs) {
      return work(runs).map([] { return pb::Done(); });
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
          return on_disk<pb::OpenedRun>(
              [open = std::move(request)](RunStore& runs) { return runs.open(open); });
        },
        [this](pb::SaveProgress& request) {
          return on_disk<pb::Saved>(
              [save = std::make_shared<pb::SaveProgress>(std::move(request))](RunStore& runs) {
                return fetch_model(*save).and_then([&] { return runs.save(*save); });
              });
        },
        [this](const pb::CloseRun& request) {
          return change([request](RunStore& runs) { return runs.close(request.run()); });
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
          return change([request](RunStore& runs) { return runs.remove(request.run()); });
        },
        [this](const pb::TakeCheckpoint& request) {
          return on_disk<pb::Checkpoint>(
              [request](RunStore& runs) { return runs.take_checkpoint(request.main().run()); });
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
  }

  std::shared_ptr<RunStore> runs_;
  std::unique_ptr<Executor> disk_;
};

}  // namespace

Store spawn_store(Services& services, std::shared_ptr<RunStore> runs) {
  return services.system.spawn<StoreActor>(services, std::move(runs));
}

}  // namespace troupe
