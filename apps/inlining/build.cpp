#include "apps/inlining/build.hpp"

#include <algorithm>
#include <optional>

#include "actors/base/machine.hpp"
#include "actors/base/text.hpp"
#include "apps/inlining/compiler.hpp"
#include "apps/inlining/sharing.hpp"

namespace troupe::inlining {
namespace {

constexpr std::size_t largest_object = std::size_t{16} << 30;

/// One of the programs that clang's driver runs for a command.
struct Step {
  /// Empty if the flag is not there.
  [[nodiscard]] std::string value_of(std::string_view flag) const {
    const auto found = std::ranges::find(words, flag);
    return words.end() - found < 2 ? "" : *(found + 1);
  }

  [[nodiscard]] bool has(std::string_view word) const {
    return std::ranges::count(words, word) > 0;
  }
  [[nodiscard]] bool compiles() const { return has("-cc1") && (has("-emit-obj") || has("-S")); }

  std::vector<std::string> words;
};

/// Asking the driver spares us knowing its flags, its response files and its default names.
std::vector<Step> steps_of(std::vector<std::string> command, Workplace& workplace) {
  if (command.size() > 1 && command[1] == "-cc1") {
    return {{command}};
  }
  std::string listing;
  Program driver(workplace);
  driver.on_output = [&](int /*stream*/, std::string_view text) { listing += text; };
  command.insert(command.begin() + 1, "-###");
  if (driver.start(command)) {
    driver.wait(Instant::max());
  }
  std::vector<Step> steps;
  for (const std::string& line : split(listing, '\n')) {
    if (line.starts_with(" \"")) {
      steps.push_back({shell_words(line)});
    }
  }
  return steps;
}

/// What a step has written under the stock inliner.
struct StockOutput {
  /// Nothing unless it is an ELF file.
  static std::optional<StockOutput> of(const Step& step) {
    const std::optional<LoneSize> size = size_of(step.value_of("-o"));
    if (!size) {
      return std::nullopt;
    }
    StockOutput output{*size, {}};
    // The others describe the object's code, so they must be of the same compilation.
    for (const char* flag :
         {"-o", "-split-dwarf-output", "-stack-usage-file", "-opt-record-file"}) {
      if (auto content = read_file(step.value_of(flag), largest_object)) {
        output.files.emplace_back(step.value_of(flag), std::move(*content));
      }
    }
    return output;
  }

  static std::optional<LoneSize> size_of(const Path& file) {
    const auto size = std::filesystem::is_regular_file(file)
                          ? read_file(file, largest_object).and_then(measure)
                          : fail("");
    return size ? std::optional(LoneSize(*size)) : std::nullopt;
  }

  /// Returns what it has chosen, for the user.
  [[nodiscard]] Result<std::string> put_back_unless_beaten() const {
    const LoneSize ours = size_of(files.front().first).value_or(size);
    const bool beaten = ours.beats(size);
    for (auto file = files.begin(); !beaten && file != files.end(); ++file) {
      TRY(write_file(file->first, {file->second}));
    }
    const auto whole = [](const LoneSize& parts) {
      CodeSize sum = parts.own;
      sum.add(parts.shareable);
      return sum;
    };
    const CodeSize with = whole(ours);
    const CodeSize without = whole(size);
    const char* reason = with.text >= without.text ? "is no smaller"
                         : with.executable > without.executable
                             ? "has more machine code"
                             : "would lose if another object shared its inline functions";
    return fmt::format(
        "{} is {}. Its text is {:.0f} bytes with the policy, and {:.0f} without",
        files.front().first.string(),
        beaten ? "the policy's" : fmt::format("the stock one, as the policy's {}", reason),
        with.text, without.text);
  }

  LoneSize size;
  std::vector<std::pair<Path, std::string>> files;
};

/// Adds the policy to the file's first rule, as Make and Ninja read it.
Result<> add_dependency(const Step& step, const Path& policy_file) {
  const Path file = step.value_of("-dependency-file");
  if (!std::filesystem::is_regular_file(file)) {
    return {};
  }
  std::string rules = TRY(read_file(file, largest_object));
  std::size_t end = rules.find('\n');
  while (end != std::string::npos && end > 0 && rules[end - 1] == '\\') {
    end = rules.find('\n', end + 1);
  }
  const std::string name = replace_all(
      replace_all(replace_all(std::filesystem::absolute(policy_file).string(), " ", "\\ "), "#",
                  "\\#"),
      "$", "$$");
  rules.insert(std::min(end, rules.size()), " \\\n  " + name);
  // With -MP, each dependency has an empty rule, so that Make does not mind when it is gone.
  return write_file(file, {rules, step.has("-MP") ? fmt::format("\n{}:\n", name) : ""});
}

}  // namespace

Result<ExitStatus> compile_with_policy(const std::vector<std::string>& command, SavedPolicy& saved,
                                       const Path& policy_file,
                                       const std::function<void(const std::string&)>& tell) {
  Workplace workplace;
  workplace.folder = ".";
  workplace.environment = current_environment();
  Compiler compiler(workplace);
  if (Result<> fit = compiler.probe(command.front(), saved.shape); !fit) {
    fit.error().fault = Fault::bad_input;
    return Failure(fit.error());
  }
  const std::vector<Step> steps = steps_of(command, workplace);
  Policy policy(saved.shape, saved.parameters, saved.normalizer);

  // The user gets the streams and the status of the stock compiler.
  Program stock(workplace);
  stock.share_streams();
  TRY(stock.start(command));
  stock.wait(Instant::max());
  if (!stock.status().succeeded()) {
    return stock.status();
  }
  std::vector<StockOutput> outputs;
  for (const Step& step : steps) {
    if (std::optional<StockOutput> output = StockOutput::of(step)) {
      outputs.push_back(std::move(*output));
    }
  }
  const bool optimises = std::ranges::any_of(steps, [](const Step& step) {
    return step.compiles() && std::ranges::any_of(step.words, [](const std::string& word) {
             return word.starts_with("-O") && word != "-O0";
           });
  });
  // Stdin cannot be read twice.
  const bool repeatable = std::ranges::none_of(
      steps, [](const Step& step) { return is_one_of(step.words.back(), {"-", "/dev/stdin"}); });
  if (!outputs.empty() && optimises && repeatable) {
    TRY(compiler.run(command, policy, Instant::max()));
    if (const Program& second = compiler.program(); !second.status().succeeded()) {
      return Failure(Error{Fault::failed,
                           fmt::format("{} {} under the policy, though not without it",
                                       command.front(), second.status().describe()),
                           second.crash_report()});
    }
    for (const StockOutput& output : outputs) {
      tell(TRY(output.put_back_unless_beaten()));
    }
    for (const Step& step : steps) {
      TRY(add_dependency(step, policy_file));
    }
  } else if (std::ranges::any_of(steps, [](const Step& step) { return step.has("-cc1"); })) {
    tell("the policy does not apply, as this command makes no optimised ELF object from a file");
  }
  return stock.status();
}

}  // namespace troupe::inlining
