#include "actors/tuner/parallel/candidates.hpp"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <ranges>
#include <set>

#include "actors/base/text.hpp"
#include "actors/tuner/parallel/memory_estimate.hpp"

namespace troupe {
namespace {

using nlohmann::json;
using Numbers = std::vector<std::uint32_t>;

constexpr std::size_t most_layouts = 2'000'000;

Numbers divisors_of(std::uint32_t number, bool ascending) {
  std::set<std::uint32_t> found;
  for (std::uint32_t low = 1; low <= number / low; ++low) {
    if (number % low == 0) {
      found.insert({low, number / low});
    }
  }
  return ascending ? Numbers(found.begin(), found.end()) : Numbers(found.rbegin(), found.rend());
}

/// Those of `domain` that the setting allows, in the domain's order.
Result<Numbers> allowed(const std::string& key, const std::string& setting, Numbers domain) {
  const json given = setting.empty() || setting == "null" ? json(1) : json::parse(setting);
  const json listed = given.is_array() ? given : json::array({given});
  const bool ranged = given.is_object() && given.size() == 2 &&
                      given.value("min", json()).is_number() &&
                      given.value("max", json()).is_number();
  const auto is_whole = [](const json& value) {
    return value.is_number() && value == std::floor(value.get<double>());
  };
  if (given != "auto" && !ranged && !std::ranges::all_of(listed, is_whole)) {
    return bad_setting(key, "expected auto, a whole number, a list of them, or {{min, max}}");
  }
  const json all = domain;
  std::erase_if(domain, [&](std::uint32_t value) {
    if (ranged) {
      return given["min"] > value || given["max"] < value;
    }
    return given != "auto" && std::ranges::count(listed, json(value)) == 0;
  });
  if (domain.empty()) {
    return bad_setting(key, "{} leaves nothing of what the devices and the model allow: {}",
                       given.dump(), all.dump());
  }
  return domain;
}

/// These keep the order in which they are listed.
Result<json> listed_values(const std::string& key, const std::string& setting, json all,
                           bool reversed) {
  const json given = json::parse(setting.empty() ? "null" : setting);
  if (given == "auto") {
    reversed ? std::reverse(all.begin(), all.end()) : void();
    return all;
  }
  json listed = given.is_array() ? given : json::array({given});
  const auto known = [&](const json& value) {
    return value.is_null() || std::ranges::count(all, value) > 0;
  };
  if (listed.empty() || !std::ranges::all_of(listed, known)) {
    return bad_setting(key, "expected auto, or some of {}", all.dump());
  }
  return listed;
}

/// Raises one operator's count to the number of layers on a stage, and then the next one's.
std::vector<Numbers> refinements(const Layout& layout, const pb::HybridParams& params) {
  std::vector<Numbers> counts{Numbers(params.refined_recompute_size())};
  if (layout.pp > 1 && layout.recompute_level() == 3) {
    for (int op = 0; op < params.refined_recompute_size(); ++op) {
      while (counts.back()[op] < params.model_cfg().num_layers() / layout.pp) {
        counts.push_back(counts.back());
        ++counts.back()[op];
      }
    }
  }
  if (params.schedule_mode() == pb::HybridParams::PERFORMANCE) {
    std::ranges::reverse(counts);
  }
  return counts;
}

/// Builds layouts one dimension at a time, and applies each rule as soon as it can.
class Sieve {
public:
  template <class Values, class Set>
  void vary(const Values& values, Set set) {
    vary_each([&](const Layout&) { return std::ranges::ref_view(values); }, set);
  }

  template <class ValuesFor, class Set>
  void vary_each(ValuesFor values_for, Set set) {
    for (const Layout& layout : std::exchange(layouts, {})) {
      for (const auto& value : values_for(layout)) {
        if (layouts.size() <= most_layouts) {
          set(layouts.emplace_back(layout), value);
        }
      }
    }
    if (layouts.size() > most_layouts) {
      fatal = fmt::format("it has more than {} layouts", most_layouts);
      layouts.clear();
    }
  }

  void require(const std::string& rule, const std::function<bool(const Layout&)>& holds) {
    if (std::erase_if(layouts, std::not_fn(holds)) > 0 && layouts.empty()) {
      fatal = "no layout is left by the rule that " + rule;
    }
  }

  std::vector<Layout> layouts{Layout()};
  std::string fatal;
};

Result<> vary_degrees(Sieve& sieve, const pb::HybridParams& params, Machines machines) {
  const pb::HybridParams::Model& model = params.model_cfg();
  const std::uint32_t devices = machines.nodes * machines.devices_per_node;
  const bool fast = params.schedule_mode() == pb::HybridParams::PERFORMANCE;
  const Numbers degrees = divisors_of(devices, false);
  const Numbers dp = TRY(allowed("dp_degree", params.dp_degree(), degrees));
  sieve.vary(TRY(allowed("mp_degree", params.mp_degree(),
                         divisors_of(params.enable_mp_prune() ? machines.devices_per_node : devices,
                                     fast))),
             [](Layout& layout, std::uint32_t value) { layout.mp = value; });
  sieve.vary(TRY(allowed("sharding_degree", params.sharding_degree(), degrees)),
             [](Layout& layout, std::uint32_t value) { layout.sharding = value; });
  sieve.vary(TRY(allowed("pp_degree", params.pp_degree(), degrees)),
             [&](Layout& layout, std::uint32_t value) {
               layout.pp = value;
               layout.dp = devices / layout.mp / layout.sharding / value;
             });
  sieve.require("pp_degree is at most nodes + 1 (see enable_pp_prune)", [&](const Layout& layout) {
    return machines.nodes == 1 || !params.enable_pp_prune() || layout.pp <= machines.nodes + 1;
  });
  sieve.require(fmt::format("the degrees multiply to the {} devices", devices),
                [&](const Layout& layout) {
                  return layout.dp * layout.mp * layout.sharding * layout.pp == devices &&
                         std::ranges::count(dp, layout.dp) > 0;
                });
  sieve.require(
      "mp_degree divides hidden_size, num_attention_heads, vocab_size and a parallel seq_length",
      [&](const Layout& layout) {
        return std::ranges::all_of(
            std::array{model.hidden_size(), model.num_attention_heads(), model.vocab_size(),
                       params.use_sequence_parallel() ? model.seq_length() : 0},
            [&](std::uint32_t size) { return size % layout.mp == 0; });
      });
  sieve.vary(TRY(allowed("sharding_stage", params.sharding_stage(),
                         fast ? Numbers{1, 2, 3} : Numbers{3, 2, 1})),
             [](Layout& layout, std::uint32_t value) { layout.stage = value; });
  sieve.require("sharding_stage is 1 where sharding meets a pipeline", [](const Layout& layout) {
    return layout.stage == 1 || layout.pp == 1 || layout.sharding == 1;
  });
  return {};
}

Result<> vary_batches(Sieve& sieve, const pb::HybridParams& params) {
  const pb::HybridParams::Model& model = params.model_cfg();
  const bool fast = params.schedule_mode() == pb::HybridParams::PERFORMANCE;
  sieve.vary(TRY(allowed("micro_batch_size", params.micro_batch_size(),
                         divisors_of(model.global_batch_size(), !fast))),
             [](Layout& layout, std::uint32_t value) { layout.micro_batch = value; });
  sieve.require("global_batch_size makes a whole number of micro-batches, at least pp_degree",
                [&](const Layout& layout) {
                  const std::uint32_t steps = layout.accumulation(params);
                  return steps >= layout.pp &&
                         steps * layout.micro_batch * layout.dp * layout.sharding ==
                             model.global_batch_size();
                });
  sieve.vary(
      TRY(allowed("vpp_degree", params.vpp_degree(), divisors_of(model.num_layers(), !fast))),
      [](Layout& layout, std::uint32_t value) { layout.vpp = value; });
  sieve.require("pp_degree times vpp_degree divides num_layers", [&](const Layout& layout) {
    return model.num_layers() % (std::uint64_t{layout.pp} * layout.vpp) == 0;
  });
  sieve.require("a virtual pipeline needs a pp_degree above 2 that divides the micro-batches",
                [&](const Layout& layout) {
                  return layout.vpp == 1 ||
                         (layout.pp > 2 && layout.accumulation(params) % layout.pp == 0);
                });
  return {};
}

Result<> vary_the_rest(Sieve& sieve, const pb::HybridParams& params) {
  const bool fast = params.schedule_mode() == pb::HybridParams::PERFORMANCE;
  sieve.vary(TRY(listed_values("use_recompute", params.use_recompute(), {true, false}, fast)),
             [](Layout& layout, const json& value) {
               layout.recompute = value.is_null() ? std::nullopt : std::optional(value == true);
             });
  sieve.vary(TRY(listed_values("recompute_granularity", params.recompute_granularity(),
                               {"full", "full_attn", "core_attn"}, fast)),
             [](Layout& layout, const json& value) {
               layout.granularity = value.is_null() ? "" : value.get<std::string>();
             });
  sieve.require("recompute_granularity is full where recompute is off", [](const Layout& layout) {
    return layout.recompute != false || layout.granularity.empty() || layout.granularity == "full";
  });
  for (const pb::CustomDimension& dimension : params.custom_search_dim()) {
    if (dimension.value().empty()) {
      return bad_setting("custom_search_dim." + dimension.name(), "needs a list under 'value'");
    }
    Numbers indices(dimension.value_size());
    std::iota(indices.begin(), indices.end(), 0);
    sieve.vary(indices,
               [](Layout& layout, std::uint32_t index) { layout.custom.push_back(index); });
  }
  sieve.vary_each([&](const Layout& layout) { return refinements(layout, params); },
                  [](Layout& layout, const Numbers& counts) { layout.refined = counts; });
  return {};
}

Result<Pattern> pattern_of(const std::string& key, const std::string& text) {
  auto pattern = Pattern::parse(text);
  return pattern ? pattern : bad_setting(key, "{}", pattern.error().message);
}

}  // namespace

Result<std::vector<Layout>> list_layouts(const pb::HybridParams& params, Machines machines) {
  Sieve sieve;
  TRY(vary_degrees(sieve, params, machines));
  TRY(vary_batches(sieve, params));
  TRY(vary_the_rest(sieve, params));
  for (const std::string& text : params.invalid_strategy()) {
    const Pattern pattern = TRY(pattern_of("invalid_strategy", text));
    sieve.require("none matches the invalid_strategy " + quote(text),
                  [&](const Layout& layout) { return !pattern.matches(layout); });
  }
  if (sieve.layouts.empty()) {
    return bad_input("{}", sieve.fatal);
  }
  // Without sharding, all stages are the same.
  std::set<Layout> seen;
  std::vector<Layout> distinct;
  for (const Layout& layout : sieve.layouts) {
    Layout essence = layout;
    essence.stage = layout.sharding == 1 ? 0 : layout.stage;
    if (seen.insert(essence).second) {
      distinct.push_back(layout);
    }
  }
  return distinct;
}

Result<> keep_fitting(std::vector<Layout>& layouts, const pb::HybridParams& params,
                      std::span<const double> estimates) {
  if (!params.has_max_mem_usage()) {
    return {};
  }
  if (estimates.size() != layouts.size() && !params.model_cfg().has_hidden_size()) {
    return bad_setting("max_mem_usage", "needs model_cfg.hidden_size, for the memory estimate");
  }
  // Paddle takes it for GiB beside an estimate, and for MiB beside `buffer`. No device has as many
  // as 1,024 GiB or as few as 1,024 MiB, so the number tells which.
  const double size = params.max_mem_usage();
  const double room = (size < 1024 ? size * 1024 : size) - params.buffer();
  double least = HUGE_VAL;
  std::vector<Layout> fitting;
  for (std::size_t i = 0; i < layouts.size(); ++i) {
    const double need =
        estimates.size() == layouts.size() ? estimates[i] : estimate_memory(layouts[i], params);
    least = std::min(least, need);
    if (need <= room) {
      fitting.push_back(layouts[i]);
    }
  }
  if (fitting.empty()) {
    return bad_setting("max_mem_usage",
                       "no layout is left by the rule that its estimated memory fits; the least "
                       "is {:.1f} GiB",
                       least / 1024);
  }
  layouts = std::move(fitting);
  return {};
}

Result<> prioritise(std::span<Layout> layouts, const pb::HybridParams& params) {
  for (const std::string& text : params.schedule_prior()) {
    const Pattern pattern = TRY(pattern_of("schedule_prior", text));
    layouts = layouts.last(std::ranges::stable_partition(layouts, [&](const Layout& layout) {
                             return pattern.matches(layout);
                           }).size());
  }
  return {};
}

void safest_first(std::span<Layout> layouts) {
  std::ranges::stable_sort(layouts, std::greater(), [](const Layout& layout) {
    return std::tuple(layout.mp, layout.pp, layout.vpp, layout.sharding, layout.stage,
                      -std::int64_t{layout.micro_batch}, layout.recompute.value_or(false));
  });
}

}  // namespace troupe
