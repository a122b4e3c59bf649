#include <CLI/CLI.hpp>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <span>

#include "actors/base/machine.hpp"
#include "actors/base/text.hpp"
#include "actors/experiment/sweep.hpp"
#include "actors/process/helper.hpp"
#include "actors/process/keeper.hpp"
#include "actors/process/plugins.hpp"
#include "actors/process/service_process.hpp"
#include "actors/scheduler/autoscaler/pool_calls.hpp"
#include "apps/cli/builtins.hpp"
#include "apps/cli/commands.hpp"
#include "apps/cli/local_node.hpp"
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
    // These two are only for the help and for completion: their words are read by other rules.
    add("launch", "Run a PyTorch script as torchrun would, through failures", nullptr);
    add("python", "Run a script that uses tasks and actors", nullptr).add_flag("--as-ray");
    add_evaluate();
    CLI::App& trial = add("trial", "", [this] { return run_trial(process_, run_); });
    trial.group("")->add_option("--dir", run_.folder);
    trial.add_option("--set", run_.overrides)->allow_extra_args(false);
    names_.pop_back();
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
    CLI::App& drain = add("drain", "Let a node finish its jobs, and give it no more",
                          [this] { return drain_node(process_, endpoint_, node_name_, undo_); });
    drain.add_option("NODE", node_name_, "As `troupe nodes` lists it")->required();
    drain.add_flag("--undo", undo_, "Give it work again");
    add_record_commands();
    CLI::App& dashboard =
        add("dashboard", "Show the runs of a folder or of a --coordinator in a browser",
            [this] { return show_dashboard(process_, endpoint_, shown_folder_, http_); });
    dashboard.add_option("DIR", shown_folder_, "A run's or a coordinator's --dir [troupe-runs]");
    add_http(dashboard, http_, "Where to serve it [127.0.0.1:7471]");
    add_service();
    add("bundle", "Pack this program to run on any Linux, without root", [this] {
      return write_bundle(process_, bundle_);
    }).add_option("FILE", bundle_, "[troupe-bundle.tar.gz]");
    add("completion", "Print a script that completes commands: source <(troupe completion bash)",
        [this] { return print_completion(process_, shell_, command_words()); })
        .add_option("SHELL", shell_)
        ->check(CLI::IsMember({"bash", "zsh"}));
  }

  /// The first `own` of the words are Troupe's, and a "--" parts them from a command's.
  Result<int> run(std::span<const std::string> words, std::ptrdiff_t own) {
    compile_.command.assign(words.begin() + std::min(own + 1, std::ssize(words)), words.end());
    service_.flags = compile_.command;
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
    CLI::App& run = add("run", "Run an experiment file, or resume it", [this] {
      run_.words = words_to_pass_on();
      run_.file = files_.front();
      return files_.size() > 1 ? run_pipeline(process_, run_, files_)
                               : run_experiment(process_, endpoint_, run_);
    });
    run.add_option("FILE", files_, "The experiment, in YAML or JSON; or several, as a pipeline")
        ->required();
    add_experiment_options(run, "troupe-runs/NAME");
    CLI::Option* fresh =
        run.add_flag("--fresh", run_.fresh, "Start a new version instead of resuming");
    run.add_flag("--accept-changes", run_.accept_changes,
                 "Resume although settings or scripts changed")
        ->excludes(fresh);
    run.add_flag("--retry-failed", run_.retry_failed,
                 "Run a search's failed and cancelled trials again")
        ->excludes(fresh);
    run.add_flag("--unless-done", run_.unless_done,
                 "Do nothing if it has succeeded, and nothing has changed");
    run.add_option("--pickled-function", run_.pickled_function)->group("");
    run.add_flag("--dry-run", run_.dry_run, "Check the file, and print its settings");
    run.add_flag("--detach", run_.detach, "Return once the run is stored, and let it go on");
    run.add_flag("--wait-for-nodes", run_.wait_for_nodes,
                 "Queue it even if no present node could hold it");
    run.add_flag("--batch", run_.batch, "Have Slurm run the coordinator too, and renew its job");
    run.add_flag("--detached", run_.detached)->group("");
    add_advertise(run, run_.advertise);
    add_http(run, run_.http, "Serve a dashboard there while it runs");
    add_lease(run, run_.lease);
  }

  /// From what was parsed, since one option has many spellings on a command line.
  std::vector<std::string> words_to_pass_on() {
    constexpr std::array<std::string_view, 9> withheld{"FILE",      "--set",    "--set-from",
                                                       "--fresh",   "--detach", "--batch",
                                                       "--dry-run", "--json",   "--detached"};
    std::vector<std::string> words{"run"};
    for (const CLI::App* scope : {&app_, app_.get_subcommand("run")}) {
      for (const CLI::Option* option : scope->get_options()) {
        for (const std::string& value : option->results()) {
          if (!value.empty() && std::ranges::count(withheld, option->get_name()) == 0) {
            words.push_back(fmt::format("{}={}", option->get_name(), value));
          }
        }
      }
    }
    return words;
  }

  static void add_advertise(CLI::App& command, std::string& address) {
    command
        .add_option("--advertise", address,
                    "Where the workers that pools start reach it [its name and addresses]")
        ->type_name("HOST[:PORT]");
  }

  static void add_http(CLI::App& command, HttpOptions& options, const char* description) {
    command.add_option("--http", options.address, description)->type_name("[HOST:]PORT");
    command.add_option("--http-host", options.hosts, "A further name that browsers may call it by")
        ->type_name("NAME")
        ->allow_extra_args(false);
  }

  static void add_lease(CLI::App& command, std::string& lease) {
    command
        .add_option("--lease", lease,
                    "How long a node's jobs go on without their coordinator [60s]")
        ->type_name("TIME");
  }

  void add_record_commands() {
    const auto add_one = [this](const char* name, const char* description,
                                auto command) -> CLI::App& {
      CLI::App& added =
          add(name, description, [this, command] { return command(process_, endpoint_, record_); });
      const char* several = is_one_of(name, {"report"})
                                ? "A run's name or id; or several, to compare them"
                                : "Names, ids, or patterns such as 'sweep-*'";
      CLI::Option* run =
          is_one_of(name, {"cancel", "rm", "report"})
              ? added.add_option("RUN", record_.runs, several)
              : added.add_option("RUN", record_.run, "The run's name, or USER/NAME@N");
      run->required(!is_one_of(name, {"status", "actors", "rm"}));
      added.add_option("--dir", record_.folder, "Where an embedded run lives [troupe-runs/NAME]")
          ->type_name("DIR");
      return added;
    };
    add_one("status", "List the runs, or show one", show_status);
    add_one("actors", "List the actors of one run, or of all that are going on", show_actors);
    add_one("best", "Show a search's best trial, and the command that runs it", show_best)
        .add_option("--csv", record_.csv, "Write all trials there")
        ->type_name("FILE");
    CLI::App& logs = add_one("logs", "Print what a run's processes have printed", show_logs);
    logs.add_flag("-f,--follow", record_.follow, "Go on until the run ends");
    logs.add_option("--rank", record_.logs.rank, "Only this process");
    logs.add_option_function<std::string>(
        "--trial",
        [this](const std::string& word) {
          record_.logs.trial = JobId::parse(word);
          if (!record_.logs.trial) {
            throw CLI::ValidationError("--trial", "must be a trial's number, or `best`");
          }
        },
        "Only this trial, or `best`");
    logs.add_option("--attempt", record_.logs.attempt, "Only this attempt, counted from 1");
    logs.add_option("-n,--tail", record_.logs.tail, "Only the last N lines of each log")
        ->type_name("N")
        ->check(CLI::Range(0, 1'000'000'000).description(""));
    add_one("report", "Write a run, or a comparison, as one HTML file", write_report)
        .add_option("-o,--output", record_.output, "[NAME@N.html, or comparison.html]")
        ->type_name("FILE");
    add_one("wait", "Wait for a run to end, and exit as `troupe run` would have", wait_for_run);
    add_one("cancel", "Stop runs; the same `troupe run` resumes one", cancel_runs)
        .add_option("--trial", record_.trial, "Only this trial, while the others go on");
    add_one("rm", "Delete runs that have ended, with their logs and results", remove_runs)
        .add_option("--older-than", record_.older_than,
                    "Only those that ended longer ago, such as 30d; without RUN, all of yours")
        ->type_name("TIME");
  }

  void add_service() {
    CLI::App& install = *add("service", "Have systemd keep a coordinator or a worker running",
                             [this] { return install_checked_service(); })
                             .require_subcommand(1)
                             ->add_subcommand("install", "Write its unit");
    install.add_option("ROLE", service_.role)
        ->required()
        ->check(CLI::IsMember({"coordinator", "worker"}));
    CLI::Option* for_user =
        install.add_flag("--user", service_.for_user, "A unit of your own, which needs no root");
    install
        .add_option("--run-as", service_.account, "The account that a system unit runs as [yours]")
        ->excludes(for_user);
    install.add_option("--unit-dir", service_.unit_folder, "Where to write it [systemd's folder]")
        ->type_name("DIR");
    install.add_flag("--dry-run", service_.dry_run, "Only print it");
    install.footer(
        "The role's own flags follow --, as in:\n  troupe service install worker --user -- "
        "--coordinator HOST:7470 --key-file cluster.key");
  }

  /// A mistake in the flags should show now, and not in the journal.
  Result<int> install_checked_service() {
    for (const char* flag : {"--coordinator", "--key-file"}) {
      // The unit gets this process's variables anyway.
      const CLI::Option& option = *app_.get_option(flag);
      if (option.count() > 0 &&
          option.results().front() != environment_variable(option.get_envname().c_str())) {
        service_.flags.insert(service_.flags.end(), {flag, option.results().front()});
      }
    }
    std::vector<std::string> words(service_.flags.rbegin(), service_.flags.rend());
    words.push_back(service_.role);
    CommandLine trial(process_);
    try {
      trial.app_.parse(std::move(words));
    } catch (const CLI::Error& error) {
      return bad_input("{}; see `troupe {} --help`", error.what(), service_.role);
    }
    return install_service(process_, service_);
  }

  std::vector<CommandWords> command_words() {
    std::vector<CommandWords> commands;
    for (const CLI::App* command : app_.get_subcommands(nullptr)) {
      if (command->get_group().empty()) {
        continue;
      }
      CommandWords& entry = commands.emplace_back(
          CommandWords{command->get_name(), {}, command->get_option_no_throw("RUN") != nullptr});
      if (entry.name == "launch") {
        entry.words = launch_flag_names();
        continue;
      }
      std::vector<const CLI::App*> scopes = command->get_subcommands(nullptr);
      for (const CLI::App* below : scopes) {
        entry.words.push_back(below->get_name());
      }
      scopes.insert(scopes.end(), {command, &app_});
      for (const CLI::App* scope : scopes) {
        for (const CLI::Option* option : scope->get_options()) {
          for (const std::string& name : option->get_lnames()) {
            if (!option->get_group().empty()) {
              entry.words.push_back("--" + name);
            }
          }
        }
      }
    }
    return commands;
  }

  void add_evaluate() {
    CLI::App& evaluate =
        add("evaluate", "Score a saved policy under an experiment's objective", [this] {
          run_.scoring = scoring_;
          return run_experiment(process_, endpoint_, run_);
        });
    evaluate.add_option("FILE", run_.file, "The experiment, in YAML or JSON")->required();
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
    command.add_option("--set", run_.overrides, "Override one key, such as train.sigma=0.2")
        ->type_name("KEY=VALUE")
        ->allow_extra_args(false);
    command
        .add_option("--set-from", run_.set_from,
                    R"(Overrides that stay off the command line, as JSON: ["env.TOKEN=x", ...])")
        ->type_name("FILE");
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
    compile.add_flag("-v,--verbose", compile_.verbose, "Say which object is kept, and its size");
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
    add_advertise(coordinator, coordinator_.advertise);
    add_http(coordinator, coordinator_.http, "Serve a dashboard, its API and /metrics there");
    add_lease(coordinator, coordinator_.lease);
  }

  void add_worker() {
    CLI::App& worker = add("worker", "Offer this machine to a coordinator",
                           [this] { return run_worker(process_, endpoint_, worker_); });
    worker.add_option("--name", worker_.name, "How the node is listed [the host's name]");
    worker.add_option("--cpus", worker_.cpus, "How many CPUs to offer [all]");
    worker.add_option("--memory", worker_.memory, "How much memory, such as 8GiB [all]")
        ->type_name("SIZE");
    worker.add_option("--gpus", worker_.devices.gpus, "Which GPUs [those that it finds]")
        ->type_name("[KIND:]N");
    worker.add_option("--tpus", worker_.devices.tpus, "Which TPU chips [those that it finds]")
        ->type_name("[KIND:]N");
    worker.add_option("--topology", worker_.topology,
                      "Of the slice that it is part of, such as 4x4");
    worker.add_option("--label", worker_.labels, "For `resources.labels` to choose it by")
        ->type_name("KEY=VALUE")
        ->allow_extra_args(false);
    worker
        .add_option("--dir", worker_.folder,
                    "For copies of `files`, and their cache [~/.cache/troupe/nodes/...]")
        ->type_name("DIR");
    worker
        .add_option("--address", worker_.address,
                    "Where ranks on other nodes reach it [the one that it dials from]")
        ->type_name("HOST");
    worker
        .add_option("--patience", worker_.patience,
                    "Exit after so long without a coordinator [never]")
        ->type_name("TIME");
    worker.add_option("--fleet", worker_.node_group)->group("");
    worker.add_flag("--tethered", worker_.tethered)->group("");
    worker.add_flag("--foreground", worker_.foreground)->group("");
    worker.add_option("--cache-size", worker_.cache_size, "The most that this cache holds [10GiB]")
        ->type_name("SIZE");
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
    schedule.add_option("--set", schedule_.overrides, "Override one key of the file")
        ->type_name("KEY=VALUE")
        ->allow_extra_args(false);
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
  CLI::App app_{"Troupe runs actors, tasks, jobs and searches, on one machine or on a cluster.",
                "troupe"};
  std::vector<std::string> names_;
  std::function<Result<int>()> command_;
  EndpointOptions endpoint_;
  RunOptions run_;
  std::vector<std::string> files_;
  ScoringOptions scoring_;
  CorpusOptions corpus_;
  CompileOptions compile_;
  CoordinatorOptions coordinator_;
  WorkerOptions worker_;
  ScheduleOptions schedule_;
  std::vector<std::string> plugins_;
  RecordOptions record_;
  ServiceOptions service_;
  std::string bundle_ = "troupe-bundle.tar.gz";
  std::string shown_folder_;
  HttpOptions http_;
  std::string node_name_;
  bool undo_ = false;
  std::string shell_ = "bash";
};

bool asks_for_json(const std::string& word) { return word == "--json" || word == "--json=true"; }

}  // namespace

void run_node(int argc, char** argv, const std::function<void(Registry&)>& add_parts) {
  const std::vector<std::string> words(argv + 1, argv + argc);
  const std::string role = words.size() == 1 ? words.front() : "";
  if (role == keeper_role) {
    std::_Exit(run_keeper());
  }
  allow_copies();
  const auto dashes = std::ranges::find(words, "--");
  const auto own_end =
      std::any_of(words.begin(), dashes,
                  [](const auto& word) { return word == "cc" || word == "service"; })
          ? dashes
          : words.end();
  const auto launching = words_for("launch", words);
  const auto python_words = words_for("python", words);
  const Result<LaunchFlags> flags = launching ? parse_launch_flags(*launching) : fail("");
  // Looked for by hand, so that even an error in the arguments comes as JSON.
  Process process(builtin_parts(), role == script_helper_role || role == study_helper_role ||
                                       (flags ? flags->has("json")
                                              : !python_words && std::any_of(words.begin(), own_end,
                                                                             asks_for_json)));
  process.exit(without_throwing([&] {
    if (add_parts) {
      add_parts(process.registry());
    }
    if (launching) {
      return flags.and_then([&](const LaunchFlags& given) { return launch(process, given); });
    }
    if (python_words || role == script_helper_role) {
      return python_words ? run_python(process, *python_words) : run_script_helper(process);
    }
    if (role == study_helper_role) {
      return run_study_helper(process);
    }
    if (role == plugin_probe_role) {
      return run_plugin_probe(process.registry());
    }
    if (role == pool_manager_role) {
      return run_pool_manager(process.registry());
    }
    if (words.size() == 2 && words[0] == local_node_role) {
      return run_local_node(process, words[1]);
    }
    return role == worker_process_role || role == main_process_role
               ? run_service_process(process)
               : CommandLine(process).run(words, own_end - words.begin());
  }));
}

}  // namespace troupe
