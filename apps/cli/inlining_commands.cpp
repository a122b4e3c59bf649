#include <nlohmann/json.hpp>

#include "actors/base/machine.hpp"
#include "actors/base/text.hpp"
#include "apps/cli/commands.hpp"
#include "apps/inlining/build.hpp"
#include "apps/inlining/compiler.hpp"
#include "apps/inlining/extraction.hpp"

namespace troupe {
namespace {

template <class T>
Result<T> as_bad_input(Result<T> result) {
  if (!result) {
    result.error().fault = Fault::bad_input;
  }
  return result;
}

}  // namespace

Result<int> extract_corpus(Process& process, const CorpusOptions& options) {
  Console& console = process.console();
  const inlining::Extraction extraction = TRY(inlining::extract_corpus(
      {options.database, options.output, options.clang, options.jobs.value_or(usable_cpus())},
      [&](std::size_t done, std::size_t count) {
        console.set_status(fmt::format("{}/{} compiled", done, count));
      }));
  console.set_status("");
  Json skipped = Json::array();
  for (const auto& [source, why] : extraction.skipped) {
    console.say(fmt::format("warning: skipped {}: {}", source, why.text()));
    skipped.push_back({{"file", source}, {"error", why.message}});
  }
  for (const auto& [level, count] : extraction.levels) {
    if (level == "-O0") {
      console.say(fmt::format("warning: added -Oz to {} without optimisation; build with it too",
                              count_of(count, "command")));
    } else if (level != "-Oz") {
      console.say(fmt::format(
          "warning: the last optimisation flag of {} is {}, so sizes are compared with that. -Oz "
          "gives smaller code; under CMake, CMAKE_BUILD_TYPE may have added the flag",
          count_of(count, "command"), level));
    }
  }
  if (!extraction.dropped_flags.empty()) {
    console.say(fmt::format("warning: left out these flags, which clang does not take: {}",
                            fmt::join(extraction.dropped_flags, " ")));
  }
  console.print_result(
      {{"corpus", std::filesystem::absolute(options.output).string()},
       {"modules", extraction.modules},
       {"dropped_flags", extraction.dropped_flags},
       {"skipped", skipped}},
      fmt::format("{} in {}{}\n", count_of(extraction.modules.size(), "module"), options.output,
                  skipped.empty() ? "" : fmt::format("; {} skipped", skipped.size())));
  return 0;
}

Result<int> compile_with_policy(Process& process, const CompileOptions& options) {
  if (options.command.empty()) {
    return bad_input(
        "name the compiler after --, as in: troupe cc --policy FILE -- clang-19 -Oz -c a.c");
  }
  std::vector<std::string> command = options.command;
  inlining::drop_launchers(command);
  inlining::SavedPolicy saved = TRY(as_bad_input(inlining::SavedPolicy::read(options.policy)));
  const ExitStatus status = TRY(
      inlining::compile_with_policy(command, saved, options.policy, [&](const std::string& choice) {
        options.verbose ? process.console().say("troupe cc: " + choice) : void();
      }));
  if (status.signal != 0) {
    process.console().say(fmt::format("error: {} {}", command.front(), status.describe()));
  }
  const int code = status.signal != 0 ? 128 + status.signal : status.code;
  process.console().print_result({{"exit_code", code}}, "");
  return code;
}

}  // namespace troupe
