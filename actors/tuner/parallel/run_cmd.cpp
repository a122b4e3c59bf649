#include "actors/tuner/parallel/run_cmd.hpp"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "actors/base/text.hpp"

namespace troupe {
namespace {

using nlohmann::json;

bool names_a_file(const json& recipe) {
  const std::string first = recipe.at(0).is_string() ? recipe.at(0).get<std::string>() : "";
  return !first.starts_with('-') &&
         (first.ends_with(".json") || first.ends_with(".yaml") || first.ends_with(".yml"));
}

/// As Python prints it.
std::string text_of(const json& value) {
  if (value.is_boolean()) {
    return value == true ? "True" : "False";
  }
  return value.is_string() ? value.get<std::string>() : value.dump();
}

void add_edit(pb::Trial& trial, const json& recipe, const json& value) {
  pb::FileEdit& edit = *trial.add_edits();
  edit.set_file(text_of(recipe.at(0)));
  edit.set_key(text_of(recipe.at(1)));
  edit.set_json(value.dump());
}

Result<> apply_value(const std::string& key, const json& recipe, const json& value,
                     pb::Trial& trial) {
  const bool listed = recipe.is_array() && !recipe.empty() && recipe.size() <= 3 &&
                      std::ranges::all_of(recipe, &json::is_string);
  const std::string flag = listed ? text_of(recipe[0]) : "";
  const std::string second = listed && recipe.size() > 1 ? text_of(recipe[1]) : "";
  if (!listed || (names_a_file(recipe) || flag == "-o" ? second.empty() : !flag.starts_with('-'))) {
    return bad_setting(key, R"(expected ["--flag", PREFIX], ["-o", KEY] or [FILE, KEY, PREFIX])");
  }
  if (value.is_null()) {
    return {};
  }
  if (names_a_file(recipe)) {
    add_edit(trial, recipe, recipe.size() == 3 ? json(text_of(recipe[2]) + text_of(value)) : value);
  } else if (value.is_object()) {
    return bad_setting(key, "can only be written to a file");
  } else {
    trial.add_args(flag);
    trial.add_args(second + (flag == "-o" ? "=" : "") + text_of(value));
  }
  return {};
}

Result<> apply_constants(const std::string& key, const json& stage, pb::Trial& trial) {
  for (const auto& entry : stage.items()) {
    const json& recipe = entry.value();
    if (!stage.is_object() || !recipe.is_array() || recipe.empty() ||
        (names_a_file(recipe) && recipe.size() != 3)) {
      return bad_setting(key,
                         "expected labels, each with a list of arguments or [FILE, KEY, VALUE]");
    }
    if (names_a_file(recipe)) {
      add_edit(trial, recipe, recipe[2]);
      continue;
    }
    for (const json& word : recipe) {
      trial.add_args(text_of(word));
    }
  }
  return {};
}

std::string overlap_kind(const Layout& layout) {
  if (layout.sharding == 1 || (layout.mp == 1 && layout.pp == 1)) {
    return "no_overlap";
  }
  return std::string("sharding") + (layout.mp > 1 ? "_mp" : "") + (layout.pp > 1 ? "_pp" : "");
}

}  // namespace

Result<> apply_run_cmd(const Layout& layout, const pb::HybridParams& params, bool final,
                       pb::Trial& trial) {
  const std::uint32_t batch = params.model_cfg().global_batch_size();
  json values{{"acc_steps", layout.accumulation(params)},
              {"gradient_accumulation_steps", layout.accumulation(params)},
              {"global_batch_size", batch},
              {"local_batch_size", batch / layout.dp / layout.sharding},
              {"sequence_parallel", layout.mp > 1 ? 1 : 0}};
  trial.clear_derived();
  trial.clear_args();
  trial.clear_edits();
  for (const auto& entry : values.items()) {
    pb::Value& value = *trial.mutable_derived()->add_values();
    value.set_name(entry.key());
    value.set_text(entry.value().dump());
    value.set_json(value.text());
  }
  for (const pb::Point point = point_of(layout, params); const pb::Value& value : point.values()) {
    values[value.name()] = json::parse(value.json());
  }
  values["refined_recompute"] = nullptr;
  for (const std::string& op : params.refined_recompute()) {
    values["refined_recompute"][op] = values[op];
  }

  const json recipes = json::parse(params.has_run_cmd() ? params.run_cmd() : "{}");
  for (const auto& entry : recipes.items()) {
    const std::string key = "run_cmd." + entry.key();
    if (values.contains(entry.key())) {
      TRY(apply_value(key, entry.value(), values[entry.key()], trial));
    } else if (entry.key() != "search_stage" && entry.key() != "run_best_stage" &&
               entry.key() != "generate_launch_cfg") {
      std::vector<std::string> known;
      for (const auto& value : values.items()) {
        known.push_back(value.key());
      }
      return bad_setting(key, "unknown key; {}", suggest(entry.key(), known));
    }
  }
  const std::string stage = final ? "run_best_stage" : "search_stage";
  TRY(apply_constants("run_cmd." + stage, recipes.value(stage, json::object()), trial));
  const json overlaps =
      json::parse(params.has_sharding_overlap() ? params.sharding_overlap() : "{}");
  json chosen = overlaps.value(overlap_kind(layout), json::object());
  return apply_constants("sharding_overlap", chosen.is_array() ? json{{"", chosen}} : chosen,
                         trial);
}

}  // namespace troupe
