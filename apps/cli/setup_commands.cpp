// Commands that fit Troupe into a machine: systemd units, and shell completion.

#include <fmt/format.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include <cctype>

#include "actors/base/machine.hpp"
#include "actors/base/text.hpp"
#include "actors/process/bundle.hpp"
#include "apps/cli/commands.hpp"

namespace troupe {
namespace {

/// systemd expands %, and in a command $, even inside quotes.
std::string unit_word(const std::string& word, bool in_command) {
  std::string escaped = replace_all(replace_all(word, "\\", "\\\\"), "\"", "\\\"");
  escaped = replace_all(replace_all(escaped, "\n", "\\n"), "%", "%%");
  return '"' + (in_command ? replace_all(escaped, "$", "$$") : escaped) + '"';
}

std::string unit_text(const ServiceOptions& options, const std::vector<std::string>& command) {
  std::string text = fmt::format(
      "[Unit]\nDescription=Troupe {}\n{}StartLimitIntervalSec=0\n\n[Service]\nExecStart=",
      options.role,
      options.for_user ? "" : "Wants=network-online.target\nAfter=network-online.target\n");
  for (const std::string& word : command) {
    text += unit_word(word, true) + (&word == &command.back() ? "\n" : " ");
  }
  text += fmt::format("WorkingDirectory={}\n",
                      replace_all(std::filesystem::current_path().string(), "%", "%%"));
  if (!options.for_user) {
    text += fmt::format("User={}\n", options.account.empty()
                                         ? environment_variable("SUDO_USER").value_or(user_name())
                                         : options.account);
  }
  for (const char* name :
       {"PATH", "TROUPE_COORDINATOR", "TROUPE_KEY_FILE", "TROUPE_LINK_TIMEOUT"}) {
    if (const auto value = environment_variable(name)) {
      text += fmt::format("Environment={}\n", unit_word(fmt::format("{}={}", name, *value), false));
    }
  }
  text += "Restart=always\nRestartSec=2\nSuccessExitStatus=143\n";
  if (options.role == "worker") {
    // A wrong flag or a refused key would be just as wrong at the next start.
    text += "RestartPreventExitStatus=2\n";
  }
  // The node stops its own jobs, with a grace of up to an hour, and then sends their output. A job
  // that runs out of memory is not the node's end.
  text += "KillMode=mixed\nTimeoutStopSec=70min\nOOMPolicy=continue\nDelegate=yes\n";
  // InfiniBand pins the memory that it sends from.
  text += "LimitNOFILE=65536\nLimitMEMLOCK=infinity\n";
  return text + fmt::format("\n[Install]\nWantedBy={}\n",
                            options.for_user ? "default.target" : "multi-user.target");
}

}  // namespace

Result<int> install_service(Process& process, const ServiceOptions& options) {
  std::vector<std::string> command{own_program().string(), options.role};
  command.insert(command.end(), options.flags.begin(), options.flags.end());
  const std::string name = fmt::format("troupe-{}.service", options.role);
  const std::string text = unit_text(options, command);
  if (options.dry_run) {
    process.console().print_result({{"name", name}, {"unit", text}}, text);
    return 0;
  }
  const Path config = environment_variable("XDG_CONFIG_HOME")
                          .value_or(environment_variable("HOME").value_or(".") + "/.config");
  Path folder = options.for_user ? config / "systemd/user" : "/etc/systemd/system";
  folder = options.unit_folder.empty() ? folder : Path(options.unit_folder);
  if (const Result<> written =
          make_folders(folder).and_then([&] { return replace_file(folder / name, {text}, 0644); });
      !written) {
    return fail("{}{}", written.error().message, options.for_user ? "" : "; use sudo, or --user");
  }
  const std::string systemctl = options.for_user ? "systemctl --user" : "sudo systemctl";
  process.console().print_result(
      {{"name", name}, {"file", (folder / name).string()}, {"unit", text}},
      fmt::format("Wrote {0}. To start it now and at every boot:\n  {1} daemon-reload\n  {1} "
                  "enable --now {2}\n{3}",
                  (folder / name).string(), systemctl, name,
                  options.for_user ? "  loginctl enable-linger\n" : ""));
  return 0;
}

Result<int> write_bundle(Process& process, const std::string& file) {
  const Bundle bundle = TRY(Bundle::of_this_program());
  TRY(bundle.write(file));
  process.console().print_result(
      {{"file", file}, {"hash", bundle.hash()}},
      fmt::format("Wrote {}. Unpack it anywhere, and run troupe/bin/troupe.\n", file));
  return 0;
}

Result<int> print_completion(Process& process, const std::string& shell,
                             const std::vector<CommandWords>& commands) {
  // From the first column of the table.
  constexpr std::string_view list_runs =
      R"(timeout 2 troupe status 2>/dev/null | awk 'NR > 1 { sub(/.*\//, "", $1); sub(/@.*/, "", $1); print $1 }')";
  std::string script = shell == "zsh" ? "autoload -U +X bashcompinit && bashcompinit\n" : "";
  std::string names;
  std::string cases;
  for (const auto& [name, words, takes_run] : commands) {
    names += (names.empty() ? "" : " ") + name;
    cases += fmt::format("    {}) words='{}' runs={} ;;\n", name, fmt::join(words, " "),
                         takes_run ? 1 : 0);
  }
  script += fmt::format(R"(_troupe() {{
  local word=${{COMP_WORDS[COMP_CWORD]}} words= runs=0
  case ${{COMP_WORDS[1]}} in
{}  esac
  if ((COMP_CWORD == 1)); then
    words='{}'
  elif [[ $word != -* ]]; then
    words=${{words%%--*}}
    ((runs == 0)) || words=$({})
  fi
  COMPREPLY=($(compgen -W "$words" -- "$word"))
}}
complete -o default -F _troupe troupe
)",
                        cases, names, list_runs);
  process.console().print_result({{"script", script}}, script);
  return 0;
}

}  // namespace troupe
