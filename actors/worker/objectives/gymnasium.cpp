// Episodes of a gymnasium environment. apps/python/troupe/_gymnasium.py plays them, as a factory of
// the `python` objective.

#include <cmath>

#include "actors/base/text.hpp"
#include "actors/worker/kernels/noise.hpp"
#include "actors/worker/objectives/objectives.hpp"
#include "actors/worker/objectives/python.hpp"

namespace troupe {
namespace {

/// A policy's sizes. All are 0 until the environment has been asked for its spaces.
class PolicyShape {
public:
  explicit PolicyShape(const pb::GymnasiumParams& params)
      : spaces_(nlohmann::json::parse(params.has_spaces() ? params.spaces() : "{}")),
        hidden_(params.hidden().begin(), params.hidden().end()),
        bias_(params.has_bias() ? params.bias() : !hidden_.empty()) {}

  [[nodiscard]] std::size_t inputs() const { return spaces_.value("inputs", std::size_t{0}); }

  /// What troupe.Policy needs in order to use the parameters.
  [[nodiscard]] nlohmann::json description() const {
    return {{"spaces", spaces_}, {"hidden", hidden_}, {"bias", bias_}};
  }

  [[nodiscard]] std::size_t dimension() const {
    std::size_t count = 0;
    std::size_t before = inputs();
    for (const std::size_t width : hidden_) {
      count += size_of_layer(std::exchange(before, width), width);
    }
    return count + size_of_layer(before, spaces_.value("outputs", std::size_t{0}));
  }

  /// The last layer stays at zero, as all of a linear policy does.
  void initialize(std::uint64_t seed, std::span<float> parameters) const {
    std::size_t before = inputs();
    for (std::size_t layer = 0; layer < hidden_.size(); before = hidden_[layer++]) {
      noise::add_initial(seed, layer, 1 / std::sqrt(static_cast<float>(before)),
                         parameters.first(before * hidden_[layer]));
      parameters = parameters.subspan(size_of_layer(before, hidden_[layer]));
    }
  }

private:
  [[nodiscard]] std::size_t size_of_layer(std::size_t before, std::size_t width) const {
    return (before + (bias_ ? 1 : 0)) * width;
  }

  nlohmann::json spaces_;
  std::vector<std::size_t> hidden_;
  bool bias_;
};

/// As the class Task in _gymnasium.py takes it.
nlohmann::json task_of(const pb::GymnasiumParams& params) {
  return {{"env", params.env()},
          {"factory", params.factory()},
          {"args", nlohmann::json::parse(params.has_args() ? params.args() : "{}")},
          {"max_steps", params.max_steps()},
          {"episodes", params.episodes()},
          {"shift", params.shift()},
          {"policy", PolicyShape(params).description()}};
}

pb::PythonParams as_python_params(const pb::GymnasiumParams& params) {
  const PolicyShape shape(params);
  pb::PythonParams python;
  python.set_factory("_troupe._gymnasium:Task");
  python.set_report("_troupe._gymnasium:report");
  python.set_args(nlohmann::json{{"task", task_of(params)}}.dump());
  python.set_dimension(shape.dimension());
  if (params.normalize()) {
    python.set_observations(static_cast<std::uint32_t>(shape.inputs()));
  }
  python.set_interpreter(params.interpreter());
  python.set_setup_timeout(params.setup_timeout());
  return python;
}

class GymnasiumObjective final : public PythonObjective {
public:
  explicit GymnasiumObjective(pb::GymnasiumParams params)
      : PythonObjective(as_python_params(params)),
        settings_(std::move(params)),
        shape_(settings_) {}

  [[nodiscard]] Result<Survey> survey(
      const Path& /*folder*/,
      const std::function<Result<const Workplace*>()>& workplace) const override {
    if (settings_.has_spaces()) {
      return Survey();
    }
    const Workplace& place = *TRY(workplace());
    Interpreter python(place);
    Instant deadline = Clock::now() + from_seconds(settings_.setup_timeout());
    const Result<> started = python.start({.command = settings_.interpreter(),
                                           .module = "_gymnasium",
                                           .settings = task_of(settings_),
                                           .needs_numpy = true},
                                          deadline);
    if (!started && python.timed_out()) {
      return fail("making the environment timed out after {} (the objective's setup_timeout)",
                  format_seconds(settings_.setup_timeout()));
    }
    TRY(started);
    // It plays one whole episode at most, and the beginnings of a few more.
    deadline = Clock::now() +
               (place.timeout ? 5 * *place.timeout : from_seconds(settings_.setup_timeout()));
    const auto found = python.call("survey", nlohmann::json::array(), [&] { return deadline; });
    if (!found && python.timed_out()) {
      return fail(
          "the environment hangs, or its episode never ends; set max_steps, or raise "
          "train.timeout");
    }
    pb::GymnasiumParams completed = settings_;
    completed.set_spaces(TRY(found).at("spaces").dump());
    return Survey{completed.SerializeAsString(), found->at("warnings")};
  }

  [[nodiscard]] std::string layout() const override {
    return "gymnasium " + shape_.description().dump();
  }

  void initialize(std::uint64_t seed, std::span<float> parameters) const override {
    shape_.initialize(seed, parameters);
  }

  [[nodiscard]] std::vector<Source> sources(const Path& folder) const override {
    // A name such as `my_module:Maze-v0` makes gymnasium import that module.
    const bool imports = settings_.has_factory() || contains(settings_.env(), ':');
    return !imports ? std::vector<Source>()
                    : python_sources(folder, {settings_.has_factory()
                                                  ? std::pair("factory", settings_.factory())
                                                  : std::pair("env", settings_.env())});
  }

private:
  pb::GymnasiumParams settings_;
  PolicyShape shape_;
};

}  // namespace

void register_gymnasium_objective(Registry& registry) {
  registry.add<Objective, pb::GymnasiumParams>(
      "gymnasium", [](const pb::GymnasiumParams& params) -> Result<std::unique_ptr<Objective>> {
        if (params.has_env() == params.has_factory()) {
          return bad_setting(params.has_factory() ? "factory" : "env",
                             "set exactly one of 'env' and 'factory', such as env: CartPole-v1");
        }
        TRY(params.has_factory() ? check_python_reference("factory", params.factory())
                                 : Result<>());
        return std::make_unique<GymnasiumObjective>(params);
      });
}

}  // namespace troupe
