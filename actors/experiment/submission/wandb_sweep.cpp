#include "actors/experiment/submission/wandb_sweep.hpp"

#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "actors/base/machine.hpp"
#include "actors/base/text.hpp"
#include "actors/experiment/command.hpp"
#include "actors/experiment/sweep.hpp"

namespace troupe {
namespace {

using yaml::Node;

/// A quantised logarithmic range becomes a list of its values, if they are no more than this.
constexpr double most_listed = 10'000;

Node scalar(const Node& origin, std::string key, std::string text, bool quoted = false) {
  return {.kind = Node::Kind::scalar,
          .where = origin.where,
          .key = std::move(key),
          .text = std::move(text),
          .quoted = quoted};
}

Node& section(Node& parent, const Node& origin, std::string key,
              Node::Kind kind = Node::Kind::map) {
  return parent.children.emplace_back(
      Node{.kind = kind, .where = origin.where, .key = std::move(key)});
}

Failure refusal(const Node& node, const std::string& key, std::string_view why) {
  return bad_input("{}{}: {}", yaml::as_prefix(node.where), key, why);
}

std::string text_of(const Node& map, const char* key, const std::string& otherwise = "") {
  return map.find(key) != nullptr ? map.find(key)->text : otherwise;
}

bool is_boolean(const Node& value) {
  return !value.quoted &&
         is_one_of(lower_case(value.text), {"true", "false", "yes", "no", "on", "off"});
}

class Translator {
public:
  Translator(const Node& sweep, std::vector<std::string>& warnings)
      : sweep_(sweep), warnings_(warnings) {}

  Result<Node> translate() {
    for (const Node& entry : sweep_.children) {
      if (!is_one_of(entry.key, {"program", "method", "metric", "parameters", "command", "run_cap",
                                 "early_terminate", "name", "description", "project", "entity",
                                 "controller"})) {
        return refusal(entry, entry.key, "is no key of a W&B sweep that Troupe knows");
      }
    }
    Node root{.kind = Node::Kind::map, .where = sweep_.where};
    if (std::string name = text_of(sweep_, "name"); !name.empty()) {
      std::ranges::replace_if(name, [](char c) { return c == '/' || c == '@'; }, '_');
      root.children.push_back(scalar(*sweep_.find("name"), "name", name, true));
    }
    TRY(add_tune(section(root, sweep_, "tune")));
    TRY(add_command(section(section(root, sweep_, "job"), sweep_, "command", Node::Kind::list)));
    Node& env = section(root, sweep_, "env");
    env.children.push_back(
        scalar(sweep_, wandb_variable, fmt::format("{{{}}}", all_values_name), true));
    for (const auto& [key, variable] :
         {std::pair("project", "WANDB_PROJECT"), std::pair("entity", "WANDB_ENTITY")}) {
      if (sweep_.find(key) != nullptr) {
        env.children.push_back(scalar(sweep_, variable, text_of(sweep_, key), true));
      }
    }
    return root;
  }

private:
  Result<> add_tune(Node& tune) {
    const std::string method = text_of(sweep_, "method");
    if (!is_one_of(method, {"grid", "random", "bayes"})) {
      return refusal(sweep_.find("method") != nullptr ? *sweep_.find("method") : sweep_, "method",
                     "must be grid, random or bayes");
    }
    TRY(add_parameters(section(tune, *sweep_.find("parameters"), "space"),
                       *sweep_.find("parameters"), ""));
    if (method != "bayes") {
      tune.children.push_back(scalar(sweep_, "searcher", method));
    }
    if (const Node* cap = sweep_.find("run_cap")) {
      tune.children.emplace_back(*cap).key = "trials";
    } else if (method != "grid") {
      // As under W&B it goes on until it is stopped. A number of trials would ask for a grid.
      tune.children.push_back(scalar(sweep_, "time", "1000d"));
    }
    if (const Node* metric = sweep_.find("metric")) {
      Node& ours = section(tune, *metric, "metric");
      ours.children = {scalar(*metric, "name", text_of(*metric, "name"), true),
                       scalar(*metric, "goal", text_of(*metric, "goal", "minimize"))};
      if (metric->find("target") != nullptr) {
        warnings_.emplace_back("metric.target is passed over; the search ends at run_cap");
      }
    } else if (method == "bayes") {
      return refusal(sweep_, "metric", "missing; the method bayes needs one");
    }
    if (const Node* stop = sweep_.find("early_terminate")) {
      add_early_stop(section(tune, *stop, "early_stop"), *stop);
    }
    return {};
  }

  /// The brackets lie at min_iter times the powers of eta, or at max_iter over `s` of those.
  static void add_early_stop(Node& ours, const Node& stop) {
    const auto number = [&](const char* key, double otherwise) {
      return parse_number(text_of(stop, key)).value_or(otherwise);
    };
    const double factor = number("eta", 3);
    const double first =
        number("min_iter", std::floor(number("max_iter", 1) / std::pow(factor, number("s", 1))));
    ours.children.push_back(scalar(stop, "type", "asha"));
    section(ours, stop, "params").children = {
        scalar(stop, "after", fmt::format("{}", std::max(1.0, first))),
        scalar(stop, "factor", fmt::format("{}", factor))};
  }

  Result<> add_parameters(Node& space, const Node& parameters, const std::string& prefix) {
    for (const Node& parameter : parameters.children) {
      const std::string name = yaml::key_path(prefix, parameter.key);
      if (const Node* nested = parameter.find("parameters")) {
        TRY(add_parameters(space, *nested, name));
      } else if (const Node* value = parameter.find("value")) {
        add_choices(section(space, parameter, name, Node::Kind::list), {*value});
      } else if (const Node* values = parameter.find("values")) {
        add_choices(section(space, parameter, name, Node::Kind::list), values->children);
      } else {
        TRY(add_range(section(space, parameter, name), parameter, "parameters." + name));
      }
      if (parameter.find("probabilities") != nullptr) {
        warnings_.push_back(fmt::format(
            "parameters.{}.probabilities is passed over; all choices are equally likely", name));
      }
      if (parameter.find("parameters") == nullptr) {
        names_.push_back(name);
      }
    }
    return {};
  }

  void add_choices(Node& list, std::vector<Node> choices) {
    if (std::ranges::all_of(choices, is_boolean)) {
      flags_.insert(list.key);
    }
    for (Node& choice : choices) {
      // The agent writes them as Python does.
      if (is_boolean(choice)) {
        choice.text = is_one_of(lower_case(choice.text), {"true", "yes", "on"}) ? "True" : "False";
      }
    }
    list.children = std::move(choices);
  }

  Result<> add_range(Node& range, const Node& parameter, const std::string& key) {
    const auto is_whole = [&](const char* end) {
      return text_of(parameter, end, ".").find_first_of(".eE") == std::string::npos;
    };
    std::string kind = text_of(parameter, "distribution",
                               is_whole("min") && is_whole("max") ? "int_uniform" : "uniform");
    const bool quantised = kind.starts_with("q_");
    kind.erase(0, quantised ? 2 : 0);
    const auto number = [&](const char* name, const char* otherwise = "") {
      return parse_number(text_of(parameter, name, otherwise));
    };
    std::optional<double> low = number("min");
    std::optional<double> high = number("max");
    if (is_one_of(kind, {"normal", "log_normal"})) {
      low = number("mu", "0").value_or(0) - 2 * number("sigma", "1").value_or(1);
      high = number("mu", "0").value_or(0) + 2 * number("sigma", "1").value_or(1);
      warnings_.push_back(fmt::format("{} is searched evenly within two sigmas of mu", key));
    } else if (!is_one_of(kind, {"uniform", "int_uniform", "log_uniform", "log_uniform_values",
                                 "inv_log_uniform", "inv_log_uniform_values"})) {
      return refusal(
          parameter, key,
          fmt::format("Troupe has no distribution {}; give 'min' and 'max' with a uniform one",
                      quote(kind)));
    }
    if (!low || !high) {
      return refusal(parameter, key, "give 'value', 'values', or numbers for 'min' and 'max'");
    }
    // These have the logarithms of their values as bounds, or those of the values' inverses.
    if (kind == "inv_log_uniform") {
      std::tie(low, high) = std::pair(std::exp(-*high), std::exp(-*low));
    } else if (is_one_of(kind, {"log_uniform", "log_normal"})) {
      std::tie(low, high) = std::pair(std::exp(*low), std::exp(*high));
    }
    const double step = quantised ? number("q", "1").value_or(1) : kind == "int_uniform" ? 1 : 0;
    write_range(range, low.value_or(0), high.value_or(0), step, contains(kind, "log_"));
    return {};
  }

  static void write_range(Node& range, double low, double high, double step, bool log) {
    const auto add = [&](const char* key, const std::string& text) {
      range.children.push_back(scalar(range, key, text));
    };
    const auto text = [](double number) { return fmt::format("{:.12g}", number); };
    if (step > 0) {
      // W&B rounds each draw to the nearest multiple.
      low = std::max(std::round(low / step), log ? 1 : -HUGE_VAL) * step;
      high = std::round(high / step) * step;
    }
    if (log && step > 0 && step != 1 && (high - low) / step < most_listed) {
      range.kind = Node::Kind::list;
      for (double multiple = std::round(low / step); multiple <= std::round(high / step);
           ++multiple) {
        add("", text(multiple * step));
      }
      return;
    }
    add("low", text(low));
    add("high", text(high));
    add("log", log ? "true" : "false");
    if (step > 0 && step == std::floor(step)) {
      add("type", "int");
    }
    if (step > 0 && !log) {
      add("step", text(step));
    }
  }

  Result<> add_command(Node& command) const {
    std::vector<std::string> words{"${interpreter}", "${program}", "${args}"};
    if (const Node* given = sweep_.find("command")) {
      words.resize(given->children.size());
      std::ranges::transform(given->children, words.begin(), &Node::text);
      command.where = given->where;
    }
    if (words.size() > 1 && words[0] == "${env}" && !contains(words[1], '=')) {
      words.erase(words.begin());
    }
    for (const std::string& word : words) {
      for (std::string& part : TRY(expand(word, command))) {
        command.children.push_back(scalar(command, "", std::move(part), true));
      }
    }
    return {};
  }

  [[nodiscard]] Result<std::vector<std::string>> expand(std::string word,
                                                        const Node& command) const {
    static const std::map<std::string, std::string, std::less<>> prefixes{
        {"${args}", "--"},
        {"${args_no_boolean_flags}", "--"},
        {"${args_no_equals}", "--"},
        {"${args_no_hyphens}", ""},
        {"${args_append_hydra}", "+"},
        {"${args_override_hydra}", "++"}};
    if (const auto prefix = prefixes.find(word); prefix != prefixes.end()) {
      std::vector<std::string> words;
      for (const std::string& name : names_) {
        if (word == "${args_no_equals}") {
          words.insert(words.end(), {"--" + name, '{' + name + '}'});
        } else if (word == "${args_no_boolean_flags}" && flags_.contains(name)) {
          words.push_back("{--" + name + '}');
        } else {
          words.push_back(fmt::format("{0}{1}={{{1}}}", prefix->second, name));
        }
      }
      return words;
    }
    if (word == "${program}" && sweep_.find("program") == nullptr) {
      return refusal(sweep_, "program", "missing; name the script");
    }
    static const re2::RE2 variable(R"(\$\{envvar:(\w+)\})");
    for (std::string name; re2::RE2::PartialMatch(word, variable, &name);) {
      word = replace_all(word, fmt::format("${{envvar:{}}}", name),
                         environment_variable(name.c_str()).value_or(name));
    }
    const std::map<std::string, std::string> macros{
        {"${env}", "env"},
        {"${interpreter}", environment_variable("PYTHON_EXEC").value_or("python3")},
        {"${program}", text_of(sweep_, "program")},
        {"${args_json}", fmt::format("{{{}}}", all_values_name)}};
    if (word == "${args_json_file}") {
      return refusal(command, "command",
                     "Troupe writes no ${args_json_file}; use ${args_json} or ${args}");
    }
    return std::vector{macros.contains(word) ? macros.at(word) : word};
  }

  const Node& sweep_;
  std::vector<std::string>& warnings_;
  std::vector<std::string> names_;
  /// Those whose choices are all true or false.
  std::set<std::string> flags_;
};

}  // namespace

bool is_wandb_sweep(const Node& root) {
  return root.find("parameters") != nullptr && root.find("job") == nullptr &&
         root.find("train") == nullptr &&
         (root.find("method") != nullptr || root.find("program") != nullptr);
}

Result<Node> experiment_of_sweep(const Node& sweep, std::vector<std::string>& warnings) {
  return Translator(sweep, warnings).translate();
}

}  // namespace troupe
