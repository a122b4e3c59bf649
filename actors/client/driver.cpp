#include "actors/client/driver.hpp"

#include "actors/client/pool_client.hpp"
#include "actors/experiment/settings.hpp"
#include "actors/runtime/actor.hpp"
#include "actors/runtime/call_limits.hpp"
#include "actors/runtime/spawner.hpp"

namespace troupe {
namespace {

class DriverActor final : public Actor<Owner> {
public:
  DriverActor(caf::actor_config& config, Services& node, const pb::OwnerParams& params,
              const caf::actor& host)
      : Actor(config, node), run_(params.run()), host_(caf::actor_cast<RunHost>(host)) {}

  const char* name() const override { return "driver"; }

private:
  Behavior make_behavior() override {
    auto made = services().registry.make<detail::AnyDriver>(run_.spec().experiment().actor());
    if (made) {
      start(std::move(*made));
    } else {
      end(pb::Run::FAILED, made.error().text());
    }
    return {
        [this](const pb::WorkerUp& up, const caf::actor& worker) {
          send(access_.user, up, worker);
        },
        [this](const pb::WorkerDown& down) { send(access_.user, down); },
        [this](const pb::PoolFailed& failed) { end(pb::Run::FAILED, failed.reason()); },
        [this](const pb::StopRun& stop) { end(stop.status(), ""); },
    };
  }

  /// The user's code cannot be stopped, but from here on all its calls to the pool fail.
  void release() override {
    send_exit(access_.user, caf::exit_reason::user_shutdown);
    access_ = {};
    thread_.reset();
    host_ = nullptr;
  }

  void start(const std::shared_ptr<detail::AnyDriver>& driver) {
    thread_ = make_executor("driver");
    access_ = open_pool(services(), [&node = services(), host = host_, driver]() -> Result<> {
      std::optional<std::string> state = driver->save();
      if (!state) {
        return fail("a driver needs save() and restore() to take a checkpoint");
      }
      pb::SaveProgress request;
      request.mutable_checkpoint()->set_driver_state(std::move(*state));
      TRY(await<pb::Saved>("the run is ending", [&](Answer<pb::Saved> answer) {
        ask_from_outside<pb::Saved>(node, host, until_answered, std::move(answer),
                                    std::move(request));
      }));
      return {};
    });
    ask<pb::Checkpoint>(
        host_, until_answered,
        [this, driver](const Result<pb::Checkpoint>& checkpoint) {
          offload(
              *thread_,
              [driver, checkpoint, pool = access_.pool] {
                return drive(*driver, *pool, checkpoint);
              },
              [this](const Result<std::string>& result) {
                run_.set_actor_result(result.value_or(""));
                end(result ? pb::Run::SUCCEEDED : pb::Run::FAILED,
                    result ? "" : result.error().text());
              });
        },
        pb::TakeCheckpoint());
  }

  static Result<std::string> drive(detail::AnyDriver& driver, ActorPool& pool,
                                   const Result<pb::Checkpoint>& loaded) {
    const pb::Checkpoint checkpoint = TRY(loaded);
    const auto report = TRY(driver.run(pool, checkpoint.has_driver_state()
                                                 ? std::optional(checkpoint.driver_state())
                                                 : std::nullopt));
    std::string json = message_as_json(*report);
    TRY(check_message_size("the driver's result", json.size()));
    return json;
  }

  void end(pb::Run::Status status, const std::string& error) {
    pb::RunEnded ended;
    pb::Run& run = *ended.mutable_run() = run_;
    run.set_status(status);
    run.set_error(error);
    send(host_, std::move(ended));
    quit();
  }

  pb::Run run_;
  RunHost host_;
  PoolAccess access_;
  std::unique_ptr<Executor> thread_;
};

}  // namespace

void register_driver(Registry& registry) {
  add_actor_type<DriverActor, pb::OwnerParams>(registry, driver_type);
}

}  // namespace troupe
