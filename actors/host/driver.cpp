#include "actors/host/driver.hpp"

#include "actors/experiment/settings.hpp"
#include "actors/host/user_pool.hpp"
#include "actors/runtime/actor.hpp"
#include "actors/runtime/spawner.hpp"
#include "troupe/driver.hpp"

namespace troupe {
namespace {

/// The result is part of the run's record.
constexpr std::size_t largest_result = std::size_t{4} << 20;

using DriverState = std::optional<std::string>;

Result<std::string> drive(detail::AnyDriver& driver, ActorPool& pool, const DriverState& state) {
  std::string json = message_as_json(*TRY(driver.run(pool, state)));
  if (json.size() > largest_result) {
    return fail("the driver's result takes {}, and the limit is {}; write it to the output folder",
                format_bytes(json.size()), format_bytes(largest_result));
  }
  return json;
}

/// For a run that has no driver, but a client or a detached actor.
Result<std::string> stand_by(const pb::RunSpec& run, UserPool& pool, const DriverState& state) {
  if (run.for_client()) {
    TRY(pool.host()->wait_for_guests_to_leave(1min));
    return "{}";
  }
  auto spec = TRY(detail::parse<pb::ActorSpec>(run.detached_actor()));
  spec.set_durable(true);
  state ? spec.set_state(*state) : void();
  TRY(pool.start(std::move(spec))->ended()->wait());
  return "{}";
}

class DriverActor final : public Actor<Owner> {
public:
  DriverActor(caf::actor_config& config, Services& node, const pb::OwnerParams& params,
              const caf::actor& host)
      : Actor(config, node),
        run_(params.run()),
        host_(caf::actor_cast<RunHost>(host)),
        actors_(node.host.lock()) {}

  const char* name() const override { return "driver"; }

private:
  Behavior make_behavior() override {
    ask<pb::Checkpoint>(
        host_, until_answered,
        [this](const Result<pb::Checkpoint>& checkpoint) {
          if (const Result<> started =
                  checkpoint.and_then(std::bind_front(&DriverActor::start, this));
              !started) {
            end(pb::Run::FAILED, started.error().text());
          }
        },
        pb::TakeCheckpoint());
    return {
        [](const pb::WorkerUp&, const caf::actor&) {},
        [](const pb::WorkerDown&) {},
        [this](const pb::PoolFailed& failed) { end(pb::Run::FAILED, failed.reason()); },
        [this](const pb::StopRun& stop) { end(stop.status(), ""); },
    };
  }

  /// The user's code cannot be stopped, but from here on all its calls to the pool fail.
  void release() override {
    send_exit(std::exchange(actors_, nullptr)->handle(), caf::exit_reason::user_shutdown);
    thread_.reset();
    host_ = nullptr;
  }

  Result<> start(const pb::Checkpoint& checkpoint) {
    const pb::RunSpec& spec = run_.spec();
    std::shared_ptr<detail::AnyDriver> driver;
    if (spec.detached_actor().empty() && !spec.for_client()) {
      driver = TRY(services().registry.make<detail::AnyDriver>(spec.experiment().actor()));
    }
    const auto pool = std::make_shared<UserPool>(
        actors_, [&node = services(), host = host_, driver] { return save(node, host, *driver); });
    const DriverState state =
        checkpoint.has_driver_state() ? DriverState(checkpoint.driver_state()) : std::nullopt;
    thread_ = make_executor("driver");
    offload(
        *thread_,
        [=]() -> Result<std::string> {
          Result<std::string> result = without_throwing(
              [&] { return driver ? drive(*driver, *pool, state) : stand_by(spec, *pool, state); });
          const Result<> finished = pool->host()->finish();
          return finished || !result ? result : Failure(finished.error());
        },
        [this](const Result<std::string>& result) {
          run_.set_actor_result(result.value_or(""));
          end(result ? pb::Run::SUCCEEDED : pb::Run::FAILED, result ? "" : result.error().text());
        });
    return {};
  }

  static Result<> save(Services& node, const RunHost& host, const detail::AnyDriver& driver) {
    DriverState state = driver.save();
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
  std::shared_ptr<HostAccess> actors_;
  std::unique_ptr<Executor> thread_;
};

}  // namespace

void register_driver(Registry& registry) {
  add_actor_type<DriverActor, pb::OwnerParams>(registry, driver_type);
}

}  // namespace troupe
