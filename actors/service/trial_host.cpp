#include "actors/service/trial_host.hpp"

#include "actors/base/machine.hpp"
#include "actors/experiment/run_record.hpp"
#include "actors/process/service_process.hpp"
#include "actors/runtime/actor.hpp"

namespace troupe {
namespace {

class TrialHostActor final : public Actor<ServiceManager> {
public:
  TrialHostActor(caf::actor_config& config, Services& services, pb::ProcessSetup main,
                 pb::NodeInfo node, Store store, Watcher watcher)
      : Actor(config, services),
        main_(std::move(main)),
        node_(std::move(node)),
        store_(std::move(store)),
        watcher_(std::move(watcher)) {}

  const char* name() const override { return "trial host"; }

private:
  Behavior make_behavior() override {
    return {
        [this](const pb::AttachService& request, const Service& service) {
          main_.set_socket(request.socket());
          service_ = service;
          return pb::Done();
        },
        [this](pb::ServiceRequest& request) {
          if (request.has_start()) {
            start(request.start().number(), request.start().slot());
          } else if (request.has_finish()) {
            finish(std::move(*request.mutable_finish()));
          } else {
            stop(request.stop());
          }
        },
        [this](pb::Progress& progress) { send(watcher_, std::move(progress)); },
        [this](pb::Notice& notice) { send(watcher_, std::move(notice)); },
        [this](pb::RunEnded& ended) { send(watcher_, std::move(ended)); },
        [this](pb::TakeCheckpoint& request) { return delegate(store_, std::move(request)); },
        [this](pb::SaveProgress& request) { return delegate(store_, std::move(request)); },
        [](const pb::DescribePool&, const ManagerOwner&) { return pb::PoolShape(); },
        [this](const pb::PlaceWorker&) {
          pb::Placed placed;
          placed.set_place(is_scarce(main_.run().spec().experiment().pool().resources())
                               ? pb::Placed::CHILD_PROCESS
                               : pb::Placed::THIS_PROCESS);
          return placed;
        },
    };
  }

  void release() override {
    while (!workers_.empty()) {
      stop(workers_.begin()->first);
    }
    send_exit(std::exchange(store_, nullptr), caf::exit_reason::user_shutdown);
    service_ = nullptr;
    watcher_ = nullptr;
  }

  void start(std::uint64_t number, std::uint32_t slot) {
    pb::ProcessSetup setup = main_;
    setup.mutable_id()->set_number(number);
    pb::Allocation& allocation = *setup.mutable_allocation();
    allocation.set_pci_order(node_.pci_order());
    const int each =
        node_.devices_size() / static_cast<int>(main_.run().spec().experiment().pool().workers());
    allocation.set_whole_host(node_.all_devices() && each == node_.devices_size());
    const auto first = node_.devices().begin() + (static_cast<std::ptrdiff_t>(slot) * each);
    allocation.mutable_devices()->Add(first, first + each);
    tell(number, pb::WorkerNews::PLACED, "", allocation);

    const auto workplace = workers_[number] = std::make_shared<Workplace>();
    workplace->folder = main_.folder();
    workplace->environment = current_environment();
    offload(
        *make_executor("worker"),
        [workplace, setup]() -> Result<std::string> {
          Program program(*workplace);
          program.share_streams();
          TRY(start_service_process(program, setup));
          program.wait(Instant::max());
          return program.status().describe();
        },
        [this, number](const Result<std::string>& how) {
          how ? tell(number, pb::WorkerNews::CRASHED, *how)
              : tell(number, pb::WorkerNews::NOT_STARTED, how.error().message);
        });
  }

  void stop(std::uint64_t number) {
    if (const auto worker = workers_.extract(number); !worker.empty()) {
      worker.mapped()->cancellation.request();
    }
  }

  void tell(std::uint64_t number, pb::WorkerNews::Kind kind, const std::string& text,
            const pb::Allocation& allocation = {}) {
    pb::ServiceOrder order;
    order.mutable_worker()->set_number(number);
    order.mutable_worker()->set_kind(kind);
    order.mutable_worker()->set_text(text);
    *order.mutable_worker()->mutable_allocation() = allocation;
    send(service_, std::move(order));
  }

  void finish(pb::Run run) {
    run.set_ended(wall_time());
    pb::CloseRun request;
    pb::RunEnded ended;
    *request.mutable_run() = *ended.mutable_run() = std::move(run);
    ask<pb::Done>(
        store_, store_policy,
        [this, ended](const Result<pb::Done>& stored) {
          send(watcher_, stored ? ended : unless_stored(ended, stored.error()));
          quit();
        },
        std::move(request));
  }

  pb::ProcessSetup main_;
  pb::NodeInfo node_;
  Store store_;
  Watcher watcher_;
  Service service_;
  std::map<std::uint64_t, std::shared_ptr<Workplace>> workers_;
};

}  // namespace

ServiceManager spawn_trial_host(Services& services, pb::ProcessSetup main, pb::NodeInfo node,
                                Store store, Watcher watcher) {
  return services.system.spawn<TrialHostActor>(services, std::move(main), std::move(node),
                                               std::move(store), std::move(watcher));
}

}  // namespace troupe
