// A program of its own, which sends the leaderboard a score and prints all of them.
#include "named_service.hpp"

namespace {

troupe::Result<> submit(const board::Score& score) {
  const auto pool = TROUPE_TRY(troupe::connect({.run = "leaderboard"}));
  const auto leaderboard = TROUPE_TRY(pool->find<Ranks>("leaderboard"));
  const board::Scores scores = TROUPE_TRY(leaderboard.request(score).get());
  for (const auto& [model, value] : std::map(scores.best().begin(), scores.best().end())) {
    fmt::print("{} {}\n", model, value);
  }
  return {};
}

}  // namespace

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  char* end = nullptr;
  board::Score score;
  score.set_value(argc == 3 ? std::strtod(argv[2], &end) : 0);
  if (end == nullptr || end == argv[2] || *end != '\0') {
    fmt::print(stderr, "usage: submit_score MODEL SCORE\n");
    return 2;
  }
  score.set_model(argv[1]);
  const troupe::Result<> submitted = submit(score);
  if (!submitted) {
    fmt::print(stderr, "{}\n", submitted.error().text());
  }
  return submitted ? 0 : 1;
}
