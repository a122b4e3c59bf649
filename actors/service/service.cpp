#include "actors/service/service.hpp"

#include <optional>

#include "actors/base/machine.hpp"
#include "actors/experiment/resources.hpp"
#include "actors/experiment/run_record.hpp"
#include "actors/host/actor_host.hpp"
#include "actors/host/driver.hpp"
#include "actors/runtime/spawner.hpp"
#include "actors/service/worker_pool.hpp"
#include "actors/trainer/trainer.hpp"
#include "actors/worker/worker.hpp"

namespace troupe {
namespace {

class ServiceActor final : public Actor<Service> {
public:
  ServiceActor(caf::actor_config& config, Services& node, pb::ProcessSetup setup,
               std::string socket)
      : Actor(config, node),
        setup_(std::move(setup)),
        socket_(std::move(socket)),
        link_(*this, setup_.id(), !is_embedded(setup_.run().spec())),
        places_(setup_.run().places()) {}

  const char* name() const override { return "service"; }

private:
  Behavior make_behavior() override {
    return {
        [this](const pb::Connect&, const caf::actor& coordinator) {
          attach_to(caf::actor_cast<ServiceManager>(coordinator));
        },
        [this](const pb::ServiceOrder& order) { obey(order); },
        [this](const pb::ProcessReady& ready, const Spawner& spawner) -> caf::result<pb::Done> {
          if (!pool_ || !pool_->welcome(ready, spawner)) {
            return to_caf({Fault::rejected, "this worker is no longer wanted"});
          }
          return pb::Done();
        },
        [this](const pb::NodeExited& exit) { pool_ ? pool_->note(exit) : void(); },
        [this](pb::TakeCheckpoint& request) -> Later<pb::Checkpoint> {
          *request.mutable_main() = setup_.id();
          link_.ask(std::move(request), answer_later<pb::Checkpoint>());
          return {};
        },
        [this](pb::SaveProgress& request) -> Later<pb::Saved> {
          *request.mutable_main() = setup_.id();
          link_.ask(std::move(request), answer_later<pb::Saved>());
          return {};
        },
        [this](pb::Progress& progress) {
          if (progress.has_actors()) {
            *setup_.mutable_run()->mutable_actors() = actor_news_.emplace(progress).actors();
          }
          if (progress.has_totals() && pool_) {
            pool_->note(progress.totals());
          }
          link_.tell(std::move(progress));
        },
        [this](const pb::WorkerWish& wish) { pool_ ? pool_->take(wish) : void(); },
        [this](pb::Envelope& envelope) { delegate(actors_, std::move(envelope)); },
        [this](const pb::ListActors& request) -> Later<pb::ActorList> {
          list_actors(request, answer_later<pb::ActorList>());
          return {};
        },
        [this](pb::Notice& notice) { notify(std::move(notice)); },
        [this](pb::RunEnded& ended) { finish(std::move(*ended.mutable_run())); },
    };
  }

  /// The spawner ends the actors that it has started.
  void release() override {
    send_exit(std::exchange(spawner_, nullptr), caf::exit_reason::user_shutdown);
    send_exit(std::exchange(actors_, nullptr), caf::exit_reason::user_shutdown);
    owner_ = nullptr;
    pool_.reset();
    link_.clear();
  }

  void attach_to(const ServiceManager& coordinator) {
    link_.close();
    pb::AttachService request;
    *request.mutable_main() = setup_.id();
    request.set_socket(socket_);
    for (const std::uint64_t number :
         pool_ ? pool_->prepare_to_attach() : std::vector<std::uint64_t>()) {
      request.add_workers(number);
    }
    ask<pb::Done>(
        coordinator, store_policy,
        [this, coordinator](const Result<pb::Done>& attached) {
          if (attached) {
            go_on_with(coordinator);
          } else if (attached.error().fault != Fault::unreachable) {
            quit();
          }
        },
        std::move(request), handle());
  }

  void go_on_with(const ServiceManager& coordinator) {
    link_.open(coordinator);
    if (result_) {
      finish(*result_);
    } else if (!spawner_) {
      start();
    } else if (pool_) {
      pool_->attached();
      // The actor host speaks only of changes.
      actor_news_ ? link_.tell(*actor_news_) : void();
      for (const pb::Location& place : std::exchange(places_, {})) {
        pb::Notice notice;
        *notice.mutable_place() = place;
        notify(std::move(notice));
      }
    }
  }

  void start() {
    const pb::RunSpec& spec = setup_.run().spec();
    const bool training = spec.experiment().has_train();
    pb::OwnerParams params;
    *params.mutable_run() = setup_.run();
    pb::WorkerParams& work = *params.mutable_work();
    work.set_training(fmt::format("{}#{}", setup_.id().run(), setup_.id().attempt()));
    *work.mutable_experiment() = spec.experiment();
    work.set_folder(setup_.folder());
    work.mutable_allocation();
    *work.mutable_environment() = setup_.environment();
    pb::Spawn member;
    member.set_type(training ? worker_type : actor_host_type);
    member.set_params(training ? work.SerializeAsString() : "");

    pb::Spawn owner;
    owner.set_type(training ? trainer_type : driver_type);
    owner.set_params(params.SerializeAsString());
    if (services().host_site) {
      const auto host = spawn_actor_host(
          services(),
          {.role = HostSetup::Role::main, .service = handle(), .run = setup_.id().run()});
      services().host = host;
      actors_ = host->handle();
    }
    spawner_ = spawn_spawner(services());
    ask<caf::actor>(
        spawner_, store_policy,
        [this, &spec, member](const Result<caf::actor>& spawned) {
          if (!spawned) {
            finish_as(pb::Run::FAILED, spawned.error().text());
          } else if (!result_) {
            owner_ = caf::actor_cast<Owner>(*spawned);
            watch(owner_, [this](const Error& error) { finish_as(pb::Run::FAILED, error.text()); });
            pool_.emplace(
                *this, link_,
                WorkerPool::Setup{spec, member, spawner_, owner_, actors_,
                                  [this](pb::Notice notice) { notify(std::move(notice)); }});
            pool_->attached();
          }
        },
        std::move(owner), caf::actor_cast<caf::actor>(this));
  }

  void list_actors(const pb::ListActors& request, const Answer<pb::ActorList>& answer) {
    const auto complete = [this, answer](const Result<pb::ActorList>& found) {
      pb::ActorList list = found.value_or(pb::ActorList());
      list.set_socket(found ? socket_ : "");
      list.set_starting(!found && !result_);
      *list.mutable_main() = setup_.id();
      answer(std::move(list));
    };
    actors_ ? ask<pb::ActorList>(actors_, {}, complete, request) : complete(fail("not yet"));
  }

  void obey(const pb::ServiceOrder& order) {
    if (order.has_stop()) {
      owner_ ? send(owner_, order.stop()) : finish_as(order.stop().status(), "");
    } else if (pool_) {
      order.has_worker() ? pool_->note(order.worker()) : pool_->note(order.pending());
    }
  }

  void notify(pb::Notice notice) {
    notice.set_run(setup_.id().run());
    if (notice.has_place() && notice.place().host().empty()) {
      notice.mutable_place()->set_host(host_name());
    }
    if (!notice.has_place() || note_place(places_, notice.place())) {
      link_.tell(std::move(notice));
    }
  }

  void finish_as(pb::Run::Status status, const std::string& error) {
    pb::Run run = setup_.run();
    run.set_status(status);
    run.set_error(error);
    result_ ? void() : finish(std::move(run));
  }

  /// The job manager then stops this process. Until it does, each new coordinator is told again.
  void finish(pb::Run run) {
    if (pool_) {
      pool_->stop();
    }
    *run.mutable_places() = places_;
    if (setup_.run().has_actors()) {
      *run.mutable_actors() = setup_.run().actors();
    }
    pb::ServiceRequest request;
    *request.mutable_finish() = result_ ? *result_ : result_.emplace(std::move(run));
    link_.request(std::move(request));
  }

  pb::ProcessSetup setup_;
  std::string socket_;
  CoordinatorLink link_;
  google::protobuf::RepeatedPtrField<pb::Location> places_;
  Spawner spawner_;
  Owner owner_;
  ActorHost actors_;
  std::optional<WorkerPool> pool_;
  std::optional<pb::Run> result_;
  std::optional<pb::Progress> actor_news_;
};

}  // namespace

Service spawn_service(Services& services, pb::ProcessSetup setup, std::string socket) {
  return services.system.spawn<ServiceActor>(services, std::move(setup), std::move(socket));
}

}  // namespace troupe
