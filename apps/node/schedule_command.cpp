#include <unistd.h>

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>

#include "actors/base/schema_reader.hpp"
#include "actors/base/text.hpp"
#include "actors/runtime/process/workplace.hpp"
#include "apps/node/commands.hpp"
#include "messages/schedules.pb.h"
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
  pb::WorkerParams work;
};

const yaml::Node* descend(const yaml::Node& root, std::initializer_list<std::string_view> keys) {
  const yaml::Node* node = &root;
  for (const std::string_view key : keys) {
    node = node != nullptr ? node->find(key) : nullptr;
  }
  return node;
}

/// Everything but `scheduler`, and the optimizer's rate, is DeepSpeed's own business.
Result<Plan> read_deepspeed_config(const yaml::Node& root, const yaml::Node& scheduler,
                                   const Registry& registry) {
  pb::DeepSpeedConfig config;
  TRY(read_message({.kind = yaml::Node::Kind::map, .where = root.where, .children = {scheduler}},
                   config, registry, {}));
  Plan plan;
  plan.schedule = config.scheduler();
  plan.key = scheduler.where + ": scheduler";
  plan.momentum = 0.9;
  if (const yaml::Node* rate = descend(root, {"optimizer", "params", "lr"})) {
    plan.base_lr = parse_number(rate->text);
  }
  if (const yaml::Node* type = descend(root, {"optimizer", "type"});
      type != nullptr && lower_case(type->text) == "sgd") {
    plan.momentum.reset();
  }
  if (const yaml::Node* total = descend(scheduler, {"params", "total_num_steps"})) {
    plan.steps = std::llround(parse_number(total->text).value_or(100));
  }
  return plan;
}

Result<Plan> read_plan(const std::string& file, Registry& registry) {
  const yaml::Node root = TRY(yaml::parse(TRY(read_file(file, yaml::max_file_size)), file));
  if (const yaml::Node* scheduler = root.find("scheduler")) {
    Plan plan = TRY(read_deepspeed_config(root, *scheduler, registry));
    plan.work.set_folder(std::filesystem::absolute(file).parent_path());
    return plan;
  }
  if (root.find("train") == nullptr) {
    return fail("{} has neither DeepSpeed's `scheduler` nor an experiment's `train`", file);
  }
  const pb::RunSpec spec = TRY(read_submission({file}, registry)).request.spec();
  const pb::Train& train = spec.experiment().train();
  const StepSize base = TRY(registry.make<Optimizer>(train.optimizer()))->base();
  Plan plan{train.has_lr_schedule() ? std::optional(train.lr_schedule()) : std::nullopt,
            file + ": train.lr_schedule",
            base.lr,
            base.momentum,
            true,
            static_cast<std::int64_t>(train.generations()),
            {}};
  *plan.work.mutable_experiment() = spec.experiment();
  plan.work.set_folder(spec.folder());
  return plan;
}

Result<std::vector<StepSize>> follow(Process& process, const Plan& plan,
                                     const ScheduleContext& context,
                                     const std::vector<double>& metrics) {
  std::vector<StepSize> sizes(plan.steps, {context.base.lr});
  if (!plan.schedule) {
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
  auto plan = read_plan(options.file, process.registry());
  if (!plan) {
    return bad_input("{}", plan.error().text());
  }
  plan->steps = options.steps.value_or(plan->steps);
  if (plan->steps < 1 || plan->steps > max_steps) {
    return bad_input("--steps must be from 1 to {}, not {}", max_steps, plan->steps);
  }
  const std::vector<double> rates =
      options.base_rates.empty() ? std::vector{plan->base_lr.value_or(-1)} : options.base_rates;
  std::vector<std::vector<StepSize>> groups;
  for (const double rate : rates) {
    if (!std::isfinite(rate) || rate < 0) {
      return bad_input("give the optimizer's rate, at least 0, with --base-lr");
    }
    groups.push_back(TRY(follow(
        process, *plan, {{rate, plan->momentum}, plan->maximizes, groups.size(), rates.size()},
        options.metrics)));
  }
  print(process.console(), groups);
  return 0;
}

}  // namespace troupe
