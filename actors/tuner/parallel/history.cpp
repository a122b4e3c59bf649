#include "actors/tuner/parallel/history.hpp"

#include <functional>

namespace troupe {
namespace {

using Outcome = Precedent::Outcome;

/// A dimension along which more speed takes more memory.
struct Rule {
  std::string_view name;
  /// Gives the first layout the second's value there.
  std::function<void(Layout&, const Layout&)> copy;
  /// Rises with speed and memory.
  std::function<std::int64_t(const Layout&)> boldness;
  bool infers_slower = true;
  bool infers_memory = true;
};

std::vector<Rule> rules_for(const pb::HybridParams& params) {
  std::vector<Rule> rules{
      // Paddle's direction, although interleaving takes more memory.
      {"vpp", [](Layout& to, const Layout& from) { to.vpp = from.vpp; },
       [](const Layout& layout) { return -std::int64_t{layout.vpp}; }, false},
      {"mbs", [](Layout& to, const Layout& from) { to.micro_batch = from.micro_batch; },
       [](const Layout& layout) { return layout.micro_batch; }},
      {"sharding", [](Layout& to, const Layout& from) { to.stage = from.stage; },
       [](const Layout& layout) { return -std::int64_t{layout.stage}; }},
      {"recompute",
       [](Layout& to, const Layout& from) {
         to.recompute = from.recompute;
         to.granularity = from.granularity;
       },
       [](const Layout& layout) { return -layout.recompute_level(); }}};
  for (int op = 0; op < params.refined_recompute_size(); ++op) {
    // The count is of layers in which the operator is spared; without recompute, all are.
    rules.push_back({"refined_recompute",
                     [op](Layout& to, const Layout& from) {
                       to.refined[op] = from.refined[op];
                       to.recompute = from.recompute;
                     },
                     [op](const Layout& layout) -> std::int64_t {
                       return layout.recompute == true ? layout.refined[op] : INT32_MAX;
                     }});
  }
  for (int i = 0; i < params.custom_search_dim_size(); ++i) {
    if (params.custom_search_dim(i).prune()) {
      rules.push_back({"custom_search_dim",
                       [i](Layout& to, const Layout& from) { to.custom[i] = from.custom[i]; },
                       [i](const Layout& layout) { return -std::int64_t{layout.custom[i]}; }, true,
                       false});
    }
  }
  return rules;
}

}  // namespace

std::optional<Skip> prune_by_history(const Layout& layout, std::span<const Precedent> launched,
                                     std::span<const Precedent> skipped,
                                     const pb::HybridParams& params) {
  for (const Rule& rule : rules_for(params)) {
    Layout neighbour = layout;
    for (const std::span<const Precedent> precedents : {launched, skipped}) {
      for (const auto& [earlier, outcome] : precedents) {
        rule.copy(neighbour, earlier);
        if (neighbour != earlier) {
          continue;
        }
        const auto order = rule.boldness(earlier) <=> rule.boldness(layout);
        if ((std::is_gt(order) && outcome == Outcome::works && rule.infers_slower) ||
            (std::is_lt(order) && outcome == Outcome::out_of_memory && rule.infers_memory)) {
          return Skip{rule.name, outcome};
        }
      }
    }
  }
  return std::nullopt;
}

}  // namespace troupe
