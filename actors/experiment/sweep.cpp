#include "actors/experiment/sweep.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <set>

#include "actors/base/text.hpp"

namespace troupe {
Result<> check_name(const std::string& key, const std::string& name) {
  const auto plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '_' || c == '-' || c == '.';
  };
  if (name.empty() || name == "output_dir" || !std::ranges::all_of(name, plain)) {
    return bad_setting(
        key, "{} cannot be a name; use letters, digits, '_', '-' and '.', and not output_dir",
        quote(name));
  }
  return {};
}

std::optional<JobId> JobId::parse(std::string_view name) {
  JobId job{.best = name == "best"};
  std::from_chars(name.data(), name.data() + name.size(), job.trial);
  return job.name() == name ? std::optional(job) : std::nullopt;
}

bool is_search(const pb::RunSpec& spec) {
  const pb::Tune& tune = spec.experiment().tune();
  return !tune.metric().empty() || traits_of(spec).chooses_trials() ||
         !tune.constraints().empty() || !tune.enqueue().empty() || tune.has_early_stop() ||
         tune.has_time() || tune.has_trial_time() || runs_best(tune) || tune.has_repeats() ||
         !tune.from().empty() || tune.has_budget() || tune.has_scheduler() ||
         std::ranges::any_of(tune.space(), [&](const pb::Dimension& dimension) {
           return dimension.has_when() || (!is_finite(dimension) && !tune.has_searcher());
         });
}

Result<> check_dimension(const pb::Dimension& dimension) {
  const std::string key = "tune.space." + dimension.name();
  TRY(check_name(key, dimension.name()));
  const bool ranged = dimension.has_low() && dimension.has_high();
  if (dimension.choices().empty() ? !ranged
                                  : dimension.has_low() || dimension.has_high() ||
                                        dimension.has_step() || dimension.log()) {
    return bad_setting(key, "give either 'choices', or 'low' and 'high'");
  }
  if (!ranged) {
    return {};
  }
  if (dimension.low() > dimension.high()) {
    return bad_setting(key, "'low' is above 'high'");
  }
  if (dimension.low() == dimension.high() && !is_finite(dimension)) {
    return bad_setting(key, "the range is empty; for one value, write [{}]", dimension.low());
  }
  if (dimension.log() && dimension.low() <= 0) {
    return bad_setting(key, "with 'log', 'low' must be above 0");
  }
  if (dimension.log() && dimension.has_step()) {
    return bad_setting(key, "has 'log' or 'step', not both");
  }
  const auto whole = [](double number) { return number == std::floor(number); };
  if (dimension.type() == pb::Dimension::INT &&
      (!whole(dimension.low()) || !whole(step_of(dimension)))) {
    return bad_setting(key, "with `type: int`, 'low' and 'step' must be whole numbers");
  }
  return {};
}

bool is_finite(const pb::Dimension& dimension) {
  return !dimension.choices().empty() || dimension.has_step() ||
         dimension.type() == pb::Dimension::INT;
}

double step_of(const pb::Dimension& dimension) {
  return dimension.has_step() ? dimension.step() : 1;
}

double count_of_values(const pb::Dimension& dimension) {
  // A step such as 0.1 must not lose the last value to rounding.
  return dimension.choices().empty()
             ? std::floor((dimension.high() - dimension.low()) / step_of(dimension) + 1e-9) + 1
             : dimension.choices_size();
}

pb::Value value_of(const pb::Dimension& dimension, std::uint64_t index) {
  if (!dimension.choices().empty()) {
    pb::Value value = dimension.choices(static_cast<int>(index));
    value.set_name(dimension.name());
    return value;
  }
  const double offset = static_cast<double>(index) * step_of(dimension);
  const double sum = dimension.low() + offset;
  return value_in_range(dimension, std::abs(sum) < 1e-12 * offset ? 0 : sum);
}

pb::Value value_in_range(const pb::Dimension& dimension, double number) {
  const bool whole = dimension.type() == pb::Dimension::INT;
  std::string text = whole ? fmt::format("{:.0f}", number) : fmt::format("{:.12g}", number);
  // A stepped range has no type if it was written in whole numbers.
  if (!whole && (dimension.has_type() || !dimension.has_step()) &&
      text.find_first_of(".e") == std::string::npos) {
    text += ".0";
  }
  pb::Value value;
  value.set_name(dimension.name());
  value.set_text(text);
  value.set_json(text);
  return value;
}

pb::Value number_called(const std::string& name, double number) {
  pb::Value value;
  value.set_name(name);
  value.set_text(fmt::format("{:.15g}", number));
  value.set_json(value.text());
  return value;
}

Result<> check_grid(const pb::Tune& tune) {
  for (const pb::Dimension& dimension : tune.space()) {
    TRY(check_dimension(dimension));
    if (!is_finite(dimension)) {
      return bad_setting("tune.space." + dimension.name(),
                         "a grid needs 'choices', or a range with 'step' or `type: int`");
    }
  }
  return {};
}

Result<> check_points(const pb::Tune& tune) {
  if (tune.space().empty() == tune.points().empty()) {
    return bad_setting("tune", "give either 'space' or 'points'");
  }
  if (tune.points().empty()) {
    return {};
  }
  if (!tune.enqueue().empty()) {
    return bad_setting("tune.enqueue", "is for a 'space'; add these to 'points'");
  }
  const auto names = [](const pb::Point& point) {
    std::set<std::string> found;
    for (const pb::Value& value : point.values()) {
      found.insert(value.name());
    }
    return found;
  };
  const std::set<std::string> first = names(tune.points(0));
  for (const std::string& name : first) {
    TRY(check_name("tune.points", name));
  }
  for (int i = 1; i < tune.points_size(); ++i) {
    if (names(tune.points(i)) != first) {
      return bad_setting("tune.points", "point {} has other names than the first", i + 1);
    }
  }
  return {};
}

Result<std::uint64_t> count_trials(const pb::Tune& tune) {
  TRY(check_points(tune));
  TRY(check_grid(tune));
  double count = std::max(1, tune.points_size());
  for (const pb::Dimension& dimension : tune.space()) {
    count *= count_of_values(dimension);
  }
  const double trials =
      tune.has_trials() ? std::min(count, static_cast<double>(tune.trials())) : count;
  if (trials > max_trials || count > 1e18) {
    return bad_setting("tune.space", "has {:.10g} points, and a sweep may have {}", count,
                       max_trials);
  }
  return static_cast<std::uint64_t>(trials);
}

pb::Point trial_point(const pb::Tune& tune, std::uint64_t index) {
  if (!tune.points().empty()) {
    return tune.points(static_cast<int>(index));
  }
  pb::Point point;
  for (int place = tune.space_size() - 1; place >= 0; --place) {
    const pb::Dimension& dimension = tune.space(place);
    const auto count = static_cast<std::uint64_t>(count_of_values(dimension));
    *point.add_values() = value_of(dimension, index % count);
    index /= count;
  }
  std::reverse(point.mutable_values()->begin(), point.mutable_values()->end());
  return point;
}

}  // namespace troupe
