#include "actors/experiment/trial_rows.hpp"

#include <fmt/core.h>

#include <algorithm>

#include <array>
#include <cmath>
#include <ranges>
#include "actors/base/text.hpp"

namespace troupe {
namespace {

/// The mean over the repeats of what `pick` gives for each.
template <class Pick>
double mean_of(std::span<const pb::Trial> repeats, const Pick& pick) {
  double sum = 0;
  for (const pb::Trial& repeat : repeats) {
    sum += pick(repeat);
  }
  return sum / static_cast<double>(repeats.size());
}

void average_values(std::span<const pb::Trial> repeats, pb::Trial& point) {
  const auto count = static_cast<double>(repeats.size());
  const int values = std::ranges::min(repeats | std::views::transform(&pb::Trial::values_size));
  point.clear_values();
  for (int i = 0; i < values; ++i) {
    const double mean = mean_of(repeats, [&](const pb::Trial& one) { return one.values(i); });
    const double squares =
        mean_of(repeats, [&](const pb::Trial& one) { return std::pow(one.values(i) - mean, 2); });
    point.add_values(mean);
    point.add_spread(std::sqrt(squares * count / (count - 1)));
  }
  const int stages = std::ranges::min(repeats | std::views::transform(&pb::Trial::stages_size));
  point.mutable_stages()->DeleteSubrange(stages, point.stages_size() - stages);
  for (int stage = 0; stage < stages; ++stage) {
    for (int i = 0; i < point.stages(stage).values_size(); ++i) {
      point.mutable_stages(stage)->set_values(
          i, mean_of(repeats, [&](const pb::Trial& one) { return one.stages(stage).values(i); }));
    }
  }
  point.clear_recorded();
  for (const auto& entry : repeats.front().recorded()) {
    const std::string& name = entry.first;
    if (std::ranges::all_of(repeats,
                            [&](const pb::Trial& one) { return one.recorded().contains(name); })) {
      (*point.mutable_recorded())[name] =
          mean_of(repeats, [&](const pb::Trial& one) { return one.recorded().at(name); });
    }
  }
}

pb::Trial merged(std::span<const pb::Trial> repeats) {
  // The point has the first of these statuses that any repeat has.
  constexpr std::array precedence{pb::Run::RUNNING,  pb::Run::QUEUED,    pb::Run::INTERRUPTED,
                                  pb::Run::FAILED,   pb::Run::CANCELLED, pb::Run::STOPPED,
                                  pb::Run::SUCCEEDED};
  const pb::Trial& deciding = *std::ranges::min_element(repeats, {}, [&](const pb::Trial& one) {
    return std::ranges::find(precedence, one.status());
  });
  pb::Trial point = repeats.front();
  point.set_status(deciding.status());
  point.set_error(deciding.error());
  point.set_out_of_memory(deciding.out_of_memory());
  point.set_shared_model(std::ranges::any_of(repeats, &pb::Trial::shared_model));
  point.clear_seconds();
  for (const pb::Trial& repeat : repeats) {
    point.set_seconds(point.seconds() + repeat.seconds());
    pb::Trial& outcome = *point.add_repeats();
    outcome.set_id(repeat.id());
    outcome.set_status(repeat.status());
    *outcome.mutable_values() = repeat.values();
  }
  average_values(repeats, point);
  return point;
}

}  // namespace

std::vector<pb::Trial> merge_repeats(std::span<const pb::Trial> trials) {
  std::vector<pb::Trial> points;
  for (std::size_t count = 0; !trials.empty(); trials = trials.subspan(count)) {
    for (count = 1; count < trials.size() && trials[count].repeat() > 0;) {
      ++count;
    }
    points.push_back(count == 1 ? trials.front() : merged(trials.first(count)));
  }
  return points;
}

void count_statuses(std::string_view statuses, pb::JobResult& job) {
  job.clear_counts();
  for (int status = 0; status <= pb::Run::Status_MAX; ++status) {
    job.add_counts(std::ranges::count(statuses, static_cast<char>(status)));
  }
}

std::uint64_t trials_with(const pb::JobResult& job, pb::Run::Status status) {
  return status < job.counts_size() ? job.counts(status) : 0;
}

pb::Trial packed(pb::Trial trial) {
  pb::Trial choice;
  choice.mutable_point()->Swap(trial.mutable_point());
  choice.mutable_derived()->Swap(trial.mutable_derived());
  choice.mutable_args()->Swap(trial.mutable_args());
  choice.mutable_edits()->Swap(trial.mutable_edits());
  choice.mutable_memo()->Swap(trial.mutable_memo());
  trial.clear_point();
  trial.clear_derived();
  // Clearing the readings would keep their memory.
  google::protobuf::RepeatedPtrField<pb::Reading>().Swap(trial.mutable_readings());
  trial.set_packed(choice.SerializeAsString());
  return trial;
}

pb::Trial unpacked(const pb::Trial& trial) {
  pb::Trial whole = trial;
  whole.clear_packed();
  whole.MergeFromString(trial.packed());
  return whole;
}

pb::TrialRecord summary_of(const pb::TrialRecord& record) {
  constexpr std::size_t longest_error = 300;
  pb::TrialRecord summary = record;
  summary.clear_context();
  summary.clear_readings();
  if (!record.has_trial()) {
    return summary;
  }
  summary.clear_error();
  pb::Trial& trial = *summary.mutable_trial();
  trial.clear_memo();
  trial.clear_edits();
  if (const std::string& error = record.trial().error(); error.size() > longest_error) {
    trial.set_error(fmt::format("{}\n  {}",
                                error.substr(0, std::min(error.find('\n'), longest_error)),
                                last_line(error).substr(0, longest_error)));
  }
  trial = packed(trial);
  return summary;
}

Result<> for_each_trial(const TrialPages& pages, pb::ListTrials& request,
                        const std::function<void(pb::TrialRecord&)>& visit) {
  for (bool more = true; more;) {
    pb::TrialPage page = TRY(pages(request));
    std::ranges::for_each(*page.mutable_records(), visit);
    *request.mutable_after() = page.next();
    more = page.more();
  }
  return {};
}

}  // namespace troupe
