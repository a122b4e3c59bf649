#include "actors/tuner/tuner.hpp"

#include "actors/runtime/actor.hpp"
#include "actors/tuner/study.hpp"

namespace troupe {
namespace {

/// Fits its models on a thread of its own, so that no job waits for them.
class TunerActor final : public Actor<Tuner> {
public:
  TunerActor(caf::actor_config& config, Services& node, pb::RunSpec spec)
      : Actor(config, node), state_(std::make_shared<State>(State{std::move(spec), {}})) {}

  const char* name() const override { return "tuner"; }

private:
  struct State {
    pb::RunSpec spec;
    std::optional<Study> study;
  };

  Behavior make_behavior() override {
    thread_ = make_executor("tuner");
    return {[this](pb::TunerQuestion& question) -> Later<pb::TunerAdvice> {
      offload(
          *thread_,
          [state = state_, &registry = services().registry,
           asked = std::move(question)]() -> Result<pb::TunerAdvice> {
            Study& study = state->study
                               ? *state->study
                               : state->study.emplace(TRY(Study::of(state->spec, registry)));
            return study.advise(asked);
          },
          answer_later<pb::TunerAdvice>());
      return {};
    }};
  }

  void release() override { thread_.reset(); }

  std::shared_ptr<State> state_;
  std::unique_ptr<Executor> thread_;
};

}  // namespace

Tuner spawn_tuner(Services& services, pb::RunSpec spec) {
  return services.system.spawn<TunerActor>(services, std::move(spec));
}

}  // namespace troupe
