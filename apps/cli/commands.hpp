#pragma once

// Each command returns the process's exit status, or an error for the caller to report.

#include <optional>
#include <string>
#include <vector>

#include "actors/experiment/submission/submission.hpp"
#include "apps/cli/endpoint.hpp"
#include "apps/cli/launch/flags.hpp"
#include "apps/cli/node_offer.hpp"
#include "apps/cli/process.hpp"
#include "apps/dashboard/server.hpp"
#include "apps/reports/archive.hpp"
#include "apps/reports/log_reader.hpp"

namespace troupe {

struct RunOptions {
  std::string file;
  /// What it holds, if it is a pipe that has been read.
  std::optional<std::string> text;
  std::vector<std::string> overrides;
  /// A file of further overrides, and those once it has been read.
  std::string set_from;
  std::vector<std::string> private_overrides;
  std::string folder;
  std::string listen;
  std::string advertise;
  HttpOptions http;
  bool batch = false;
  bool fresh = false;
  bool accept_changes = false;
  bool retry_failed = false;
  /// It is one step of several, and need not run again if it has succeeded.
  bool unless_done = false;
  /// A file with the pickled function of `troupe.tune`, whose script the run then ends with.
  std::string pickled_function;
  bool dry_run = false;
  bool detach = false;
  bool wait_for_nodes = false;
  std::string lease = "60s";
  /// This process is the background copy that --detach has started.
  bool detached = false;
  /// `run` with the options that another process needs in order to carry it out. The experiment's
  /// file and the overrides are not among them, nor is --fresh, --detach, --batch or --json.
  std::vector<std::string> words;
  /// For `troupe evaluate`.
  std::optional<ScoringOptions> scoring;
  /// The run serves a Python script, which tells the user how it ends.
  bool for_script = false;
};

struct CorpusOptions {
  std::string database = ".";
  std::string output = "corpus";
  std::string clang;
  std::optional<unsigned> jobs;
};

struct CompileOptions {
  std::string policy;
  bool verbose = false;
  std::vector<std::string> command;
};

struct CoordinatorOptions {
  std::string folder;
  std::string listen;
  std::string advertise;
  HttpOptions http;
  std::string lease = "60s";
};

struct RecordOptions {
  std::string run;
  /// In place of that, for a command that takes several. Each may be a pattern.
  std::vector<std::string> runs;
  std::optional<std::string> older_than;
  /// The one trial to cancel.
  std::optional<std::uint64_t> trial;
  std::string folder;
  LogFilter logs;
  bool follow = false;
  std::string csv;
  std::string output;
};

struct ServiceOptions {
  std::string role;
  std::vector<std::string> flags;
  bool for_user = false;
  std::string account;
  std::string unit_folder;
  bool dry_run = false;
};

struct CommandWords {
  std::string name;
  /// Its choices, and then its flags.
  std::vector<std::string> words;
  bool takes_run;
};

struct ScheduleOptions {
  std::string file;
  std::vector<double> base_rates;
  std::optional<std::int64_t> steps;
  std::vector<double> metrics;
  /// KEY=VALUE, applied in order.
  std::vector<std::string> overrides;
};

Result<int> show_schedule(Process& process, const ScheduleOptions& options);
Result<int> extract_corpus(Process& process, const CorpusOptions& options);
Result<int> compile_with_policy(Process& process, const CompileOptions& options);
Result<int> list_parts(Process& process, const std::vector<std::string>& plugins);
Result<int> run_experiment(Process& process, const EndpointOptions& endpoint, RunOptions options);
/// Runs several experiment files, each after those that it needs.
Result<int> run_pipeline(Process& process, const RunOptions& options,
                         const std::vector<std::string>& files);
/// What `troupe.Study` starts.
inline constexpr std::string_view study_helper_role = "study-helper";
Result<int> run_study_helper(Process& process);
Result<int> run_trial(Process& process, const RunOptions& options);
Result<int> launch(Process& process, const LaunchFlags& flags);
Result<int> run_coordinator(Process& process, const EndpointOptions& endpoint,
                            const CoordinatorOptions& options);
Result<int> run_worker(Process& process, const EndpointOptions& endpoint,
                       const WorkerOptions& options);
/// `words` are all but "python".
Result<int> run_python(Process& process, std::span<const std::string> words);
/// What `troupe.init()` starts.
inline constexpr std::string_view script_helper_role = "script-helper";
Result<int> run_script_helper(Process& process);
Result<int> run_service_process(Process& process);
Result<int> list_nodes(Process& process, const EndpointOptions& endpoint);
Result<int> drain_node(Process& process, const EndpointOptions& endpoint, const std::string& node,
                       bool undo);

Result<int> show_status(Process& process, const EndpointOptions& endpoint,
                        const RecordOptions& options);
Result<int> show_actors(Process& process, const EndpointOptions& endpoint,
                        const RecordOptions& options);
Result<int> show_best(Process& process, const EndpointOptions& endpoint,
                      const RecordOptions& options);
Result<int> show_logs(Process& process, const EndpointOptions& endpoint,
                      const RecordOptions& options);
Result<int> wait_for_run(Process& process, const EndpointOptions& endpoint,
                         const RecordOptions& options);
Result<int> cancel_runs(Process& process, const EndpointOptions& endpoint,
                        const RecordOptions& options);
Result<int> remove_runs(Process& process, const EndpointOptions& endpoint,
                        const RecordOptions& options);
Result<int> write_report(Process& process, const EndpointOptions& endpoint,
                         const RecordOptions& options);
Result<int> show_dashboard(Process& process, const EndpointOptions& endpoint,
                           const std::string& folder, HttpOptions options);
/// These two serve one if --http asks for that. The first returns its link, or "".
Result<std::string> serve_coordinator(Process& process, const HttpOptions& options,
                                      CoordinatorClient& client, const Path& folder);
Result<> serve_embedded_run(Process& process, const HttpOptions& options, CoordinatorClient& client,
                            const Path& folder);
/// The embedded runs in ./troupe-runs.
std::unique_ptr<Archive> nearby_runs(Process& process);

Result<int> write_bundle(Process& process, const std::string& file);
Result<int> install_service(Process& process, const ServiceOptions& options);
Result<int> print_completion(Process& process, const std::string& shell,
                             const std::vector<CommandWords>& commands);

}  // namespace troupe
