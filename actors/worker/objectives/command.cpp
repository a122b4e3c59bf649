#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "actors/base/floats.hpp"
#include "actors/base/npy.hpp"
#include "actors/runtime/process/losses.hpp"
#include "actors/worker/objectives/objectives.hpp"
#include "messages/parts.pb.h"
#include "troupe/objective.hpp"

namespace troupe {
namespace {

/// Scripts and programs decide the rewards. Other files that a command names may be its own logs.
bool is_code(const Path& folder, const Path& named) {
  const Path file = folder / named;
  // Interpreters and the system's programs are not the experiment's.
  const bool in_folder = named.is_relative() || named.string().starts_with((folder / "").string());
  constexpr std::array<std::string_view, 9> suffixes{".py", ".sh", ".bash", ".js", ".pl",
                                                     ".rb", ".r",  ".jl",   ".lua"};
  std::error_code error;
  return std::filesystem::is_regular_file(file, error) &&
         ((in_folder && ::access(file.c_str(), X_OK) == 0) ||
          std::ranges::count(suffixes, lower_case(file.extension().string())) > 0);
}

/// Near enough to the shell's own splitting to find the names of files.
std::vector<std::string> words_of(std::string_view line) {
  std::vector<std::string> words(1);
  char open_quote = 0;
  for (const char c : line) {
    if (c == open_quote || (open_quote == 0 && (c == '"' || c == '\''))) {
      open_quote = open_quote == 0 ? c : '\0';
    } else if (open_quote == 0 &&
               std::string_view(" \t\n;|&()").find(c) != std::string_view::npos) {
      words.emplace_back();
    } else {
      words.back() += c;
    }
  }
  return words;
}

/// Runs a command for each evaluation, and reads the reward from the last line of its stdout.
class CommandObjective final : public Objective {
public:
  explicit CommandObjective(const pb::CommandParams& params)
      : command_(params.command()), dimension_(params.dimension()) {}

  [[nodiscard]] std::size_t dimension() const override { return dimension_; }

  [[nodiscard]] std::vector<Source> sources(const Path& folder) const override {
    std::vector<Source> found;
    for (const std::string& word :
         command_.has_shell() ? words_of(command_.shell()) : argv("", "")) {
      if (is_code(folder, word)) {
        found.push_back({"command", word});
      }
    }
    return found;
  }

  Result<> prepare(const Workplace& workplace) override {
    workplace_ = &workplace;
    program_ = std::make_unique<Program>(workplace);
    program_->hold_back_last_line();
    TRY(program_->scratch_folder());
    // On a node that lacks the folder or the program, evaluations would fail faster than other
    // nodes could take them.
    const std::string name = command_.has_shell() ? "true" : command_.argv(0);
    TRY(program_->start({"/bin/sh", "-c", R"(command -v -- "$0")", name}));
    if (program_->wait(Instant::max()) == Program::Event::exited && program_->status().code != 0) {
      return fail("cannot run {}: no such program", quote(name));
    }
    return {};
  }

  Result<double> reward(std::span<const float> x, std::uint32_t seed) override {
    return run(x, seed);
  }

private:
  [[nodiscard]] std::vector<std::string> argv(const std::string& file,
                                              const std::string& seed) const {
    const auto fill_in = [&](const std::string& text, const std::string& path) {
      return replace_all(replace_all(text, "{seed}", seed), "{parameters}", path);
    };
    if (command_.has_shell()) {
      return {"/bin/sh", "-c", fill_in(command_.shell(), shell_word(file))};
    }
    std::vector<std::string> words;
    for (const std::string& word : command_.argv()) {
      words.push_back(fill_in(word, file));
    }
    return words;
  }

  Result<Path> write_vector(std::span<const float> x) {
    Path file = TRY(program_->scratch_folder()) / "parameters.npy";
    // Truncating a file makes ext4 flush it to disk on close.
    ::unlink(file.c_str());
    TRY(write_file(file, {npy_header(dimension_), bytes_of(x)}));
    return file;
  }

  Result<double> run(std::span<const float> x, std::uint32_t seed) {
    const auto file = write_vector(x);
    if (!file) {
      // This machine's trouble, not the candidate's: another worker may do better.
      return fail(Fault::lost, "{}", file.error().message);
    }
    TRY(program_->start(argv(file->string(), std::to_string(seed))));
    const auto event = program_->wait(evaluation_deadline(*workplace_, Clock::now()));
    if (event != Program::Event::exited) {
      return stop_overdue(*program_, *workplace_, event);
    }
    if (!program_->status().succeeded()) {
      return ended_badly(crashed() ? Fault::lost : Fault::failed, "the command", *program_);
    }
    const std::string_view line = last_line(program_->stdout_tail());
    if (const auto reward = parse_number(line)) {
      return *reward;
    }
    return Failure(Error{
        Fault::failed,
        line.empty() ? "the command printed nothing; its last line must be the reward"
                     : fmt::format("the command's last line is not a number: {}", quote(line)),
        program_->last_words()});
  }

  /// A shell reports a child's death by signal as status 128 plus the signal's number.
  [[nodiscard]] bool crashed() const {
    constexpr std::array fatal{SIGILL, SIGABRT, SIGBUS, SIGFPE, SIGKILL, SIGSEGV, SIGTERM};
    return program_->status().signal != 0 ||
           std::ranges::count(fatal, program_->status().code - 128) > 0;
  }

  pb::Command command_;
  std::size_t dimension_;
  const Workplace* workplace_ = nullptr;
  std::unique_ptr<Program> program_;
};

}  // namespace

void register_command_objective(Registry& registry) {
  registry.add<Objective, pb::CommandParams, CommandObjective>("command");
}

}  // namespace troupe
