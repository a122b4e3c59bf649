#include "actors/tuner/tuner.hpp"

#include "actors/runtime/actor.hpp"
#include "actors/tuner/study.hpp"

namespace troupe {
namespace {

/// Fits its models on a thread of its own, so that no job waits for them.
class TunerActor final : public Actor<Tuner> {
public:
  TunerActor(caf::actor_config& config, Services& node, const pb::Run& run, TrialSource store)
      : Actor(config, node),
        store_(std::move(store)),
        state_(std::make_shared<State>(State{run.spec(), {}})) {
    unread_.set_run(run.id());
    unread_.set_whole(true);
  }

  const char* name() const override { return "tuner"; }

private:
  struct State {
    pb::RunSpec spec;
    std::optional<Study> study;
  };

  Behavior make_behavior() override {
    thread_ = make_executor("tuner");
    return {[this](pb::TunerQuestion& question) -> Later<pb::TunerAdvice> {
      answer(std::move(question), answer_later<pb::TunerAdvice>());
      return {};
    }};
  }

  /// Before the first answer, the study gets the stored trials, a page at a time.
  void answer(pb::TunerQuestion question, const Answer<pb::TunerAdvice>& then) {
    if (!store_) {
      with_study<pb::TunerAdvice>(
          [asked = std::move(question)](Study& study) { return study.advise(asked); }, then);
      return;
    }
    const auto take_page = [=, this](Result<pb::TrialPage> page) {
      if (!page) {
        then(Failure(page.error()));
        return;
      }
      *unread_.mutable_after() = page->next();
      if (!page->more()) {
        store_ = nullptr;
      }
      with_study<pb::Done>(
          [rows = std::move(*page)](Study& study) {
            study.recall(rows);
            return pb::Done();
          },
          [=, this](const Result<pb::Done>& taken) {
            taken ? answer(question, then) : then(Failure(taken.error()));
          });
    };
    ask<pb::TrialPage>(store_, store_policy, take_page, unread_);
  }

  template <class Reply, class Work>
  void with_study(Work work, const Answer<Reply>& then) {
    offload(
        *thread_,
        [state = state_, &registry = services().registry,
         work = std::move(work)]() -> Result<Reply> {
          if (!state->study) {
            state->study.emplace(TRY(Study::of(state->spec, registry)));
          }
          return work(*state->study);
        },
        then);
  }

  void release() override {
    thread_.reset();
    store_ = nullptr;
  }

  /// Null once all of its rows have been read.
  TrialSource store_;
  pb::ListTrials unread_;
  std::shared_ptr<State> state_;
  std::unique_ptr<Executor> thread_;
};

}  // namespace

Tuner spawn_tuner(Services& services, const pb::Run& run, const TrialSource& store) {
  return services.system.spawn<TunerActor>(services, run, store);
}

}  // namespace troupe
