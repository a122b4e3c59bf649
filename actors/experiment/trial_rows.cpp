#include "actors/experiment/trial_rows.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "actors/base/text.hpp"

namespace troupe {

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
