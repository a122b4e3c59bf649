#include <CLI/CLI.hpp>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <span>

#include "actors/base/text.hpp"
#include "actors/coordinator/builtins.hpp"
#include "actors/runtime/plugins.hpp"
#include "actors/runtime/process/keeper.hpp"
#include "actors/runtime/process/launcher.hpp"
#include "apps/node/commands.hpp"
#include "troupe/troupe.hpp"
#include "troupe/version.hpp"

namespace troupe {
namespace {

class CommandLine {
public:
  explicit CommandLine(Process& process) : process_(process) {
    app_.set_version_flag("--version", fmt::format("troupe {}", release));
    app_.add_flag("--json")->description("Print one JSON object on stdout, and all else on stderr");
    app_.add_option("--coordinator", endpoint_.coordinator, "Use the standing coordinator there")
        ->type_name("HOST:PORT")
        ->envname("TROUPE_COORDINATOR");
    app_.add_option("--key-file", endpoint_.key_file, "The cluster's key")
        ->type_name("FILE")
        ->envname("TROUPE_KEY_FILE");
    app_.fallthrough();
    app_.require_subcommand(0, 1);
    app_.footer("Every command also takes --json, --coordinator HOST:PORT and --key-file FILE.");
    add_run();
    add_evaluate();
    add_coordinator();
    add_worker();
    add_schedule_command();
    add_corpus();
    add_compile();
    add("list", "Show every part, with its params and their defaults", [this] {
      return list_parts(process_, plugins_);
    }).add_option("PLUGIN", plugins_, "Libraries whose parts to show too");
    add("nodes", "List the workers that have joined",
        [this] { return list_nodes(process_, endpoint_); });
    add("cancel", "Stop a run on a standing coordinator; the same `troupe run` resumes it",
        [this] { return cancel_run(process_, endpoint_, run_name_); })
        .add_option("RUN", run_name_, "The run's name, or USER/NAME@N")
        ->required();
  }

  /// The first `own` of the words are Troupe's, and a "--" parts them from a command's.
  Result<int> run(std::span<const std::string> words, std::size_t own) {
    compile_.command.assign(words.begin() + std::min(own + 1, words.size()), words.end());
    try {
      app_.parse(std::vector(words.rend() - own, words.rend()));
    } catch (const CLI::Success& request) {
      return show_help(request);
    } catch (const CLI::ParseError& error) {
      return explain(error);
    }
    return command_ ? command_() : bad_input("name a command\n{}", app_.help());
  }

private:
  CLI::App& add(const std::string& name, const std::string& description,
                std::function<Result<int>()> command) {
    names_.push_back(name);
    return *app_.add_subcommand(name, description)->callback([this, command = std::move(command)] {
      command_ = command;
    });
  }

  void add_run() {
    CLI::App& run = add("run", "Run an experiment file, or resume it",
                        [this] { return run_experiment(process_, endpoint_, run_); });
    add_experiment_options(run, "troupe-runs/NAME");
    CLI::Option* fresh =
        run.add_flag("--fresh", run_.fresh, "Start a new version instead of resuming");
    run.add_flag("--accept-changes", run_.accept_changes,
                 "Resume although settings or scripts changed")
        ->excludes(fresh);
    run.add_flag("--dry-run", run_.dry_run, "Check the file, and print its settings");
  }

  void add_evaluate() {
    CLI::App& evaluate =
        add("evaluate", "Score a saved policy under an experiment's objective", [this] {
          run_.scoring = scoring_;
          return run_experiment(process_, endpoint_, run_);
        });
    add_experiment_options(evaluate, "troupe-runs/NAME-evaluation");
    evaluate.add_option("--policy", scoring_.policy, "A .npy file, such as a run's best.npy")
        ->type_name("FILE")
        ->required();
    evaluate.add_option("--split", scoring_.split, "Which items of a corpus [test if any, or all]")
        ->check(CLI::IsMember({"train", "validation", "test", "all"}));
    evaluate.add_option("--episodes", scoring_.episodes, "How many seeds, without a corpus [100]")
        ->check(CLI::Range(1, 1'000'000));
  }

  void add_experiment_options(CLI::App& command, const std::string& default_folder) {
    command.add_option("FILE", run_.file, "The experiment, in YAML or JSON")->required();
    command.add_option("--set", run_.overrides, "Override one key, such as train.sigma=0.2")
        ->type_name("KEY=VALUE")
        ->allow_extra_args(false);
    command
        .add_option("--dir", run_.folder, fmt::format("Where the run lives [{}]", default_folder))
        ->type_name("DIR");
    command
        .add_option("--listen", run_.listen,
                    "Where workers join an embedded `cluster` run [127.0.0.1:7470]")
        ->type_name("HOST:PORT");
  }

  void add_corpus() {
    CLI::App& extract = *add("corpus", "Make a corpus for llvm_inlining",
                             [this] { return extract_corpus(process_, corpus_); })
                             .require_subcommand(1)
                             ->add_subcommand("extract", "From a project's compile_commands.json");
    extract.add_option("BUILD", corpus_.database, "That file, or its folder [.]");
    extract.add_option("-o,--output", corpus_.output, "Where the corpus goes [corpus]")
        ->type_name("DIR");
    extract.add_option("--clang", corpus_.clang, "The compiler [each entry's clang, or clang-19]");
    extract.add_option("-j,--jobs", corpus_.jobs, "How many compile at once [one for each CPU]")
        ->check(CLI::Range(1, 4096));
  }

  void add_compile() {
    CLI::App& compile = add("cc", "Run clang with a trained inlining policy",
                            [this] { return compile_with_policy(process_, compile_); });
    compile.add_option("--policy", compile_.policy, "A .npy file that llvm_inlining trained")
        ->type_name("FILE")
        ->required();
    compile.footer(
        "The compiler's command follows --, as in:\n"
        "  troupe cc --policy best.npy -- clang-19 -Oz -c a.c");
  }

  void add_coordinator() {
    CLI::App& coordinator = add("coordinator", "Keep a cluster's nodes and runs", [this] {
      return run_coordinator(process_, endpoint_, coordinator_);
    });
    coordinator
        .add_option("--dir", coordinator_.folder,
                    "Where the key and the runs live [~/.local/state/troupe/coordinator]")
        ->type_name("DIR");
    coordinator
        .add_option("--listen", coordinator_.listen, "Port 0 picks a free one [127.0.0.1:7470]")
        ->type_name("HOST:PORT");
  }

  void add_worker() {
    CLI::App& worker = add("worker", "Offer this machine to a coordinator",
                           [this] { return run_worker(process_, endpoint_, worker_); });
    worker.add_option("--name", worker_.name, "How the node is listed [the host's name]");
    worker.add_option("--cpus", worker_.cpus, "How many CPUs to offer [all]");
  }

  void add_schedule_command() {
    CLI::App& schedule = add("lr-schedule", "Print the rates that a file's schedule gives",
                             [this] { return show_schedule(process_, schedule_); });
    schedule.add_option("FILE", schedule_.file, "An experiment, or a DeepSpeed configuration")
        ->required();
    schedule
        .add_option("--base-lr", schedule_.base_rates,
                    "The optimizer's rate; several for several groups [the file's]")
        ->delimiter(',')
        ->allow_extra_args(false);
    schedule.add_option("--steps", schedule_.steps, "How many updates [the file's, or 100]");
    schedule
        .add_option("--metrics", schedule_.metrics,
                    "The metric after each update; the last one repeats [0]")
        ->delimiter(',')
        ->allow_extra_args(false);
  }

  int show_help(const CLI::Success& request) {
    std::ostringstream text;
    app_.exit(request, text, text);
    process_.console().print_result({{"text", text.str()}}, text.str());
    return 0;
  }

  Failure explain(const CLI::ParseError& error) {
    const std::vector<CLI::App*> chosen = app_.get_subcommands();
    const std::vector<std::string> extra = app_.remaining(true);
    if (chosen.empty() && !extra.empty() && !extra.front().starts_with('-')) {
      return bad_input("unknown command {}; {}", quote(extra.front()),
                       suggest(extra.front(), names_));
    }
    return bad_input("{}; see `troupe {}--help`", error.what(),
                     chosen.empty() ? "" : chosen.front()->get_name() + " ");
  }

  Process& process_;
  CLI::App app_{
      "Troupe trains on threads, processes or a cluster, and gives the same answer on each.",
      "troupe"};
  std::vector<std::string> names_;
  std::function<Result<int>()> command_;
  EndpointOptions endpoint_;
  RunOptions run_;
  ScoringOptions scoring_;
  CorpusOptions corpus_;
  CompileOptions compile_;
  CoordinatorOptions coordinator_;
  WorkerOptions worker_;
  ScheduleOptions schedule_;
  std::vector<std::string> plugins_;
  std::string run_name_;
};

}  // namespace

void run_node(int argc, char** argv, const std::function<void(Registry&)>& add_parts) {
  const std::vector<std::string> words(argv + 1, argv + argc);
  const std::string role = words.size() == 1 ? words.front() : "";
  if (role == keeper_role) {
    std::_Exit(run_keeper());
  }
  const auto dashes = std::ranges::find(words, "--");
  const auto own_end = std::find(words.begin(), dashes, "cc") != dashes ? dashes : words.end();
  // Looked for by hand, so that even an error in the arguments comes as JSON.
  Process process(builtin_parts(), std::count(words.begin(), own_end, "--json") > 0);
  process.exit(without_throwing([&] {
    if (add_parts) {
      add_parts(process.registry());
    }
    if (role == plugin_probe_role) {
      return run_plugin_probe(process.registry());
    }
    return role == worker_process_role ? run_worker_process(process)
                                       : CommandLine(process).run(words, own_end - words.begin());
  }));
}

}  // namespace troupe
