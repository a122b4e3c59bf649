#include "apps/cli/launch/flags.hpp"

#include <algorithm>
#include <array>
#include <cctype>

#include "actors/base/machine.hpp"
#include "actors/base/text.hpp"

namespace troupe {
namespace {

struct Flag {
  std::string_view name;
  /// Empty for a switch.
  std::string_view value;
  std::string_view help;
  char letter = 0;
};

constexpr std::array torchrun_flags{
    Flag{"nnodes", "N|MIN:MAX", "How many nodes [1]"},
    Flag{"nproc-per-node", "N|cpu|gpu|xpu|auto", "How many ranks on this node [1]"},
    Flag{"max-restarts", "N", "For the whole job [0]"},
    Flag{"standalone", "", "One node, whatever the rendezvous flags say"},
    Flag{"rdzv-backend", "static|c10d", "With static, node rank 0 owns the endpoint [static]"},
    Flag{"rdzv-endpoint", "HOST[:PORT]", "Where the launchers meet"},
    Flag{"rdzv-id", "ID", "The same on all nodes"},
    Flag{"rdzv-conf", "KEY=VALUE,...", "join_timeout, last_call_timeout, is_host and others"},
    Flag{"node-rank", "N", "With static [0]"},
    Flag{"master-addr", "HOST", "With static, in place of the endpoint [127.0.0.1]"},
    Flag{"master-port", "PORT", "Likewise [29500]"},
    Flag{"local-addr", "HOST", "Where other nodes reach this one"},
    Flag{"role", "NAME", "[default]"},
    Flag{"module", "", "SCRIPT is a module", 'm'},
    Flag{"no-python", "", "SCRIPT is a program"},
    Flag{"run-path", "", "Runs SCRIPT as usual"},
    Flag{"virtual-local-rank", "", "Each rank sees only its own GPU, and has LOCAL_RANK=0"},
    Flag{"signals-to-handle", "NAME,...", "Passed on to the ranks [SIGTERM,SIGINT,SIGHUP,SIGQUIT]"},
    Flag{"shutdown-timeout", "SECONDS", "From that signal until SIGKILL [30]"},
    Flag{"log-dir", "DIR", "For redirected output and error files"},
    Flag{"redirects", "0-3|RANK:0-3,...", "Sends stdout (1), stderr (2) or both to files", 'r'},
    Flag{"tee", "0-3|RANK:0-3,...", "To files and to the console", 't'},
    Flag{"local-ranks-filter", "RANK,...", "Shows only these on the console"},
    Flag{"duplicate-stdout-filters", "TEXT,...", "Copies such lines of --tee to another file"},
    Flag{"duplicate-stderr-filters", "TEXT,...", "Likewise"},
    Flag{"monitor-interval", "SECONDS", "No effect: an exit is noticed at once"},
    Flag{"start-method", "spawn|fork|forkserver", "No effect on a script"},
    Flag{"event-log-handler", "null", "Others are refused"},
    Flag{"logs-specs", "default", "Others are refused"},
    Flag{"numa-binding", "MODE", "Refused; use numactl with --no-python"},
};

constexpr std::array own_flags{
    Flag{"warm-spares", "", "Forks ranks from interpreters that have imported torch"},
    Flag{"preload", "MODULE,...", "More for those to import"},
    Flag{"checkpoint-dir", "DIR", "Copied off the node, and restored on others"},
    Flag{"resume", "", "Goes on from the checkpoint of the last launch of this name"},
    Flag{"metrics", "NAME,...", "Figures to read from rank 0's output, and to record"},
    Flag{"hang-timeout", "TIME", "Restarts the ranks after so long without progress"},
    Flag{"node-check", "", "Tests the nodes in pairs before training"},
    Flag{"node-unit", "N", "The number of nodes is a multiple of this [1]"},
    Flag{"auto-tuner-json", "FILE",
         "Searches hybrid-parallel layouts, from a tuner file of Paddle's"},
    Flag{"devices", "ID,...", "With that, one rank for each of these GPUs [8]"},
    Flag{"gpus", "ID,...", "The same"},
    Flag{"name", "NAME", "Of the run [the script's]"},
    Flag{"dir", "DIR", "Where the run lives [troupe-runs/NAME]"},
    Flag{"set", "KEY=VALUE", "Any key of an experiment file, such as job.time_limit=2h"},
    Flag{"http", "[HOST:]PORT", "Serves a dashboard, on the host that has the coordinator"},
    Flag{"lease", "TIME", "How long ranks go on without the endpoint's launcher [60s]"},
    Flag{"coordinator", "HOST:PORT", "Runs on that coordinator's workers instead of here"},
    Flag{"wait-for-nodes", "", "With that, queues it even if too few have joined"},
    Flag{"detach", "", "With that, returns once the run is stored"},
    Flag{"key-file", "FILE", "The same on all nodes [~/.local/state/troupe/launch.key]"},
    Flag{"dry-run", "", "Checks the flags, and prints the settings"},
    Flag{"json", "", "Prints one JSON object on stdout, and all else on stderr"},
    Flag{"help", "", "Prints this", 'h'},
};

/// Any beginning of a name will do, if it is the beginning of no other. torchrun's come first, so
/// that Troupe's own never make one of its abbreviations ambiguous.
Result<Flag> find_flag(const std::string& word) {
  const bool letter = !word.starts_with("--");
  const std::string name = replace_all(word.substr(letter ? 1 : 2), "_", "-");
  for (const bool exact : {true, false}) {
    for (const auto table :
         {std::span<const Flag>(torchrun_flags), std::span<const Flag>(own_flags)}) {
      std::vector<Flag> found;
      std::ranges::copy_if(table, std::back_inserter(found), [&](const Flag& flag) {
        if (letter) {
          return name.front() == flag.letter;
        }
        return exact ? flag.name == name : flag.name.starts_with(name);
      });
      if (found.size() == 1) {
        return found.front();
      }
      if (found.size() > 1) {
        return bad_input("{} could be --{} or --{}", word, found[0].name, found[1].name);
      }
    }
  }
  return bad_input("unknown flag {}; {}", quote(word), suggest("--" + name, launch_flag_names()));
}

void add_variables(LaunchFlags& flags) {
  const auto add = [&](const Flag& flag, const std::string& variable) {
    const auto value = environment_variable(variable.c_str());
    if (value && (!flag.value.empty() || *value != "0")) {
      flags.values.try_emplace(std::string(flag.name), std::vector{*value});
    }
  };
  for (const Flag& flag : torchrun_flags) {
    std::string variable = replace_all(fmt::format("PET_{}", flag.name), "-", "_");
    std::ranges::transform(variable, variable.begin(),
                           [](unsigned char c) { return static_cast<char>(std::toupper(c)); });
    add(flag, variable);
  }
  add({"shutdown-timeout", "SECONDS", ""}, "TORCH_ELASTIC_SHUTDOWN_TIMEOUT");
  add({"coordinator", "HOST:PORT", ""}, "TROUPE_COORDINATOR");
  add({"key-file", "FILE", ""}, "TROUPE_KEY_FILE");
}

}  // namespace

std::optional<std::vector<std::string>> words_for(std::string_view command,
                                                  std::span<const std::string> words) {
  std::size_t at = 0;
  while (at < words.size() && words[at].starts_with("--")) {
    at += words[at] == "--coordinator" || words[at] == "--key-file" ? 2 : 1;
  }
  if (at >= words.size() || words[at] != command) {
    return std::nullopt;
  }
  std::vector<std::string> rest(words.begin(), words.end());
  rest.erase(rest.begin() + static_cast<std::ptrdiff_t>(at));
  return rest;
}

Result<LaunchFlags> parse_launch_flags(std::span<const std::string> words) {
  LaunchFlags flags;
  while (!words.empty() && words.front().size() > 1 && words.front().starts_with('-')) {
    const std::string word = words.front();
    words = words.subspan(1);
    if (word == "--") {
      break;
    }
    const std::size_t end = word.starts_with("--") ? word.find('=') : 2;
    const Flag flag = TRY(find_flag(word.substr(0, end)));
    std::string value;
    if (end < word.size() && flag.value.empty()) {
      return bad_input("--{} takes no value", flag.name);
    }
    if (end < word.size()) {
      value = word.substr(end + (word[end] == '=' ? 1 : 0));
    } else if (!flag.value.empty()) {
      if (words.empty() || words.front().starts_with("--")) {
        return bad_input("--{} needs a value: {}", flag.name, flag.value);
      }
      value = words.front();
      words = words.subspan(1);
    }
    flags.values[std::string(flag.name)].push_back(value);
  }
  flags.script.assign(words.begin(), words.end());
  add_variables(flags);
  return flags;
}

std::vector<std::string> launch_flag_names() {
  std::vector<std::string> names;
  const auto add = [&](const Flag& flag) { names.push_back(fmt::format("--{}", flag.name)); };
  std::ranges::for_each(torchrun_flags, add);
  std::ranges::for_each(own_flags, add);
  return names;
}

std::string launch_help() {
  std::string text =
      "Run a PyTorch script as torchrun would, and keep it training through failures\n"
      "Usage: troupe launch [FLAGS] SCRIPT [ARGUMENTS...]\n\n"
      "As for torchrun, with dashes or underscores, or as variables such as PET_NNODES:\n";
  const auto add = [&](const Flag& flag) {
    const std::string letter = flag.letter == 0 ? "" : fmt::format("-{},", flag.letter);
    text += fmt::format("  {:<38} {}\n", fmt::format("{}--{} {}", letter, flag.name, flag.value),
                        flag.help);
  };
  std::ranges::for_each(torchrun_flags, add);
  text += "\nTroupe's own:\n";
  std::ranges::for_each(own_flags, add);
  return text;
}

}  // namespace troupe
