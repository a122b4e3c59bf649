#include "apps/reports/context_report.hpp"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "actors/base/machine.hpp"
#include "actors/base/text.hpp"
#include "actors/experiment/run_record.hpp"
#include "actors/experiment/sweep.hpp"
#include "actors/store/files/folder.hpp"
#include "apps/reports/table.hpp"

namespace troupe {
namespace {

using Record = pb::AttemptRecord;

std::string stage_of(const pb::Run& run) {
  return lower_case(pb::JobContext::Stage_Name(is_active(run) ? run.job().context().stage()
                                                              : pb::JobContext::STOPPED));
}

std::string reason_of(const Record& record) {
  return lower_case(Record::Reason_Name(record.reason()));
}

Json action_as_json(Record::Action action) {
  return action == Record::NONE ? Json() : Json(lower_case(Record::Action_Name(action)));
}

/// What followed from an attempt. Nothing did if the run was stopped there.
Record::Action action_after(const Record& record, const pb::Run& run) {
  const bool is_last = &record == &*run.job().context().history().rbegin();
  const bool goes_on = is_active(run) || !is_last || record.action() == Record::ABORT;
  return goes_on && record.reason() != Record::STOPPED ? record.action() : Record::NONE;
}

Json members_as_json(const Record& record) {
  Json members = Json::array();
  for (const pb::Member& member : record.members()) {
    members.push_back(
        {{"name", member.node()}, {"first_rank", member.first_rank()}, {"ranks", member.ranks()}});
  }
  return members;
}

Json attempt_as_json(const Record& record, const pb::Run& run) {
  const auto when = [](bool known, const auto& value) { return known ? Json(value) : Json(); };
  const bool ended = record.ended() > 0;
  return {{"attempt", record.attempt()},
          {"nodes", members_as_json(record)},
          {"started", record.started()},
          {"ended", when(ended, record.ended())},
          {"step", when(record.has_step(), record.step())},
          {"reason", when(ended, reason_of(record))},
          {"action", action_as_json(action_after(record, run))},
          {"rank", when(record.has_rank(), record.rank())},
          {"node", when(record.has_rank(), record.node())},
          {"exit_code", when(record.has_exit_code(), record.exit_code())},
          {"message", when(!record.text().empty(), record.text())},
          {"seconds_lost", record.seconds_lost()}};
}

std::string history_table(const pb::Run& run) {
  std::vector<std::vector<std::string>> rows{
      {"ATTEMPT", "NODES", "TIME", "STEP", "ENDED", "LOST", "THEN", ""}};
  for (const Record& record : run.job().context().history()) {
    const bool ended = record.ended() > 0;
    const Record::Action action = action_after(record, run);
    rows.push_back({std::to_string(record.attempt()), std::to_string(record.members_size()),
                    ended ? format_seconds(record.ended() - record.started()) : "",
                    record.has_step() ? std::to_string(record.step()) : "",
                    ended ? replace_all(reason_of(record), "_", " ") : "",
                    record.seconds_lost() > 0 ? format_seconds(record.seconds_lost()) : "",
                    action == Record::NONE
                        ? ""
                        : replace_all(lower_case(Record::Action_Name(action)), "_", " "),
                    record.text().substr(0, record.text().find('\n'))});
  }
  return indent(format_table(rows)) + '\n';
}

template <class Map>
auto sorted(const Map& map) {
  return std::map<std::string, typename Map::mapped_type>(map.begin(), map.end());
}

}  // namespace

std::optional<double> goodput_of(const pb::Run& run) {
  const pb::JobContext& context = run.job().context();
  const bool behind = context.behind_since() > 0;
  const double end = is_active(run) && (behind || !context.has_step())
                         ? std::max(wall_time(), context.until())
                         : context.until();
  const double lost = context.seconds_lost() + (behind ? end - context.behind_since() : 0);
  // Without steps, nobody knows how much of its work a restart made it do again.
  const bool unknown = !context.has_step() && lost > 0;
  if (context.began() == 0 || end <= context.began() || unknown) {
    return std::nullopt;
  }
  return std::clamp(1 - lost / (end - context.began()), 0.0, 1.0);
}

std::string checkpoint_of(const pb::Run& run) {
  return Path(run.folder()) / saves_path({.best = run.job().has_best()}) /
         save_name(run.job().context().checkpoint());
}

Json context_as_json(const pb::Run& run) {
  const pb::JobContext& context = run.job().context();
  Json attempts = Json::array();
  for (const Record& record : context.history()) {
    attempts.push_back(attempt_as_json(record, run));
  }
  const std::optional<double> goodput = goodput_of(run);
  return {{"stage", stage_of(run)},
          {"nodes", attempts.empty() ? Json::array() : attempts.back()["nodes"]},
          {"pending_action", action_as_json(is_active(run) ? context.pending() : Record::NONE)},
          {"step", context.has_step() ? Json(context.step()) : Json()},
          {"metrics", sorted(context.metrics())},
          {"goodput", goodput ? Json(*goodput) : Json()},
          {"seconds_lost", context.seconds_lost()},
          {"checkpoint", context.has_checkpoint() ? Json{{"step", context.checkpoint().step()},
                                                         {"parts", context.checkpoint().parts()},
                                                         {"folder", checkpoint_of(run)}}
                                                  : Json()},
          {"quarantined", sorted(context.quarantined())},
          {"attempts", attempts}};
}

std::string context_as_text(const pb::Run& run) {
  const pb::JobContext& context = run.job().context();
  if (context.history().empty()) {
    return "";
  }
  std::string text = is_active(run) ? fmt::format("  stage: {}\n", stage_of(run)) : "";
  std::vector<std::string> members;
  for (const pb::Member& member : context.history().rbegin()->members()) {
    const std::uint32_t last = member.first_rank() + member.ranks() - 1;
    members.push_back(member.ranks() == 1 ? fmt::format("{} (rank {})", member.node(), last)
                                          : fmt::format("{} (ranks {}-{})", member.node(),
                                                        member.first_rank(), last));
  }
  text += fmt::format("  nodes: {}\n", fmt::join(members, ", "));
  if (context.has_step()) {
    // The values are the latest attempt's, which may not have caught up.
    const Record& attempt = *context.history().rbegin();
    text += attempt.has_step() && attempt.step() < context.step()
                ? fmt::format("  step: {} (the furthest was {})", attempt.step(), context.step())
                : fmt::format("  step: {}", context.step());
    for (const auto& [name, value] : sorted(context.metrics())) {
      text += fmt::format(", {} {:.6g}", name, value);
    }
    text += '\n';
  }
  if (const auto goodput = goodput_of(run); goodput && context.has_step()) {
    text += fmt::format("  goodput: {:.1f}%, with {} lost\n", 100 * *goodput,
                        format_seconds(context.seconds_lost()));
  }
  if (context.has_checkpoint()) {
    text += fmt::format("  checkpoint: step {}, in {}\n", context.checkpoint().step(),
                        checkpoint_of(run));
  }
  for (const auto& [node, why] : sorted(context.quarantined())) {
    text += fmt::format("  quarantined: {}, as {}\n", node, why.substr(0, why.find('\n')));
  }
  return text + (context.history_size() > 1 ? history_table(run) : "");
}

}  // namespace troupe
