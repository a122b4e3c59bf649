#pragma once

// Each command returns the process's exit status, or an error for the caller to report.

#include <optional>
#include <string>
#include <vector>

#include "apps/node/endpoint.hpp"
#include "apps/node/process.hpp"

namespace troupe {

struct RunOptions {
  std::string file;
  std::vector<std::string> overrides;
  std::string folder;
  std::string listen;
  bool fresh = false;
  bool accept_changes = false;
  bool dry_run = false;
  /// For `troupe evaluate`.
  std::optional<ScoringOptions> scoring;
};

struct CorpusOptions {
  std::string database = ".";
  std::string output = "corpus";
  std::string clang;
  std::optional<unsigned> jobs;
};

struct CompileOptions {
  std::string policy;
  std::vector<std::string> command;
};

struct CoordinatorOptions {
  std::string folder;
  std::string listen;
};

struct WorkerOptions {
  std::string name;
  std::optional<double> cpus;
};

struct ScheduleOptions {
  std::string file;
  std::vector<double> base_rates;
  std::optional<std::int64_t> steps;
  std::vector<double> metrics;
};

Result<int> show_schedule(Process& process, const ScheduleOptions& options);
Result<int> extract_corpus(Process& process, const CorpusOptions& options);
Result<int> compile_with_policy(Process& process, const CompileOptions& options);
Result<int> list_parts(Process& process, const std::vector<std::string>& plugins);
Result<int> run_experiment(Process& process, const EndpointOptions& endpoint,
                           const RunOptions& options);
Result<int> run_coordinator(Process& process, const EndpointOptions& endpoint,
                            const CoordinatorOptions& options);
Result<int> run_worker(Process& process, const EndpointOptions& endpoint,
                       const WorkerOptions& options);
Result<int> run_worker_process(Process& process);
Result<int> list_nodes(Process& process, const EndpointOptions& endpoint);
Result<int> cancel_run(Process& process, const EndpointOptions& endpoint, const std::string& run);

}  // namespace troupe
