#include "actors/trainer/learner.hpp"

#include "actors/base/hash.hpp"
#include "actors/base/machine.hpp"
#include "actors/host/access.hpp"
#include "actors/process/workplace.hpp"
#include "actors/trainer/publisher.hpp"

namespace troupe {
namespace {

constexpr std::size_t max_output_per_step = std::size_t{64} << 10;

/// State fits only the schedule that saved it, and for `python` or `actor` the params say which
/// that is.
std::string identity_of(const pb::Part& schedule) {
  return schedule.type() + ' ' + to_hex(sha256({schedule.params()}));
}

template <class Call>
auto from_schedule(Call call) {
  auto result = without_throwing(call);
  if (!result) {
    result.error().message.insert(0, "the learning-rate schedule failed: ");
  }
  return result;
}

}  // namespace

Result<std::unique_ptr<Schedule>> make_schedule(const Registry& registry, const pb::Train& train,
                                                std::vector<std::string>* warnings) {
  if (!train.has_lr_schedule()) {
    return nullptr;
  }
  auto schedule = TRY(registry.make<Schedule>(train.lr_schedule()));
  auto found = TRY(schedule->attach({TRY(registry.make<Optimizer>(train.optimizer()))->base()}));
  if (warnings != nullptr) {
    *warnings = std::move(found);
  }
  return schedule;
}

Learner::Learner(const Registry& registry, pb::WorkerParams params,
                 std::unique_ptr<Schedule> schedule, std::shared_ptr<ActorPool> pool,
                 std::shared_ptr<HostAccess> host)
    : registry_(registry),
      params_(std::move(params)),
      pool_(std::move(pool)),
      host_(std::move(host)),
      schedule_(std::move(schedule)) {
  workplace_.pool = pool_.get();
  workplace_.print = [this](std::string_view text) {
    output_ += text.substr(0, max_output_per_step - output_.size());
  };
}

Result<Learner::Stepped> Learner::load(pb::Checkpoint checkpoint) {
  const pb::Experiment& experiment = params_.experiment();

  model_ = std::make_unique<Model>(
      TRY(Model::restore(registry_, experiment, std::move(*checkpoint.mutable_model()))));
  step_size_ = model_->base_step_size();
  if (schedule_) {
    TRY(from_schedule([&] { return start_schedule(checkpoint); }));
  }
  return describe(std::nullopt, {});
}

Result<> Learner::start_schedule(const pb::Checkpoint& checkpoint) {
  if (schedule_->blocks()) {
    TRY(furnish(workplace_, params_));
  }
  const bool same_type =
      checkpoint.schedule_type() == identity_of(params_.experiment().train().lr_schedule());
  step_size_ = TRY(schedule_->start(workplace_, model_->parameters().version,
                                    same_type ? checkpoint.schedule_state() : ""));
  return {};
}

Result<Learner::Stepped> Learner::step(pb::Update update, double mean_reward, State state) {
  // Checked only now, since the rate that follows a run's last update is never used.
  TRY(check_step_size(step_size_, model_->parameters().version));
  update.set_from_version(model_->parameters().version);
  update.set_lr(step_size_.lr);
  if (step_size_.momentum) {
    update.set_momentum(*step_size_.momentum);
  }
  static const std::size_t cpus = usable_cpus();
  TRY(model_->apply(update, std::min(state.idle_threads, cpus)));
  if (schedule_) {
    step_size_ = TRY(from_schedule([&] { return schedule_->step(mean_reward); }));
  }
  return describe(std::move(update), state);
}

Result<Hold> Learner::save(pb::Checkpoint& checkpoint) {
  if (schedule_) {
    checkpoint.set_schedule_type(identity_of(params_.experiment().train().lr_schedule()));
    checkpoint.set_schedule_state(TRY(from_schedule([&] { return schedule_->save(); })));
  }
  ModelCopy copy = TRY(model_copy());
  *checkpoint.mutable_model() = std::move(copy.state);
  return std::move(copy.object);
}

Result<ModelCopy> Learner::model_copy() const {
  ModelCopy copy;
  if (!host_ || model_->parameters().values->size() <= max_inline_dimension) {
    model_->save(copy.state);
    return copy;
  }
  const Fd file = TRY(memory_file("troupe-model"));
  TRY(model_->save(copy.state, file));
  pb::StoredModel& stored = *copy.state.mutable_stored();
  copy.object = TRY(host_->put_file(
      file, stored.parameters_size() + stored.optimizer_size() + stored.strategy_size()));
  stored.set_object(*copy.object);
  stored.set_store(host_->site().objects().name());
  return copy;
}

Learner::Stepped Learner::describe(std::optional<pb::Update> update, State state) {
  const bool replicated =
      state.has_others && model_->parameters().values->size() > Publisher::max_sent_whole;
  return {model_->parameters(), replicated ? model_->fingerprint() : 0, std::move(update),
          std::exchange(output_, {})};
}

}  // namespace troupe
