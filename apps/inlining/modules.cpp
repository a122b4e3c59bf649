#include "apps/inlining/modules.hpp"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>

#include "actors/base/text.hpp"

namespace troupe::inlining {
namespace {

constexpr std::size_t max_description_size = std::size_t{256} << 20;
constexpr std::size_t max_command_size = std::size_t{16} << 20;

// These would write beside the original build's outputs, or read files that the corpus lacks.
constexpr std::array<std::string_view, 7> dropped_with_value{"-o",
                                                             "-split-dwarf-file",
                                                             "-split-dwarf-output",
                                                             "-dependency-file",
                                                             "-opt-record-file",
                                                             "-stack-usage-file",
                                                             "-serialize-diagnostic-file"};
constexpr std::array<std::string_view, 6> dropped_prefixes{
    "-fembed-bitcode",          "-fthinlto-index", "-fprofile-sample-use",
    "-fprofile-remapping-file", "-ftime-trace",    "-fprofile-instrument-use-path"};

std::vector<std::string> replayable(const std::vector<std::string>& recorded) {
  std::vector<std::string> kept;
  for (std::size_t i = 0; i < recorded.size(); ++i) {
    if (std::ranges::count(dropped_with_value, recorded[i]) > 0) {
      ++i;
    } else if (std::ranges::none_of(dropped_prefixes, [&](std::string_view prefix) {
                 return recorded[i].starts_with(prefix);
               })) {
      kept.push_back(recorded[i]);
    }
  }
  return kept;
}

}  // namespace

Result<CorpusDescription> CorpusDescription::read(const Path& folder) {
  const Path file = folder / file_name;
  if (!path_exists(file)) {
    return fail("there is no {}; make a corpus with `troupe corpus extract`", file.string());
  }
  const std::string text = TRY(read_file(file, max_description_size));
  CorpusDescription description{folder};
  try {
    const auto json = nlohmann::json::parse(text);
    json.at("modules").get_to(description.modules);
    description.has_thinlto = json.value("has_thinlto", false);
    description.global_command = json.value("global_command_override", std::vector<std::string>());
  } catch (const nlohmann::json::exception& error) {
    return fail("{} is damaged: {}", file.string(), json_complaint(error.what()));
  }
  if (description.modules.empty()) {
    return fail("{} lists no modules", file.string());
  }
  if (description.global_command == std::vector<std::string>{"<UNSPECIFIED>"}) {
    return fail("{}: fill in global_command_override", file.string());
  }
  return description;
}

Result<> CorpusDescription::write() const {
  const nlohmann::json json{{"has_thinlto", has_thinlto}, {"modules", modules}};
  return replace_file(folder / file_name, {json.dump(2), "\n"});
}

Result<std::vector<std::string>> CorpusDescription::command(const std::string& module,
                                                            const Path& output) const {
  const Path bitcode = file(module, ".bc");
  if (!path_exists(bitcode)) {
    return fail("{} is missing", bitcode.string());
  }
  std::vector<std::string> arguments = global_command;
  if (arguments.empty()) {
    arguments = split(TRY(read_file(file(module, ".cmd"), max_command_size)), '\0');
    if (arguments.empty() || arguments.front() != "-cc1") {
      return fail("{} is damaged: it does not start with -cc1", file(module, ".cmd").string());
    }
  }
  arguments = replayable(arguments);
  if (has_thinlto) {
    arguments.insert(arguments.end(), {"-fthinlto-index=" + file(module, ".thinlto.bc").string(),
                                       "-mllvm", "-thinlto-assume-merged"});
  }
  arguments.insert(arguments.end(), {"-x", "ir", bitcode, "-o", output});
  return arguments;
}

}  // namespace troupe::inlining
