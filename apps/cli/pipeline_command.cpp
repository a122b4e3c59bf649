// `troupe run` with several files. Each is a step, which a `troupe run` of its own carries out.

#include <fmt/format.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include <algorithm>
#include <csignal>

#include "actors/base/text.hpp"
#include "actors/process/bundle.hpp"
#include "apps/cli/commands.hpp"

namespace troupe {
namespace {

struct PipelineStep {
  std::string file;
  std::string name;
  /// The runs that it comes after, which need not be steps.
  std::vector<std::string> needs;
};

/// Puts each step after those that it needs, and otherwise keeps their order.
class StepOrder {
public:
  explicit StepOrder(std::span<const PipelineStep> steps) : steps_(steps) {}

  Result<std::vector<PipelineStep>> sorted() {
    for (const PipelineStep& step : steps_) {
      TRY(place(step));
    }
    return std::move(placed_);
  }

private:
  Result<> place(const PipelineStep& step) {
    if (const auto start = std::ranges::find(path_, step.name); start != path_.end()) {
      return bad_input("the inputs form a cycle: {} needs {}",
                       fmt::join(start, path_.end(), " needs "), step.name);
    }
    if (std::ranges::count(placed_, step.name, &PipelineStep::name) > 0) {
      return {};
    }
    path_.push_back(step.name);
    for (const std::string& name : step.needs) {
      if (const auto needed = std::ranges::find(steps_, name, &PipelineStep::name);
          needed != steps_.end()) {
        TRY(place(*needed));
      }
    }
    path_.pop_back();
    placed_.push_back(step);
    return {};
  }

  std::span<const PipelineStep> steps_;
  std::vector<std::string> path_;
  std::vector<PipelineStep> placed_;
};

Result<std::vector<PipelineStep>> read_steps(const RunOptions& options,
                                             const std::vector<std::string>& files) {
  std::vector<PipelineStep> steps;
  for (const std::string& file : files) {
    if (is_pipe(file)) {
      return bad_input("{} is a pipe, which can only be run alone", file);
    }
    auto read = read_dependencies(file, options.overrides);
    if (!read) {
      return bad_input("{}", read.error().message);
    }
    if (const auto twin = std::ranges::find(steps, read->first, &PipelineStep::name);
        twin != steps.end()) {
      return bad_input("{} and {} are both called {}; give one a `name`", twin->file, file,
                       quote(twin->name));
    }
    steps.push_back({file, std::move(read->first), std::move(read->second)});
  }
  return StepOrder(steps).sorted();
}

struct StepOutcome {
  int status = 0;
  std::string json;
};

/// Runs this program with the terminal that it has itself, and passes on the signals that it gets.
Result<StepOutcome> run_step(std::vector<std::string> words, bool wants_json,
                             std::string_view set_from) {
  const Fd answer = TRY(memory_file("answer"));
  const Fd overrides = TRY(memory_file("overrides", set_from));
  if (!set_from.empty()) {
    words.insert(words.begin() + 2,
                 fmt::format("--set-from=/proc/{}/fd/{}", ::getpid(), overrides.get()));
  }
  std::vector<char*> argv(words.size() + 1);
  std::ranges::transform(words, argv.begin(), [](std::string& word) { return word.data(); });
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGCHLD, SIGINT, SIGTERM}) {
    sigaddset(&signals, signal);
  }
  sigset_t before;
  ::pthread_sigmask(SIG_BLOCK, &signals, &before);
  const pid_t child = ::fork();
  if (child == 0) {
    ::prctl(PR_SET_PDEATHSIG, SIGTERM);
    ::pthread_sigmask(SIG_SETMASK, &before, nullptr);
    if (wants_json) {
      ::dup2(answer.get(), STDOUT_FILENO);
    }
    ::execv(argv[0], argv.data());
    ::_exit(127);
  }
  int status = 0;
  // SIGCHLD may be taken by another thread, so the child is also looked at now and then.
  for (const timespec pause{0, 20'000'000}; child > 0 && ::waitpid(child, &status, WNOHANG) == 0;) {
    if (const int signal = ::sigtimedwait(&signals, nullptr, &pause);
        signal == SIGINT || signal == SIGTERM) {
      ::kill(child, signal);
    }
  }
  ::pthread_sigmask(SIG_SETMASK, &before, nullptr);
  if (child < 0) {
    return system_failure("cannot start a step");
  }
  return StepOutcome{WIFEXITED(status) ? WEXITSTATUS(status) : exit_status_for({WTERMSIG(status)}),
                     TRY(read_file(fmt::format("/proc/self/fd/{}", answer.get()), SIZE_MAX / 2))};
}

}  // namespace

Result<int> run_pipeline(Process& process, const RunOptions& options,
                         const std::vector<std::string>& files) {
  if (options.batch) {
    return bad_input(
        "--batch takes one file; submit each, and have `inputs` or `after` order them");
  }
  Console& console = process.console();
  const std::vector<PipelineStep> steps = TRY(read_steps(options, files));
  const std::string set_from =
      options.set_from.empty() ? "" : TRY(read_file(options.set_from, yaml::max_text_size));
  std::vector<std::string> words = options.words;
  words.insert(words.begin(), own_program());
  for (const auto& [flag, given] : {std::pair("--fresh", options.fresh),
                                    {"--detach", options.detach},
                                    {"--dry-run", options.dry_run},
                                    {"--json", console.owes_json()},
                                    {"--unless-done", true}}) {
    if (given) {
      words.emplace_back(flag);
    }
  }
  for (const std::string& assignment : options.overrides) {
    words.push_back("--set=" + assignment);
  }
  words.insert(words.end(), {"--", ""});

  Json runs = Json::array();
  std::vector<std::string> unfinished;
  int status = 0;
  for (auto step = steps.begin(); step != steps.end() && status < exit_status_for({0}); ++step) {
    if (const auto needed = std::ranges::find_first_of(step->needs, unfinished);
        needed != step->needs.end()) {
      runs.push_back({{"name", step->name},
                      {"status", "skipped"},
                      {"error", fmt::format("it needs {}", *needed)}});
      unfinished.push_back(step->name);
      continue;
    }
    words.back() = step->file;
    const StepOutcome outcome = TRY(run_step(words, console.owes_json(), set_from));
    runs.push_back(outcome.json.empty() ? Json{{"name", step->name}} : Json::parse(outcome.json));
    status = std::max(status, outcome.status);
    outcome.status != 0 ? unfinished.push_back(step->name) : void();
  }
  if (!unfinished.empty()) {
    console.say(
        fmt::format("error: these steps have not succeeded: {}. To carry on from there, run the "
                    "same command{}.",
                    fmt::join(unfinished, ", "), options.fresh ? " without --fresh" : " again"));
  }
  console.print_result(
      {{"status", status == 0 ? "succeeded" : "failed"}, {"runs", std::move(runs)}}, "");
  return status;
}

}  // namespace troupe
