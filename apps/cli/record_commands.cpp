// The commands that look at runs: status, actors, best, logs, report and wait.

#include <fmt/chrono.h>

#include <nlohmann/json.hpp>

#include <algorithm>

#include <numeric>
#include "actors/base/machine.hpp"
#include "actors/base/text.hpp"
#include "actors/experiment/run_record.hpp"
#include "actors/experiment/sweep.hpp"
#include "actors/tuner/ranking.hpp"
#include "apps/cli/commands.hpp"
#include "apps/cli/records.hpp"
#include "apps/dashboard/report.hpp"
#include "apps/reports/archive.hpp"
#include "apps/reports/job_report.hpp"
#include "apps/reports/rerun_command.hpp"
#include "apps/reports/run_report.hpp"
#include "apps/reports/search_report.hpp"
#include "apps/reports/table.hpp"

namespace troupe {
namespace {

std::string time_of(double seconds) {
  return fmt::format("{:%Y-%m-%d %H:%M:%S}", fmt::localtime(static_cast<std::time_t>(seconds)));
}

std::string details_of(const pb::Run& run, const Trials& trials) {
  std::string text = run_as_text(run, trials, 0);
  const auto add = [&](std::string_view name, const std::string& value) {
    text += value.empty() ? "" : fmt::format("  {}: {}\n", name, value);
  };
  add("waiting", run.waiting());
  add("error", run.error());
  add("submitted", time_of(run.submitted()));
  add("ended", run.ended() > 0 ? time_of(run.ended()) : "");
  add("folder", run.folder());
  for (const pb::PinnedInput& input : run.spec().pinned_inputs()) {
    add("input " + input.name(), input.run());
  }
  add("git commit", run.spec().git_commit());
  for (const pb::Location& place : run.places()) {
    std::string where =
        place.host() +
        (place.node().empty() || place.node() == place.host() ? "" : " as " + place.node());
    where += place.interpreter().empty() ? "" : ", " + place.interpreter();
    for (const pb::Device& device : place.devices()) {
      where += fmt::format(", {} {}", device.kind(), device.id());
    }
    add("ran on", where);
  }
  return text;
}

}  // namespace

Result<int> show_status(Process& process, const EndpointOptions& endpoint,
                        const RecordOptions& options) {
  Records records(process, endpoint);
  TRY(records.open(options));
  if (!options.run.empty()) {
    pb::Run run = TRY(records->find(options.run));
    const Trials trials = TRY(records->load(run));
    print_run(process.console(), run, trials, details_of(run, trials));
    return 0;
  }
  const std::vector<pb::Run> runs = TRY(records->list());
  std::vector<std::vector<std::string>> rows{{"RUN", "STATUS", "SUBMITTED", "TIME", ""}};
  for (const pb::Run& run : runs) {
    const double end = is_active(run) ? wall_time() : run.ended();
    rows.push_back(
        {run.id(), lower_case(pb::Run::Status_Name(run.status())), time_of(run.submitted()),
         end > 0 ? format_seconds(std::max(0.0, end - run.submitted())) : "", note_on(run)});
  }
  process.console().print_result(runs_as_json(runs),
                                 runs.empty() ? "There are no runs yet.\n" : format_table(rows));
  return 0;
}

Result<int> show_actors(Process& process, const EndpointOptions& endpoint,
                        const RecordOptions& options) {
  Records records(process, endpoint);
  TRY(records.open(options, Records::Use::active_run));
  std::vector<pb::Run> runs =
      options.run.empty() ? TRY(records->list()) : std::vector{TRY(records->find(options.run))};
  std::erase_if(runs, [](const pb::Run& run) {
    return !is_active(run) || run.spec().experiment().has_job();
  });
  Json actors = Json::array();
  std::vector<std::vector<std::string>> rows{
      {"RUN", "ID", "NAME", "TYPE", "NODE", "PID", "STATE", "RESTARTS", "QUEUED"}};
  for (const pb::Run& run : runs) {
    const Result<> listed = records.for_each_actor(run, [&](const pb::ActorList::Entry& actor) {
      const std::string id = fmt::format("{:016x}", actor.id());
      const bool placed = actor.pid() != 0;
      actors.push_back({{"run", run.id()},
                        {"id", id},
                        {"name", actor.name().empty() ? Json() : Json(actor.name())},
                        {"type", actor.type()},
                        {"node", placed ? Json(actor.node()) : Json()},
                        {"pid", placed ? Json(actor.pid()) : Json()},
                        {"state", actor.state()},
                        {"restarts", actor.restarts()},
                        {"queued", actor.queued()}});
      rows.push_back({run.id(), id, actor.name(), actor.type(), actor.node(),
                      placed ? std::to_string(actor.pid()) : "", actor.state(),
                      std::to_string(actor.restarts()), std::to_string(actor.queued())});
    });
    // A run that has ended meanwhile has none.
    if (!listed && is_active(TRY(records->find(records->key_of(run))))) {
      return Failure(listed.error());
    }
  }
  process.console().print_result({{"actors", actors}},
                                 actors.empty() ? "There are no actors.\n" : format_table(rows));
  return 0;
}

Result<int> show_best(Process& process, const EndpointOptions& endpoint,
                      const RecordOptions& options) {
  Records records(process, endpoint);
  TRY(records.open(options));
  pb::Run run = TRY(records->find(options.run));
  const Trials all = TRY(records->load(run));
  const std::vector<pb::Trial>& trials = all.searched();
  const pb::Tune& tune = run.spec().experiment().tune();
  if (tune.metric().empty()) {
    return bad_input("{} has no tune.metric, so none of it is best", run.id());
  }
  if (!options.csv.empty()) {
    TRY(write_file(options.csv, {trials_as_csv(run, trials)}));
  }
  const std::vector<const pb::Trial*> ranked = rank_trials(tune, trials);
  if (const auto spoilt = std::ranges::find_if(trials, spoils_the_search); spoilt != trials.end()) {
    return fail("{} has no best trial: {}", run.id(), spoilt->error());
  }
  if (ranked.empty()) {
    return fail("no trial of {} has succeeded", run.id());
  }
  const std::string command = command_for_trial(run, *ranked.front(), process.registry());
  Json best = trial_as_json(run, *ranked.front());
  best["command"] = command;
  Json json{{"best", best}, {"tune", {{"best", best}, {"importance", Json::object()}}}};
  std::string text = job_as_text(run, all);
  for (const char* heading = "  importance:"; const auto& [name, share] : importance(trials)) {
    json["tune"]["importance"][name] = share;
    text += fmt::format("{:<14}{:3.0f}% {}\n", std::exchange(heading, ""), 100 * share, name);
  }
  process.console().print_serialized(
      process.console().owes_json() ? whole_run_as_json(run, all, json) : "",
      fmt::format("{}Best{}: {}\n{}\n", text, run.status() == pb::Run::SUCCEEDED ? "" : " so far",
                  trial_line(run, *ranked.front()), command));
  return 0;
}

Result<int> show_logs(Process& process, const EndpointOptions& endpoint,
                      const RecordOptions& options) {
  Records records(process, endpoint);
  TRY(records.open(options, options.follow ? Records::Use::following : Records::Use::any_run));
  pb::Run run = TRY(records->find(options.run));
  const std::uint64_t trials = std::max(
      run.spec().trial_count(), std::reduce(run.job().counts().begin(), run.job().counts().end()));
  if (options.logs.trial && !options.logs.trial->best && options.logs.trial->trial >= trials) {
    return bad_input("{} has {}, counted from 0", run.id(), count_of(trials, "trial"));
  }
  LogReader reader(run, options.logs);
  LogPrinter printer(run, options.logs);
  std::map<LogName, std::string> texts;
  const auto step = [&]() -> Result<bool> {
    if (LogPrinter::closed()) {
      return fail("stdout is closed");
    }
    if (!LogPrinter::has_room()) {
      return true;
    }
    return reader.poll(records->files_of(run), [&](const LogName& log, std::string_view text) {
      process.console().owes_json() ? void(texts[log] += text) : printer.print(log, text);
    });
  };
  std::optional<Signal> signal;
  if (options.follow) {
    if (run.spec().experiment().has_tune() && !options.logs.trial) {
      reader.follow_trials(records->trials_of(run));
    }
    signal = TRY(records.follow(run, step));
    // A node that was lost may have sent a log after its trial had ended elsewhere.
    reader.follow_trials(nullptr);
  }
  while (!signal && !LogPrinter::closed() && TRY(step())) {
    signal = process.signal();
  }
  printer.finish();
  Json logs = Json::array();
  for (const auto& [log, text] : texts) {
    logs.push_back({{"trial", log.job.best ? Json("best") : Json(log.job.trial)},
                    {"attempt", log.attempt},
                    {"rank", log.rank},
                    {"text", text}});
  }
  process.console().print_result({{"id", run.id()}, {"logs", logs}}, "");
  return signal ? exit_status_for(*signal) : 0;
}

Result<int> write_report(Process& process, const EndpointOptions& endpoint,
                         const RecordOptions& options) {
  Records records(process, endpoint);
  RecordOptions first = options;
  first.run = options.runs.front();
  TRY(records.open(first));
  std::vector<std::string> ids;
  std::vector<std::string> keys;
  for (const std::string& name : options.runs) {
    const pb::Run run = TRY(records->find(name));
    ids.push_back(run.id());
    keys.push_back(records->key_of(run));
  }
  const bool one = ids.size() == 1;
  const std::string stem = one ? ids[0].substr(ids[0].rfind('/') + 1) : "comparison";
  const Path file = options.output.empty() ? stem + ".html" : options.output;
  TRY(write_file(file, {TRY(report_page(Api(records.take(), nullptr, process.registry()), keys))}));
  process.console().print_result(
      {{"id", ids[0]}, {"ids", ids}, {"file", std::filesystem::absolute(file).string()}},
      fmt::format("Wrote {}. It has {}, and the ends of {} logs.\n", file.string(),
                  one ? "the run's command" : "the runs' commands", one ? "its" : "their"));
  return 0;
}

Result<int> wait_for_run(Process& process, const EndpointOptions& endpoint,
                         const RecordOptions& options) {
  Records records(process, endpoint);
  TRY(records.open(options, Records::Use::following));
  pb::Run run = TRY(records->find(options.run));
  const std::optional<Signal> signal = TRY(records.follow(run, [] { return false; }));
  const Result<Trials> trials = records->load(run);
  if (!trials) {
    // The signal may have come while the coordinator was away.
    return signal ? Result<int>(exit_status_for(*signal)) : Failure(trials.error());
  }
  if (!signal) {
    records.fetch(run);
  }
  print_run(process.console(), run, *trials, run_as_text(run, *trials, 0));
  if (!run.error().empty()) {
    process.console().say("error: " + run.error());
  }
  return signal ? exit_status_for(*signal) : static_cast<int>(run.status() != pb::Run::SUCCEEDED);
}

}  // namespace troupe
