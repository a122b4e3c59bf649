#include <sys/ioctl.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include <algorithm>

#include <sys/prctl.h>
#include <csignal>
#include "actors/experiment/run_record.hpp"
#include "apps/cli/embedded_run.hpp"
#include "apps/cli/machine_commands.hpp"
#include "apps/cli/run_follower.hpp"

namespace troupe {
namespace {

constexpr std::size_t largest_function = std::size_t{512} << 20;

/// The output of a job of one process is shown as it is, so the job may draw on the terminal.
void lend_terminal(pb::RunSpec& spec) {
  const pb::Job& job = spec.experiment().job();
  const bool alone = job.has_command() && job.procs_per_node() == 1 &&
                     std::max(job.nodes().min(), job.nodes().max()) == 1;
  if (winsize size = {};
      alone && !spec.experiment().has_tune() && ::ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0) {
    pb::Terminal& terminal = *spec.mutable_terminal();
    terminal.set_on_stdout(true);
    terminal.set_on_stderr(::isatty(STDERR_FILENO) != 0);
    terminal.set_columns(size.ws_col);
    terminal.set_rows(size.ws_row);
  }
}

Result<> embed_coordinator(Process& process, CoordinatorClient& client,
                           const EndpointOptions& endpoint, const RunOptions& options,
                           const pb::RunSpec& spec) {
  const Path folder = folder_for(options, spec);
  TRY(process.become_coordinator(folder, TRY(parse_lease(options.lease))));
  TRY(serve_embedded_run(process, options.http, client, folder));
  if (spec.local() || !spec.experiment().has_job()) {
    // Looking for devices can take seconds.
    pb::NodeInfo info = competes_for_this_machine(spec) || spec.experiment().has_actor() ||
                                is_scarce(spec.experiment().pool().resources())
                            ? TRY(describe_this_node({}))
                            : bare_node();
    info.set_local(true);
    info.set_embedded(true);
    // The store beside it has every chunk already.
    TRY(TRY(process.become_node(info, folder / "node", 0))->join());
  }
  if (spec.traits().own_machines()) {
    const Endpoint opened =
        TRY(open_node_group_port(process.coordinator(), endpoint, options, spec, folder));
    process.console().announce(fmt::format(
        "Listening on {} for the {} pool's workers. It admits only those with the key in {}.",
        opened.address.text(), spec.experiment().pool().type(), opened.key_file.string()));
  } else if (!spec.local()) {
    const auto opened = open_port(process.coordinator(), CoordinatorKind::embedded,
                                  {options.listen, options.advertise}, folder, endpoint.key_file);
    if (!opened) {
      return fail(opened.error().fault,
                  "{}. To use a standing coordinator, add --coordinator HOST:PORT",
                  opened.error().message);
    }
    process.console().announce(fmt::format("Listening on {}. Join a worker with:\n  {}",
                                           opened->address.text(), join_command(*opened)));
  }
  return {};
}

/// Reads what may be pipes, once, so that it can be handed to another process.
Result<> read_pipes(RunOptions& options) {
  if (is_pipe(options.file)) {
    options.text = TRY(read_file(options.file, yaml::max_file_size));
  }
  if (options.set_from.empty()) {
    return {};
  }
  const auto list =
      nlohmann::json::parse(TRY(read_file(options.set_from, yaml::max_text_size)), nullptr, false);
  if (!list.is_array() ||
      !std::all_of(list.begin(), list.end(), [](const auto& item) { return item.is_string(); })) {
    return fail(R"(--set-from {}: expected a JSON list such as ["env.TOKEN=x", "seed=1"])",
                options.set_from);
  }
  options.private_overrides = list.get<std::vector<std::string>>();
  return {};
}

Result<Submission> read_run(Process& process, const RunOptions& options, bool standing) {
  std::optional<yaml::Node> content;
  if (options.text) {
    content = TRY(yaml::parse(*options.text, options.file));
  }
  const std::string function = options.pickled_function.empty()
                                   ? ""
                                   : TRY(read_file(options.pickled_function, largest_function));
  // The first two start a process that reads the experiment again.
  const bool submits = !options.batch && (standing || !options.detach) && !options.dry_run;
  return read_submission(
      {.file = options.file,
       .overrides = options.overrides,
       .standing = standing,
       .scoring = options.scoring,
       .state_folder = options.folder.empty() ? "troupe-runs" : options.folder,
       .content = std::move(content),
       .private_overrides = options.private_overrides,
       .notes_inputs = submits && !options.scoring && !options.for_script && function.empty(),
       .workers_on_demand = options.for_script,
       .pickled_function = function},
      process.registry());
}

Result<int> carry_out(Process& process, const EndpointOptions& endpoint, const RunOptions& options,
                      FollowHooks hooks) {
  const bool standing = !endpoint.coordinator.empty();
  Submission submission = TRY(read_run(process, options, standing));
  // Reading the trials of `tune.from` may need the coordinator before anything else does.
  CoordinatorClient* started = nullptr;
  TRY(import_trials(submission, [&](const std::string& name) -> Result<EarlierSearch> {
    if (!standing) {
      return find_search(*runs_around(process, folder_for(options, submission.request.spec())),
                         name);
    }
    started = started != nullptr ? started : TRY(process.start());
    TRY(connect(*started, endpoint));
    return find_search(*coordinator_archive(*started), name);
  }));
  for (const std::string& warning : submission.warnings) {
    process.console().say("warning: " + warning);
  }
  if (!options.listen.empty()) {
    TRY(Address::parse(options.listen));
    if (standing || !submission.uses_other_nodes) {
      return bad_input(
          "--listen is for a run that embeds its coordinator and whose pool uses other nodes");
    }
  }
  if (standing && !options.http.address.empty()) {
    return bad_input("with --coordinator, it is `troupe coordinator` that takes --http");
  }
  const pb::RunSpec& read = submission.request.spec();
  if (options.batch) {
    return submit_as_batch(process, options, read, folder_for(options, read));
  }
  if (options.dry_run) {
    return show_settings(process, read,
                         read.traits().own_machines()
                             ? TRY(describe_machines(process.registry(), endpoint, options, read,
                                                     folder_for(options, read)))
                             : "");
  }
  if (options.fresh || options.accept_changes) {
    submission.request.set_on_change(options.fresh ? pb::Submit::FRESH : pb::Submit::ACCEPT);
  }
  submission.request.mutable_spec()->set_fresh(options.fresh);
  if (!options.detach) {
    lend_terminal(*submission.request.mutable_spec());
  }
  submission.request.set_wait_for_nodes(options.wait_for_nodes);
  submission.request.set_retry_failed(options.retry_failed);
  submission.request.set_unless_done(options.unless_done);
  if (!standing && options.detach) {
    return detach_embedded(process, options, folder_for(options, read));
  }
  if (!standing) {
    TRY(find_predecessors(process, folder_for(options, read), *submission.request.mutable_spec()));
    submission.request.set_versions_taken(last_version_nearby(folder_for(options, read), read));
  }
  CoordinatorClient& client = *(started != nullptr ? started : TRY(process.start()));
  hooks.reach = [&, spec = submission.request.spec()] {
    return standing ? connect(client, endpoint)
                    : embed_coordinator(process, client, endpoint, options, spec);
  };
  if (options.fresh) {
    hooks.to_resume = "the same command without --fresh";
  }
  hooks.quiet = options.for_script;
  return follow_run(process, client, endpoint, options, std::move(submission), std::move(hooks));
}

}  // namespace

Result<int> run_experiment(Process& process, const EndpointOptions& endpoint, RunOptions options) {
  if (options.detached) {
    DetachedStart start = TRY(DetachedStart::take(options));
    Result<int> outcome = carry_out(process, endpoint, options,
                                    {.reach = nullptr, .admitted = [&](const pb::Admission& run) {
                                       start.confirm(run, process.console().announcements());
                                     }});
    if (!outcome) {
      start.refuse(outcome.error());
    }
    return outcome;
  }
  if (!options.pickled_function.empty()) {
    ::prctl(PR_SET_PDEATHSIG, SIGTERM);
  }
  if (const Result<> read = read_pipes(options); !read) {
    return bad_input("{}", read.error().message);
  }
  return carry_out(process, endpoint, options, {});
}

}  // namespace troupe
