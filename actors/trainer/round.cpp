#include "actors/trainer/round.hpp"

#include <algorithm>
#include <cmath>

namespace troupe {

Round Round::of(Purpose purpose, std::vector<Evaluation> evaluations, const Corpus& corpus) {
  std::ranges::stable_sort(evaluations, std::greater(), &Evaluation::item);
  Round round{purpose, static_cast<std::uint32_t>(evaluations.size()), std::move(evaluations)};
  for (const Evaluation& evaluation : round.evaluations) {
    if (evaluation.item) {
      round.weights.push_back(corpus.weight(*evaluation.item));
    }
  }
  return round;
}

void Round::note_figures(const pb::BatchResult& result, std::uint32_t first) {
  // An evaluation that was dealt twice counts once.
  for (const pb::EvaluationFigure& figure : result.figures()) {
    figures.try_emplace({first + figure.offset(), figure.name()}, figure.value());
  }
}

std::map<std::string, Round::Sum> Round::sum_figures(std::span<const double> values) const {
  std::map<std::string, Sum> sums;
  for (const auto& [key, value] : figures) {
    if (const auto& [evaluation, name] = key;
        evaluation < values.size() && !std::isnan(values[evaluation])) {
      sums[name].total += value;
      ++sums[name].count;
    }
  }
  return sums;
}

void Round::describe(pb::Batch& batch, const Corpus& corpus) const {
  batch.set_report(purpose == Purpose::report && batch.count() > 0);
  if (evaluations.empty() || batch.count() == 0) {
    return;
  }
  for (const auto& [subject, item] : std::span(evaluations).subspan(batch.first(), batch.count())) {
    pb::Evaluation& evaluation = *batch.add_evaluations();
    if (purpose == Purpose::baselines) {
      evaluation.set_baseline(true);
    } else if (purpose == Purpose::generation) {
      evaluation.set_candidate(subject);
    } else {
      evaluation.set_center_seed(subject);
    }
    if (item) {
      evaluation.set_item(corpus[*item].name());
    }
  }
}

}  // namespace troupe
