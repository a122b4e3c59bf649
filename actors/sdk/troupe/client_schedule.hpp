#pragma once

// Learning-rate schedules that need no base class.

#include <concepts>
#include <memory>
#include <optional>
#include <ranges>
#include <string>
#include <utility>

#include "messages/sdk.pb.h"
#include "troupe/actor.hpp"
#include "troupe/schedule.hpp"

namespace troupe {

/// What an actor answers to serve as `lr_schedule: {type: actor}`.
using ScheduleInterface = Interface<Repeatable<pb::ScheduleStep, pb::ScheduleRate>>;

template <class T>
concept HasStep = requires(T& schedule) { schedule.step(); } ||
                  requires(T& schedule, double reward) { schedule.step(reward); };

template <class T>
concept HasRate = requires(T& schedule) { schedule.get_lr(); } ||
                  requires(T& schedule) { schedule.get_last_lr(); };

template <class T>
concept HasStateDict = requires(T& schedule) {
  { schedule.state_dict() } -> std::convertible_to<std::string>;
};

/// An object that can serve as a schedule.
template <class T>
concept ClientSchedule = HasStep<T> && HasRate<T>;

namespace detail {

/// The name under which the schedule that wins over the file's is registered.
inline constexpr std::string_view client_schedule_name = "troupe.client";

template <class Make>
class ScheduleAdapter final : public Schedule {
  using T = std::invoke_result_t<Make&, StepSize&>;

  static_assert(HasStep<T>, "a schedule needs a member step(), or step(double mean_reward)");
  static_assert(HasRate<T>, "a schedule needs a member get_lr() or get_last_lr()");
  static_assert(
      HasStateDict<T> ==
          requires(T& schedule, const std::string& state) { schedule.load_state_dict(state); },
      "a schedule needs both of std::string state_dict() and load_state_dict(const std::string&), "
      "or neither");
  static_assert(
      HasStateDict<T> || !HasStep<T> || requires(T& schedule) { schedule.step(); },
      "a schedule whose step() takes the reward needs state_dict() and load_state_dict(), or it "
      "could not be resumed");

public:
  explicit ScheduleAdapter(Make make) : make_(std::move(make)) {}

  Result<std::vector<std::string>> attach(const ScheduleContext& context) override {
    optimizer_ = context.base;
    return {};
  }

  Result<StepSize> start(const Workplace& /*workplace*/, std::uint64_t updates,
                         const std::string& state) override {
    schedule_ = std::make_unique<T>(make_(optimizer_));
    if constexpr (HasStateDict<T>) {
      if (!state.empty()) {
        const auto saved = TROUPE_TRY(parse<pb::ClientScheduleState>(state));
        optimizer_ = {saved.rate().lr(), saved.rate().has_momentum()
                                             ? std::optional(saved.rate().momentum())
                                             : std::nullopt};
        schedule_->load_state_dict(saved.state());
        return optimizer_;
      }
    }
    if constexpr (requires { schedule_->step(); }) {
      for (; updates > 0; --updates) {
        current();
        schedule_->step();
      }
    }
    return current();
  }

  Result<StepSize> step([[maybe_unused]] double metric) override {
    if constexpr (requires { schedule_->step(); }) {
      schedule_->step();
    } else if constexpr (HasStep<T>) {
      schedule_->step(metric);
    }
    return current();
  }

  Result<std::string> save() override {
    pb::ClientScheduleState saved;
    if constexpr (HasStateDict<T>) {
      saved.set_state(schedule_->state_dict());
      saved.mutable_rate()->set_lr(optimizer_.lr);
      if (optimizer_.momentum) {
        saved.mutable_rate()->set_momentum(*optimizer_.momentum);
      }
    }
    return saved.SerializeAsString();
  }

private:
  /// A number, or a list with one for the trainer's only group.
  template <class Rates>
  static double first(const Rates& rates) {
    if constexpr (std::ranges::range<Rates>) {
      return std::ranges::empty(rates) ? throw std::length_error("the schedule gave no rate")
                                       : *std::ranges::begin(rates);
    } else {
      return rates;
    }
  }

  StepSize current() {
    if constexpr (requires { schedule_->get_last_lr(); }) {
      optimizer_.lr = first(schedule_->get_last_lr());
    } else if constexpr (HasRate<T>) {
      optimizer_.lr = first(schedule_->get_lr());
    }
    return optimizer_;
  }

  Make make_;
  StepSize optimizer_;
  std::unique_ptr<T> schedule_;
};

template <class Make>
std::unique_ptr<Schedule> adapt_schedule(Make make) {
  return std::make_unique<ScheduleAdapter<Make>>(std::move(make));
}

}  // namespace detail

/// Registers a schedule that a file can choose by name. `given` is one of:
/// - a ClientSchedule, which is copied for each run;
/// - a factory of one, called with the optimizer's `StepSize&`, which the schedule may keep and
/// change;
/// - a factory that takes `(StepSize&, const Params&)`.
template <class Params = NoParams, class Given>
void add_schedule(Registry& registry, std::string_view name, Given given) {
  registry.add<Schedule, Params>(name, [given](const Params& params) {
    return detail::adapt_schedule([given, params]([[maybe_unused]] StepSize& optimizer) {
      if constexpr (std::invocable<const Given&, StepSize&, const Params&>) {
        return given(optimizer, params);
      } else if constexpr (std::invocable<const Given&, StepSize&>) {
        return given(optimizer);
      } else {
        return given;
      }
    });
  });
}

/// Makes every trainer use this schedule or factory, whatever its file says.
template <class Given>
void use_schedule(Registry& registry, Given given) {
  add_schedule(registry, detail::client_schedule_name, std::move(given));
}

}  // namespace troupe
