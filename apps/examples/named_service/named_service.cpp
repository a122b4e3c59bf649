// A leaderboard that stays up after the run that has started it.
#include "named_service.hpp"

struct Leaderboard {
  board::Scores scores;

  board::Scores handle(const board::Score& score) {
    auto& best = *scores.mutable_best();
    double& value = best.insert({score.model(), score.value()}).first->second;
    value = std::max(value, score.value());
    return scores;
  }

  // With these two, a score that has been answered survives the death of any process.
  board::Scores save() const { return scores; }
  void restore(const board::Scores& saved) { scores = saved; }
};

struct StartLeaderboard {
  static troupe::Result<board::Scores> run(troupe::ActorPool& pool) {
    TROUPE_TRY(pool.spawn<Ranks>("leaderboard", troupe::NoParams(),
                                 {.name = "leaderboard", .detached = true}));
    return board::Scores();
  }
};

TROUPE_PLUGIN(registry) {
  troupe::add_actor<Leaderboard, Ranks>(registry, "leaderboard");
  troupe::add_driver<StartLeaderboard>(registry, "start_leaderboard");
}
