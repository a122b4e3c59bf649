#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>

#include <nlohmann/json.hpp>
#include "actors/base/floats.hpp"
#include "actors/base/npy.hpp"
#include "actors/base/policy_file.hpp"
#include "actors/experiment/command.hpp"
#include "actors/process/losses.hpp"
#include "actors/worker/objectives/items.hpp"
#include "actors/worker/objectives/objectives.hpp"
#include "messages/parts.pb.h"
#include "troupe/objective.hpp"

namespace troupe {
namespace {

/// Runs a command for each evaluation, and reads a number from the last line of its stdout.
class CommandObjective final : public Objective {
public:
  explicit CommandObjective(pb::CommandParams params) : params_(std::move(params)) {}

  [[nodiscard]] std::size_t dimension() const override { return params_.dimension(); }
  [[nodiscard]] std::size_t observation_size() const override { return params_.observations(); }

  [[nodiscard]] Result<std::vector<Item>> corpus(const Path& folder) const override {
    return list_items(folder, params_.items());
  }

  [[nodiscard]] std::vector<Source> sources(const Path& folder) const override {
    std::vector<Source> found;
    const auto add = [&](const char* key, const pb::Command& command) {
      for (const std::string& script : scripts_of(command, folder)) {
        found.push_back({key, script});
      }
    };
    add("command", params_.command());
    add("baseline", params_.baseline());
    return found;
  }

  Result<> prepare(const Workplace& workplace) override {
    workplace_ = &workplace;
    program_ = std::make_unique<Program>(workplace);
    program_->hold_back_last_line();
    TRY(program_->scratch_folder());
    TRY(find_program(params_.command()));
    return params_.has_baseline() ? find_program(params_.baseline()) : Result<>();
  }

  Result<double> reward(std::span<const float> x, std::uint32_t seed) override {
    return evaluate_with(params_.command(), x, {{"seed", std::to_string(seed)}});
  }

  Result<double> cost(std::span<const float> x, const std::string& item,
                      std::uint32_t seed) override {
    return evaluate_with(params_.command(), x, {{"seed", std::to_string(seed)}, {"item", item}});
  }

  Result<double> baseline(const std::string& item) override {
    return evaluate_with(params_.has_baseline() ? params_.baseline() : params_.command(),
                         std::vector<float>(dimension()), {{"seed", "0"}, {"item", item}});
  }

private:
  /// On a node that lacks the folder or the program, evaluations would fail faster than other nodes
  /// could take them.
  Result<> find_program(const pb::Command& command) {
    const std::string name = command.has_shell() ? "true" : command.argv(0);
    TRY(program_->start({"/bin/sh", "-c", R"(command -v -- "$0")", name}));
    if (program_->wait(Instant::max()) == Program::Event::exited && program_->status().code != 0) {
      return fail("cannot run {}: no such program", quote(name));
    }
    return {};
  }

  Result<double> evaluate_with(const pb::Command& command, std::span<const float> x,
                               Placeholders values) {
    values["validating"] = validating() ? "true" : "false";
    if (const Result<> written = write_inputs(x, values); !written) {
      // This machine's trouble, not the candidate's: another worker may do better.
      return fail(Fault::lost, "{}", written.error().message);
    }
    const double number = TRY(run(argv_of(command, values)));
    if (params_.has_observations()) {
      TRY(read_observations(values.at("observations")));
    }
    return number;
  }

  Result<> write_inputs(std::span<const float> x, Placeholders& values) {
    const Path folder = TRY(program_->scratch_folder());
    const auto fresh_file = [&](const std::string& name) {
      const std::string& file = values[name] = folder / (name + ".npy");
      // Truncating a file makes ext4 flush it to disk on close.
      ::unlink(file.c_str());
      return file;
    };
    TRY(write_file(fresh_file("parameters"), {npy_header(x.size()), bytes_of(x)}));
    if (!params_.has_observations()) {
      return {};
    }
    fresh_file("observations");
    const std::vector<float> rows =
        shifts_and_factors(normalizer().statistics(), observation_size());
    return write_file(fresh_file("normalization"), {npy_header(rows.size()), bytes_of(rows)});
  }

  Result<> read_observations(const Path& file) {
    if (!path_exists(file)) {
      return {};
    }
    const auto seen = parse_npy(TRY(read_file(file, std::size_t{1} << 30)));
    if (!seen || seen->size() % observation_size() != 0) {
      return fail("cannot use the command's {{observations}}: {}",
                  seen ? fmt::format("its {} are not rows of {}", count_of(seen->size(), "value"),
                                     observation_size())
                       : seen.error().message);
    }
    for (std::size_t start = 0; start < seen->size(); start += observation_size()) {
      normalizer().record(std::span(*seen).subspan(start, observation_size()));
    }
    return {};
  }

  Result<double> run(const std::vector<std::string>& argv) {
    TRY(program_->start(argv));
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
    if (const auto named = nlohmann::json::parse(line, nullptr, false); named.is_object()) {
      return take_figures_from(named);
    }
    return Failure(Error{
        Fault::failed,
        line.empty() ? "the command printed nothing; its last line must be the reward"
                     : fmt::format("the command's last line is not a number: {}", quote(line)),
        program_->crash_report()});
  }

  /// Returns the reward or the cost among them.
  Result<double> take_figures_from(const nlohmann::json& named) {
    const char* key = params_.items().empty() ? "reward" : "cost";
    for (const auto& [name, value] : named.items()) {
      if (!value.is_number() && !value.is_boolean()) {
        return fail("{} in the command's last line is not a number", quote(name));
      }
      if (name != key) {
        add_figure(name,
                   value.is_boolean() ? static_cast<double>(value == true) : value.get<double>());
      }
    }
    return named.value(key, nlohmann::json()).is_number()
               ? Result<double>(named[key].get<double>())
               : fail("the command's last line has no {}", quote(key));
  }

  /// A shell reports a child's death by signal as status 128 plus the signal's number.
  [[nodiscard]] bool crashed() const {
    constexpr std::array fatal{SIGILL, SIGABRT, SIGBUS, SIGFPE, SIGKILL, SIGSEGV, SIGTERM};
    return program_->status().signal != 0 ||
           std::ranges::count(fatal, program_->status().code - 128) > 0;
  }

  pb::CommandParams params_;
  const Workplace* workplace_ = nullptr;
  std::unique_ptr<Program> program_;
};

}  // namespace

void register_command_objective(Registry& registry) {
  registry.add<Objective, pb::CommandParams>(
      "command", [](const pb::CommandParams& params) -> Result<std::unique_ptr<Objective>> {
        if (params.has_baseline() && params.items().empty()) {
          return bad_setting("baseline", "needs 'items' to be the baseline of");
        }
        return std::make_unique<CommandObjective>(params);
      });
}

}  // namespace troupe
