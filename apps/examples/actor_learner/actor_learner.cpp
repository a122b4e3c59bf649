// Explorers try the latest weights at their own pace, while a learner improves and publishes them.
#include <troupe/troupe.hpp>

#include <random>

#include "actor_learner.pb.h"

using Learns = troupe::Interface<troupe::Once<al::Train, al::Report>,
                                 troupe::Once<al::Experience, al::Policy>>;
using Explores = troupe::Interface<>;

/// Stands for an environment: the best value of every weight is 1.
class Explorer {
public:
  Explorer(const al::ExplorerParams& params, troupe::Context& context)
      : context_(context),
        learner_(context.actor<Learns>(params.learner()).value()),
        random_(params.seed()) {
    report({});
  }

private:
  void report(const al::Experience& experience) {
    learner_.request(experience).then([this](const troupe::Result<al::Policy>& policy) {
      // All explorers on a node read the one copy that is in its shared memory.
      const troupe::View view = context_.get(policy.value().weights()).value();
      const std::span weights = view.as<float>();
      const std::size_t count = weights.size() / 20;
      al::Experience next;
      next.set_first(static_cast<std::uint32_t>(random_() % 20 * count));
      for (const float weight : weights.subspan(next.first(), count)) {
        next.add_gradient(weight - 1);
      }
      report(next);
    });
  }

  troupe::Context& context_;
  troupe::ActorRef<Learns> learner_;
  std::mt19937 random_;
};

struct Learner {
  al::Params params;
  std::vector<float> weights = std::vector<float>(params.weights());
  std::uint32_t updates = 0;
  std::optional<troupe::Object> published = {};
  std::optional<troupe::Responder<al::Report>> done = {};

  // The explorers are its children, so they end with it, and their failures are its own.
  void handle(const al::Train& /*request*/, troupe::Context& context,
              const troupe::Responder<al::Report>& respond) {
    done = respond;
    al::ExplorerParams explorer;
    explorer.set_learner(context.address());
    for (; explorer.seed() < params.explorers(); explorer.set_seed(explorer.seed() + 1)) {
      const std::string name = fmt::format("explorer-{}", explorer.seed());
      context.spawn_async<Explores>("explorer", explorer, {.start_afresh = true, .name = name});
    }
  }

  al::Policy handle(const al::Experience& experience, troupe::Context& context) {
    for (int i = 0; i < experience.gradient_size(); ++i) {
      weights.at(experience.first() + i) -= 0.3F * experience.gradient(i);
    }
    if (updates++ % 10 == 0) {
      published = context.put(weights).value();
    }
    if (done && updates == params.updates()) {
      al::Report report;
      report.set_updates(updates);
      for (const float weight : weights) {
        report.set_loss(report.loss() + std::pow(weight - 1, 2) / params.weights());
      }
      (*done)(report);
    }
    al::Policy policy;
    policy.set_weights(published ? published->id() : "");
    return policy;
  }
};

struct Training {
  al::Params params;

  troupe::Result<al::Report> run(troupe::ActorPool& pool) const {
    const auto learner = pool.spawn_async<Learns>("learner", params);
    return learner.request(al::Train(), std::chrono::hours(1)).get();
  }
};

TROUPE_PLUGIN(registry) {
  troupe::add_actor<Explorer, Explores, al::ExplorerParams>(registry, "explorer");
  troupe::add_actor<Learner, Learns, al::Params>(registry, "learner");
  troupe::add_driver<Training, al::Params>(registry, "actor_learner");
}
