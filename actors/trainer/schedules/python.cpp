#include "actors/base/text.hpp"
#include "actors/process/python/interpreter.hpp"
#include "actors/trainer/schedules/schedules.hpp"
#include "messages/schedules.pb.h"
#include "troupe/schedule.hpp"

namespace troupe {
namespace {

class PythonSchedule final : public Schedule {
public:
  explicit PythonSchedule(pb::PythonScheduleParams params) : params_(std::move(params)) {}

  Result<std::vector<std::string>> attach(const ScheduleContext& context) override {
    TRY(check_python_reference("object", params_.object()));
    base_ = context.base;
    return {};
  }

  [[nodiscard]] std::vector<Source> sources(const Path& folder) const override {
    return python_sources(folder, {{"object", params_.object()}});
  }
  [[nodiscard]] bool blocks() const override { return true; }

  Result<StepSize> start(const Workplace& workplace, std::uint64_t updates,
                         const std::string& state) override {
    python_ = std::make_unique<Interpreter>(workplace);
    const nlohmann::json settings{
        {"object", params_.object()},
        {"args", nlohmann::json::parse(params_.has_args() ? params_.args() : "{}")},
        {"lr", base_.lr},
        {"momentum", base_.momentum ? nlohmann::json(*base_.momentum) : nullptr}};
    TRY(explained(python_->start(
        {.command = params_.interpreter(), .module = "_schedule", .settings = settings},
        deadline())));
    return step_size(TRY(call("start", {updates, state})));
  }

  Result<StepSize> step(double metric) override {
    return step_size(TRY(call("step", nlohmann::json::array({metric}))));
  }

  Result<std::string> save() override {
    return TRY(call("save", nlohmann::json::array())).get<std::string>();
  }

private:
  [[nodiscard]] Instant deadline() const { return Clock::now() + from_seconds(params_.timeout()); }

  template <class T>
  [[nodiscard]] Result<T> explained(Result<T> result) const {
    if (!result && python_->timed_out()) {
      return fail("Python did not answer within {} (the schedule's timeout)",
                  format_seconds(params_.timeout()));
    }
    return result;
  }

  Result<nlohmann::json> call(std::string_view method, const nlohmann::json& arguments) {
    return explained(python_->call(method, arguments, [limit = deadline()] { return limit; }));
  }

  static StepSize step_size(const nlohmann::json& numbers) {
    const auto number = [&](std::size_t index) {
      return parse_number(numbers.at(index).get<std::string>());
    };
    return {number(0).value_or(-1), numbers.size() > 1 ? number(1) : std::nullopt};
  }

  pb::PythonScheduleParams params_;
  StepSize base_;
  std::unique_ptr<Interpreter> python_;
};

}  // namespace

void register_python_schedule(Registry& registry) {
  registry.add<Schedule, pb::PythonScheduleParams, PythonSchedule>("python");
}

}  // namespace troupe
