#include "apps/cli/deepspeed_config.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "actors/base/hjson.hpp"
#include "actors/base/text.hpp"
#include "actors/experiment/schema_reader.hpp"
#include "messages/schedules.pb.h"

namespace troupe {
namespace {

using yaml::Node;

const Node* descend(const Node& root, std::initializer_list<std::string_view> keys) {
  const Node* node = &root;
  for (const std::string_view key : keys) {
    node = node != nullptr ? node->find(key) : nullptr;
  }
  return node;
}

bool is_auto(const Node& node) { return node.kind == Node::Kind::scalar && node.text == "auto"; }

/// The value of one that is "auto", as YAML, and the flag that gives it.
std::pair<std::optional<std::string>, std::string> source_of(const std::string& key,
                                                             const std::vector<double>& rates,
                                                             std::optional<std::int64_t> steps) {
  if (key == "warmup_min_lr") {
    return {"0", ""};
  }
  if (key == "warmup_max_lr") {
    return {
        rates.empty() ? std::nullopt : std::optional(fmt::format("[{}]", fmt::join(rates, ","))),
        "--base-lr X"};
  }
  if (key == "total_num_steps") {
    return {steps ? std::optional(std::to_string(*steps)) : std::nullopt, "--steps N"};
  }
  return {std::nullopt, fmt::format("--set scheduler.params.{}=N", key)};
}

Result<> fill_in_auto(Node& params, const std::vector<double>& rates,
                      std::optional<std::int64_t> steps) {
  std::vector<std::string> keys;
  std::vector<std::string> flags;
  for (Node& param : params.children) {
    if (!is_auto(param)) {
      continue;
    }
    const auto [value, flag] = source_of(param.key, rates, steps);
    if (value) {
      TRY(yaml::assign(params, param.key + '=' + *value));
    } else {
      keys.push_back(param.key);
      flags.push_back(flag);
    }
  }
  if (keys.empty()) {
    return {};
  }
  return bad_input(R"({}: scheduler.params: "auto" leaves {} to the training script; add {})",
                   params.where, fmt::join(keys, ", "), fmt::join(flags, " "));
}

}  // namespace

Result<Node> parse_configuration(const Path& file) {
  const std::string text = TRY(read_file(file, yaml::max_file_size));
  Result<Node> as_yaml = yaml::parse(text, file.string());
  const std::string suffix = file.extension().string();
  if (suffix == ".yaml" || suffix == ".yml" || (as_yaml && as_yaml->find("train") != nullptr)) {
    return as_yaml;
  }
  Result<Node> as_hjson = parse_hjson(text, file.string());
  return as_hjson || !as_yaml ? as_hjson : as_yaml;
}

Result<DeepSpeedSchedule> read_deepspeed_schedule(const Node& root, const ScheduleOptions& options,
                                                  const Registry& registry) {
  DeepSpeedSchedule found;
  std::vector<double> rates = options.base_rates;
  if (const Node* rate = descend(root, {"optimizer", "params", "lr"});
      rate != nullptr && rates.empty() && !is_auto(*rate)) {
    found.base_lr = parse_number(rate->text);
    if (!found.base_lr || *found.base_lr < 0) {
      return bad_input("{}: optimizer.params.lr: expected a number of at least 0, found {}",
                       rate->where, quote(rate->text));
    }
    rates = {*found.base_lr};
  }
  const Node* type = descend(root, {"optimizer", "type"});
  found.has_beta1 = type == nullptr || lower_case(type->text) != "sgd";
  if (root.find("scheduler") == nullptr) {
    return found;
  }

  Node scheduler = *root.find("scheduler");
  if (Node* params = scheduler.find("params")) {
    // Older releases of PyTorch take this, and only print with it.
    std::erase_if(params->children, [](const Node& param) { return param.key == "verbose"; });
    TRY(fill_in_auto(*params, rates, options.steps));
    for (const Node& param : params->children) {
      if (param.key == "total_num_steps" || param.key == "total_steps") {
        found.steps = parse_number(param.text);
      } else if (param.key.ends_with("_lr")) {
        found.groups = std::max(found.groups, param.children.size());
      }
    }
  }
  pb::DeepSpeedConfig config;
  TRY(read_message({.kind = Node::Kind::map, .where = root.where, .children = {scheduler}}, config,
                   registry, {}));
  found.scheduler = config.scheduler();
  return found;
}

}  // namespace troupe
