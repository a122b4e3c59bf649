#include "actors/trainer/schedules/schedules.hpp"
#include "messages/schedules.pb.h"
#include "troupe/actor_pool.hpp"
#include "troupe/client_schedule.hpp"

namespace troupe {
namespace {

/// Asks a user's actor, somewhere on the run's pool, for each step size.
class ActorSchedule final : public Schedule {
public:
  ActorSchedule(pb::ActorScheduleParams params,
                std::unique_ptr<google::protobuf::Message> actor_params)
      : params_(std::move(params)), actor_params_(std::move(actor_params)) {}

  Result<std::vector<std::string>> attach(const ScheduleContext& context) override {
    request_.set_base_lr(context.base.lr);
    return {};
  }

  [[nodiscard]] bool blocks() const override { return true; }

  Result<StepSize> start(const Workplace& workplace, std::uint64_t updates,
                         const std::string& state) override {
    if (workplace.pool == nullptr) {
      return bad_input("a schedule that is an actor needs a run's pool");
    }
    const auto saved = TRY(detail::parse<pb::ClientScheduleState>(state));
    actor_ =
        std::make_unique<ActorRef<ScheduleInterface>>(TRY(workplace.pool->spawn<ScheduleInterface>(
            params_.actor().type(), *actor_params_,
            {.max_restarts = params_.max_restarts(),
             .state = saved.has_state() ? std::optional(saved.state()) : std::nullopt})));
    request_.set_updates(updates);
    rate_ = saved.rate();
    // The saved state already includes the answer for this update.
    return saved.has_rate() ? current() : ask();
  }

  Result<StepSize> step(double metric) override {
    request_.set_updates(request_.updates() + 1);
    request_.set_reward(metric);
    return ask();
  }

  Result<std::string> save() override {
    pb::ClientScheduleState saved;
    *saved.mutable_rate() = rate_;
    if (const auto state = actor_->saved_state()) {
      saved.set_state(*state);
    }
    return saved.SerializeAsString();
  }

private:
  [[nodiscard]] StepSize current() const {
    return {rate_.lr(), rate_.has_momentum() ? std::optional(rate_.momentum()) : std::nullopt};
  }

  Result<StepSize> ask() {
    const auto rate = actor_->request(request_, from_seconds(params_.timeout())).get();
    if (!rate) {
      return fail("asking the actor '{}' for a ScheduleStep: {}", params_.actor().type(),
                  rate.error().text());
    }
    rate_ = *rate;
    return current();
  }

  pb::ActorScheduleParams params_;
  std::unique_ptr<google::protobuf::Message> actor_params_;
  std::unique_ptr<ActorRef<ScheduleInterface>> actor_;
  pb::ScheduleStep request_;
  pb::ScheduleRate rate_;
};

}  // namespace

void register_actor_schedule(Registry& registry) {
  registry.add<Schedule, pb::ActorScheduleParams>(
      "actor",
      [](const pb::ActorScheduleParams& params,
         const Registry& parts) -> Result<std::unique_ptr<Schedule>> {
        auto actor_params = TRY(parts.parse_params(detail::AnyActor::kind, params.actor().type(),
                                                   params.actor().params()));
        return std::make_unique<ActorSchedule>(params, std::move(actor_params));
      });
}

}  // namespace troupe
