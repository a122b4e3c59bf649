#include "actors/tuner/parallel/layout.hpp"

#include <algorithm>
#include <map>

#include "actors/base/text.hpp"

namespace troupe {
namespace {

/// What each term of a pattern compares with, and whether its star holds.
std::map<std::string, std::pair<std::uint32_t, bool>> terms_of(const Layout& layout) {
  const auto degree = [](std::uint32_t value) { return std::pair(value, value > 1); };
  const bool on = layout.recompute.value_or(false);
  return {{"dp", degree(layout.dp)},
          {"mp", degree(layout.mp)},
          {"pp", degree(layout.pp)},
          {"vpp", degree(layout.vpp)},
          {"sharding", degree(layout.sharding)},
          {"stage", {layout.stage, layout.sharding > 1}},
          {"mbs", {layout.micro_batch, true}},
          {"recompute", {on ? 1 : 0, on}},
          {"granularity", {3 - layout.recompute_level(), on}}};
}

}  // namespace

int Layout::recompute_level() const {
  if (!recompute.value_or(false)) {
    return 0;
  }
  if (granularity == "core_attn") {
    return 1;
  }
  return granularity == "full_attn" ? 2 : 3;
}

pb::Point point_of(const Layout& layout, const pb::HybridParams& params) {
  pb::Point point;
  const auto add = [&](const std::string& name, const std::string& text, const std::string& json) {
    pb::Value& value = *point.add_values();
    value.set_name(name);
    value.set_text(text);
    value.set_json(json);
  };
  const auto add_number = [&](const std::string& name, std::uint32_t number) {
    add(name, std::to_string(number), std::to_string(number));
  };
  add_number("mp_degree", layout.mp);
  add_number("sharding_degree", layout.sharding);
  add_number("pp_degree", layout.pp);
  add_number("dp_degree", layout.dp);
  add_number("sharding_stage", layout.stage);
  add_number("micro_batch_size", layout.micro_batch);
  add_number("vpp_degree", layout.vpp);
  if (layout.recompute) {
    add("use_recompute", *layout.recompute ? "True" : "False",
        *layout.recompute ? "true" : "false");
  } else {
    add("use_recompute", "", "null");
  }
  add("recompute_granularity", layout.granularity,
      layout.granularity.empty() ? "null" : '"' + layout.granularity + '"');
  for (int i = 0; i < params.custom_search_dim_size(); ++i) {
    const pb::CustomDimension& dimension = params.custom_search_dim(i);
    pb::Value& value = *point.add_values() = dimension.value(static_cast<int>(layout.custom[i]));
    value.set_name(dimension.name());
    if (value.json() == "true" || value.json() == "false") {
      value.set_text(value.json() == "true" ? "True" : "False");
    }
  }
  for (int i = 0; i < params.refined_recompute_size(); ++i) {
    add_number(params.refined_recompute(i), layout.refined[i]);
  }
  return point;
}

Result<Pattern> Pattern::parse(const std::string& text) {
  Pattern pattern;
  for (const std::string& term : split(text + '_', '_')) {
    const std::size_t end = std::min(term.find_first_of("*0123456789"), term.size());
    const std::string name = term.substr(0, end);
    const std::string rest = term.substr(end);
    const bool digits = !rest.empty() && rest.size() < 9 &&
                        rest.find_first_not_of("0123456789") == std::string::npos;
    if (!terms_of({}).contains(name) || (rest != "*" && !digits)) {
      return bad_input(
          "cannot read {} in {}; a term is dp, mp, pp, vpp, sharding, stage, mbs, recompute or "
          "granularity, and then a number or *",
          quote(term), quote(text));
    }
    pattern.terms_.emplace_back(
        name, digits ? std::optional(static_cast<std::uint32_t>(std::stoul(rest))) : std::nullopt);
  }
  return pattern;
}

bool Pattern::matches(const Layout& layout) const {
  const auto facts = terms_of(layout);
  return std::ranges::all_of(terms_, [&](const auto& term) {
    const auto& [value, star] = facts.at(term.first);
    return term.second ? *term.second == value : star;
  });
}

}  // namespace troupe
