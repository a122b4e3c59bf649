#include <unistd.h>

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>

#include "actors/base/text.hpp"
#include "actors/process/workplace.hpp"
#include "apps/cli/commands.hpp"
#include "apps/cli/deepspeed_config.hpp"
#include "troupe/schedule.hpp"

namespace troupe {
namespace {

constexpr std::int64_t max_steps = 10'000'000;
constexpr std::size_t plot_rows = 10;
constexpr std::size_t plot_columns = 60;

/// A schedule, and what its file says about its use.
struct Plan {
  std::optional<pb::Part> schedule;
  /// Where the file has it, for errors.
  std::string key;
  std::optional<double> base_lr;
  std::optional<double> momentum;
  bool maximizes = false;
  std::int64_t steps = 100;
  std::size_t groups = 1;
  pb::WorkerParams work = {};
};

Result<Plan> read_plan(const ScheduleOptions& options, Registry& registry) {
  const std::string& file = options.file;
  yaml::Node root = TRY(parse_configuration(file));
  if (root.find("train") == nullptr) {
    for (const std::string& assignment : options.overrides) {
      TRY(yaml::assign(root, assignment));
    }
    const yaml::Node* scheduler = root.find("scheduler");
    if (scheduler == nullptr && root.find("optimizer") == nullptr) {
      return fail("{} has neither DeepSpeed's `scheduler` nor an experiment's `train`", file);
    }
    const DeepSpeedSchedule found = TRY(read_deepspeed_schedule(root, options, registry));
    Plan plan{.schedule = found.scheduler,
              .key = (scheduler != nullptr ? scheduler->where : file) + ": scheduler",
              .base_lr = found.base_lr,
              .momentum = found.has_beta1 ? std::optional(0.9) : std::nullopt,
              .steps = std::llround(found.steps.value_or(100)),
              .groups = found.groups};
    plan.work.set_folder(std::filesystem::absolute(file).parent_path());
    return plan;
  }
  const pb::RunSpec spec = TRY(read_submission({file, options.overrides}, registry)).request.spec();
  const pb::Train& train = spec.experiment().train();
  const StepSize base = TRY(registry.make<Optimizer>(train.optimizer()))->base();
  Plan plan{train.has_lr_schedule() ? std::optional(train.lr_schedule()) : std::nullopt,
            file + ": train.lr_schedule",
            base.lr,
            base.momentum,
            true,
            static_cast<std::int64_t>(train.generations())};
  *plan.work.mutable_experiment() = spec.experiment();
  plan.work.set_folder(spec.folder());
  return plan;
}

Result<std::vector<StepSize>> follow(Process& process, const Plan& plan,
                                     const ScheduleContext& context,
                                     const std::vector<double>& metrics) {
  std::vector<StepSize> sizes(plan.steps, {context.base.lr});
  const auto lack_of_base = [] {
    return bad_input("the file does not give the optimizer's rate; add --base-lr X");
  };
  if (!plan.schedule) {
    if (std::isnan(context.base.lr)) {
      return lack_of_base();
    }
    return sizes;
  }
  Workplace workplace;
  const auto schedule = TRY(process.registry().make<Schedule>(*plan.schedule));
  const auto warnings = schedule->attach(context);
  if (!warnings) {
    return bad_input("{}.params.{}: {}", plan.key, warnings.error().key, warnings.error().message);
  }
  for (const std::string& warning : context.group == 0 ? *warnings : std::vector<std::string>()) {
    process.console().say("warning: " + warning);
  }
  TRY(furnish(workplace, plan.work));
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    sizes[i] = TRY(
        i == 0 ? schedule->start(workplace, 0, "")
               : schedule->step(metrics.empty() ? 0 : metrics[std::min(i, metrics.size()) - 1]));
    if (std::isnan(sizes[i].lr) && std::isnan(context.base.lr)) {
      return lack_of_base();
    }
    TRY(check_step_size(sizes[i], i));
  }
  return sizes;
}

std::string plot(const std::vector<StepSize>& sizes) {
  const double top = std::ranges::max(sizes, {}, &StepSize::lr).lr;
  const std::size_t columns = std::min(plot_columns, sizes.size());
  std::vector<std::string> rows(plot_rows, std::string(columns, ' '));
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    rows[top > 0 ? std::lround(sizes[i].lr / top * (plot_rows - 1)) : 0]
        [i * columns / sizes.size()] = '*';
  }
  std::string text;
  for (std::size_t row = plot_rows; row-- > 0;) {
    const bool labelled = row == 0 || row + 1 == plot_rows;
    text += fmt::format("{:>10} |{}\n", labelled ? fmt::format("{:.3g}", row == 0 ? 0 : top) : "",
                        rows[row]);
  }
  return text + fmt::format("{:>10} +{:-<{}}\n{:>13}{:>{}}\n", "", "", columns, 0, sizes.size() - 1,
                            std::max<std::size_t>(columns, 3) - 1);
}

void print(Console& console, const std::vector<std::vector<StepSize>>& groups) {
  Json json{{"lr", Json::array()}};
  std::string text;
  for (std::size_t i = 0; i < groups[0].size(); ++i) {
    Json rates = Json::array();
    Json momenta = Json::array();
    text += std::to_string(i);
    for (const std::vector<StepSize>& group : groups) {
      const auto& [lr, momentum] = group[i];
      rates.push_back(lr);
      text += fmt::format("\t{:.6g}", lr);
      if (momentum) {
        momenta.push_back(*momentum);
        text += fmt::format("\t{:.6g}", *momentum);
      }
    }
    text += '\n';
    json["lr"].push_back(groups.size() == 1 ? rates[0] : rates);
    if (!momenta.empty()) {
      json["momentum"].push_back(groups.size() == 1 ? momenta[0] : momenta);
    }
  }
  console.print_result(json, console.owes_json()
                                 ? ""
                                 : text + (::isatty(STDOUT_FILENO) == 1 ? plot(groups[0]) : ""));
}

}  // namespace

Result<int> show_schedule(Process& process, const ScheduleOptions& options) {
  auto plan = read_plan(options, process.registry());
  if (!plan) {
    return bad_input("{}", plan.error().text());
  }
  plan->steps = options.steps.value_or(plan->steps);
  if (plan->steps < 1 || plan->steps > max_steps) {
    return bad_input("--steps must be from 1 to {}, not {}", max_steps, plan->steps);
  }
  if (std::ranges::any_of(options.base_rates,
                          [](double rate) { return !std::isfinite(rate) || rate < 0; })) {
    return bad_input("give the optimizer's rate, at least 0, with --base-lr");
  }
  // An unknown rate is NaN, which shows in the result only if the schedule depends on it.
  const std::vector<double> rates =
      options.base_rates.empty() ? std::vector<double>(plan->groups, plan->base_lr.value_or(NAN))
                                 : options.base_rates;
  std::vector<std::vector<StepSize>> groups;
  groups.reserve(rates.size());
  for (const double rate : rates) {
    groups.push_back(TRY(follow(
        process, *plan, {{rate, plan->momentum}, plan->maximizes, groups.size(), rates.size()},
        options.metrics)));
  }
  print(process.console(), groups);
  return 0;
}

}  // namespace troupe
