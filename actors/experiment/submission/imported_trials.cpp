#include "actors/experiment/submission/imported_trials.hpp"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>

#include "actors/base/csv.hpp"
#include "actors/base/hash.hpp"
#include "actors/base/text.hpp"
#include "actors/experiment/space.hpp"
#include "actors/experiment/submission/training_setup.hpp"
#include "actors/experiment/sweep.hpp"
#include "actors/experiment/trial_rows.hpp"

namespace troupe {
namespace {

constexpr std::size_t largest_table = std::size_t{256} << 20;

/// A list of `points` counts as a space of choices.
std::vector<pb::Dimension> dimensions_of(const pb::Tune& tune) {
  std::vector<pb::Dimension> dimensions(tune.space().begin(), tune.space().end());
  for (const pb::Point& point : tune.points()) {
    for (const pb::Value& value : point.values()) {
      const auto known = std::ranges::find(dimensions, value.name(), &pb::Dimension::name);
      pb::Dimension& dimension = known == dimensions.end() ? dimensions.emplace_back() : *known;
      dimension.set_name(value.name());
      *dimension.add_choices() = value;
    }
  }
  return dimensions;
}

/// As Python, pandas and spreadsheets write the choice, or Troupe itself.
bool is_written_as(const pb::Value& choice, const std::string& text, std::optional<double> number) {
  if (const std::optional<double> own = parse_number(choice.json())) {
    return own == number;
  }
  if (choice.json() == "null") {
    return is_one_of(lower_case(text), {"", "none", "null"});
  }
  if (is_one_of(choice.json(), {"true", "false"})) {
    return lower_case(text) == choice.json();
  }
  const auto bare = [](std::string list) {
    std::erase_if(list, [](char c) { return contains(" '\"[]()", c); });
    return list;
  };
  return text == choice.text() || (choice.list() && bare(text) == bare(choice.json()));
}

/// The value that the text stands for, which may lie outside the dimension. `number` is the text as
/// a number, if it is one. Nothing if the trial had no value for this name.
Result<std::optional<pb::Value>> value_for(const pb::Dimension& dimension, const std::string& text,
                                           std::optional<double> number) {
  const auto& choices = dimension.choices();
  const auto choice = std::ranges::find_if(
      choices, [&](const auto& one) { return is_written_as(one, text, number); });
  if (text.empty() && (choice == choices.end() || dimension.has_when())) {
    return std::nullopt;
  }
  pb::Value value = choice != choices.end() ? *choice : pb::Value();
  value.set_name(dimension.name());
  if (choice != choices.end()) {
    return value;
  }
  const bool wants_number = std::ranges::all_of(
      choices, [](const auto& one) { return parse_number(one.json()).has_value(); });
  const bool wants_whole = choices.empty() && dimension.type() == pb::Dimension::INT;
  if (wants_number &&
      (!number || !std::isfinite(*number) || (wants_whole && *number != std::floor(*number)))) {
    return bad_input("{} is {}, where the space has {}", dimension.name(), quote(text),
                     wants_whole ? "whole numbers" : "numbers");
  }
  if (number && std::isfinite(*number)) {
    // With all of its digits, unless it is one of the steps.
    pb::Value rounded = value_in_range(dimension, *number);
    if (is_finite(dimension) || parse_number(rounded.json()) == number) {
      return rounded;
    }
    value.set_text(fmt::format("{}", *number));
    value.set_json(value.text());
    return value;
  }
  value.set_text(text);
  value.set_json(
      nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
  return value;
}

std::string some_of(const std::vector<std::string>& items) {
  constexpr std::size_t most = 5;
  return fmt::format("{}{}", fmt::join(std::span(items).first(std::min(most, items.size())), ", "),
                     items.size() > most ? fmt::format(" and {} more", items.size() - most) : "");
}

/// What Optuna, W&B and Troupe itself write beside the values.
bool is_bookkeeping(const std::string& column) {
  const std::string name = lower_case(column);
  return is_one_of(name, {"", "number", "trial", "id", "state", "status", "seconds", "duration",
                          "error", "name"}) ||
         name.ends_with(" spread") || name.starts_with("datetime_") ||
         name.starts_with("unnamed: ") || contains(name, "_attrs_");
}

class Importer {
public:
  Importer(Submission& submission, std::function<bool(const pb::Point&)> is_member)
      : submission_(submission),
        tune_(submission.request.spec().experiment().tune()),
        dimensions_(dimensions_of(tune_)),
        is_member_(std::move(is_member)) {}

  Result<> add_table(const std::string& file, std::string_view text) {
    const CsvTable table = TRY(read_table(text));
    const Columns columns = TRY(find_columns(file, table));
    for (const CsvTable::Row& row : table.rows) {
      pb::Trial trial;
      for (std::size_t i = 0; i < dimensions_.size(); ++i) {
        const Result<std::optional<double>> number = table.number(row, columns.names[i]);
        std::string cell = row.cells[columns.names[i]];
        if (!number && dimensions_[i].choices().empty()) {
          return Failure(number.error());
        }
        // Troupe's own files guard text against spreadsheets in this way.
        cell.erase(0, cell.starts_with('\'') ? 1 : 0);
        if (const Result<> added =
                add_value(trial, dimensions_[i], cell, number.value_or(std::nullopt));
            !added) {
          return bad_input("line {}: {}", row.line, added.error().message);
        }
      }
      for (const std::size_t column : columns.metrics) {
        trial.add_values(TRY(table.number(row, column)).value_or(NAN));
      }
      const std::string state = columns.state ? lower_case(row.cells[*columns.state]) : "";
      if (is_one_of(state, {"fail", "failed", "crashed", "killed", "running", "waiting", "queued",
                            "cancelled", "interrupted"})) {
        trial.clear_values();
      }
      trial.set_status(is_one_of(state, {"pruned", "stopped"}) ? pb::Run::STOPPED
                                                               : pb::Run::SUCCEEDED);
      trial.set_budget(columns.budget ? TRY(table.number(row, *columns.budget)).value_or(0) : 0);
      // A copy owes its value to its parent's values too.
      if (columns.parent && !row.cells[*columns.parent].empty()) {
        trial.clear_values();
      }
      add(std::move(trial), file, fmt::format("line {}", row.line));
    }
    return conclude(file);
  }

  Result<> add_search(const EarlierSearch& earlier) {
    const auto& metrics = earlier.run.spec().experiment().tune().metric();
    for (const pb::Trial& listed : earlier.trials) {
      const pb::Trial old = unpacked(listed);
      pb::Trial trial;
      for (const pb::Value& value : old.point().values()) {
        const auto dimension = std::ranges::find(dimensions_, value.name(), &pb::Dimension::name);
        if (dimension == dimensions_.end()) {
          return unknown_name(value.name());
        }
        const std::string text = value.list() ? value.json() : value.text();
        if (const Result<> added = add_value(trial, *dimension, text, parse_number(value.json()));
            !added) {
          return bad_input("in trial {}, {}", old.id(), added.error().message);
        }
      }
      // A copy owes its value to its parent's values too.
      for (int i = 0; has_value(old) && !old.has_parent() && i < tune_.metric_size(); ++i) {
        const std::string& name = tune_.metric(i).name();
        const auto place =
            static_cast<int>(std::ranges::find(metrics, name, &pb::Metric::name) - metrics.begin());
        if (place == metrics.size() && !old.recorded().contains(name)) {
          return bad_input("trial {} has no value of {}", old.id(), quote(name));
        }
        trial.add_values(place == metrics.size()     ? old.recorded().at(name)
                         : place < old.values_size() ? old.values(place)
                                                     : NAN);
      }
      trial.set_status(is_finished(old) ? old.status() : pb::Run::STOPPED);
      if (earlier.run.spec().experiment().tune().budget().name() == tune_.budget().name()) {
        trial.set_budget(old.budget());
      }
      add(std::move(trial), earlier.run.id(), fmt::format("trial {}", old.id()));
    }
    return conclude(earlier.run.id());
  }

  [[nodiscard]] const pb::TrialPage& rows() const { return rows_; }

private:
  struct Columns {
    std::vector<std::size_t> names;
    std::vector<std::size_t> metrics;
    std::optional<std::size_t> state;
    std::optional<std::size_t> budget;
    std::optional<std::size_t> parent;
  };

  /// The header may lie below a title, and is known by a name of the space.
  Result<CsvTable> read_table(std::string_view text) const {
    const std::string& name = dimensions_.front().name();
    return parse_csv(text, contains(text, "params_" + name) ? "params_" + name : name);
  }

  [[nodiscard]] Failure unknown_name(const std::string& name) const {
    std::vector<std::string> names(dimensions_.size());
    std::ranges::transform(dimensions_, names.begin(), &pb::Dimension::name);
    return bad_input("it has the name {}, which is not in the space; {}", quote(name),
                     suggest(name, names));
  }

  Result<Columns> find_columns(const std::string& file, const CsvTable& table) {
    Columns columns;
    std::vector<std::string> unused = table.header;
    const auto find = [&](const std::vector<std::string>& names) -> std::optional<std::size_t> {
      for (const std::string& name : names) {
        if (const auto column = table.column(name); column && !unused[*column].empty()) {
          unused[*column].clear();
          return column;
        }
      }
      return std::nullopt;
    };
    std::string missing;
    const auto need = [&](const std::string& name, const std::vector<std::string>& spellings) {
      const std::optional<std::size_t> column = find(spellings);
      missing = column || !missing.empty() ? missing : name;
      return column.value_or(0);
    };
    for (const pb::Dimension& dimension : dimensions_) {
      columns.names.push_back(
          need(dimension.name(),
               {"params_" + dimension.name(), dimension.name(), "config/" + dimension.name()}));
    }
    for (int i = 0; i < tune_.metric_size(); ++i) {
      const std::string& name = tune_.metric(i).name();
      columns.metrics.push_back(
          need(name, {name, "values_" + name, "value_" + name, fmt::format("values_{}", i),
                      tune_.metric_size() == 1 ? "value" : name}));
    }
    columns.state = find({"state", "status"});
    columns.parent = find({"parent"});
    if (const std::string& name = tune_.budget().name(); tune_.has_budget()) {
      columns.budget = find({name, "params_" + name, "user_attrs_" + name, "config/" + name});
    }
    std::erase_if(unused, is_bookkeeping);
    if (const auto name = std::ranges::find_if(
            unused, [](const std::string& one) { return one.starts_with("params_"); });
        name != unused.end()) {
      return unknown_name(name->substr(std::string_view("params_").size()));
    }
    if (!missing.empty()) {
      return bad_input("it has no column {}{}", quote(missing),
                       unused.empty() ? "" : "; it does have " + some_of(unused));
    }
    if (!unused.empty()) {
      warn(file, fmt::format(
                     "these columns are neither in the space nor a metric, and are passed over: {}",
                     some_of(unused)));
    }
    return columns;
  }

  static Result<> add_value(pb::Trial& trial, const pb::Dimension& dimension,
                            const std::string& text, std::optional<double> number) {
    if (const std::optional<pb::Value> value = TRY(value_for(dimension, text, number))) {
      *trial.mutable_point()->add_values() = *value;
    }
    return {};
  }

  /// Trials at one point become one, with the mean of their values.
  void add(pb::Trial trial, const std::string& source, const std::string& where) {
    if (!has_value(trial) ||
        !std::ranges::all_of(trial.values(), [](double value) { return std::isfinite(value); })) {
      valueless_.push_back(where);
      return;
    }
    ++taken_;
    const auto [entry, first] =
        by_point_.try_emplace(point_key(trial.point()), rows_.records_size(), 0);
    auto& [index, count] = entry->second;
    pb::TrialRecord& row = first ? *rows_.add_records() : *rows_.mutable_records(index);
    if (tune_.has_budget()) {
      trial.set_status(trial.budget() < tune_.budget().max() ? pb::Run::STOPPED
                                                             : pb::Run::SUCCEEDED);
    }
    if (!first && trial.status() == row.status() && trial.budget() == row.trial().budget()) {
      ++count;
      for (int i = 0; i < trial.values_size(); ++i) {
        row.mutable_trial()->set_values(
            i, std::lerp(row.trial().values(i), trial.values(i), 1.0 / count));
      }
    } else if (first || (tune_.has_budget() ? trial.budget() > row.trial().budget()
                                            : trial.status() == pb::Run::SUCCEEDED)) {
      count = 1;
      trial.set_source(source);
      trial.set_outside(!is_member_(trial.point()));
      if (tune_.has_budget() && (trial.budget() <= 0 || trial.budget() > tune_.budget().max())) {
        unlike_.push_back(where);
      }
      trial.outside() ? outside_.push_back(where) : void();
      row.set_status(static_cast<pb::Run::Status>(trial.status()));
      *row.mutable_trial() = std::move(trial);
    }
    // With a stage it stands on a rung, and may be promoted. A point with repeats needs a row for
    // each.
    if (pb::Trial& kept = *row.mutable_trial();
        kept.budget() > 0 && tune_.has_budget() && tune_.repeats() == 1) {
      kept.clear_stages();
      pb::Stage& stage = *kept.add_stages();
      stage.set_budget(kept.budget());
      *stage.mutable_values() = kept.values();
    }
  }

  Result<> conclude(const std::string& source) {
    if (std::exchange(taken_, 0) == 0) {
      return bad_input("none of its trials has a value of {}", quote(tune_.metric(0).name()));
    }
    if (!valueless_.empty()) {
      warn(source,
           "these have no value, and are left out: " + some_of(std::exchange(valueless_, {})));
    }
    if (!outside_.empty()) {
      warn(source, "these lie outside the space, so they inform the search but cannot win: " +
                       some_of(std::exchange(outside_, {})));
    }
    if (!unlike_.empty()) {
      warn(source,
           fmt::format(
               "these do not say how many {} they trained for, or trained for more than {}, so "
               "they inform the search but cannot win: {}",
               tune_.budget().name(), tune_.budget().max(), some_of(std::exchange(unlike_, {}))));
    }
    return std::cmp_less(rows_.records_size(), max_searched)
               ? Result<>()
               : bad_input("a search may have {} trials in all", max_searched);
  }

  void warn(const std::string& source, const std::string& text) {
    submission_.warnings.push_back(fmt::format("tune.from: in {}, {}", source, text));
  }

  Submission& submission_;
  const pb::Tune& tune_;
  std::vector<pb::Dimension> dimensions_;
  std::function<bool(const pb::Point&)> is_member_;
  pb::TrialPage rows_;
  /// By a point's key: its row, and how many trials that stands for.
  std::map<std::string, std::pair<int, int>> by_point_;
  /// Of the source that is being read.
  std::size_t taken_ = 0;
  std::vector<std::string> valueless_;
  std::vector<std::string> outside_;
  std::vector<std::string> unlike_;
};

}  // namespace

Result<> import_trials(Submission& submission, const FindSearch& find_search) {
  pb::RunSpec& spec = *submission.request.mutable_spec();
  const pb::Tune& tune = spec.experiment().tune();
  if (tune.from().empty()) {
    return {};
  }
  if (tune.metric().empty()) {
    return bad_input("tune.from: needs a tune.metric, whose values it takes");
  }
  Importer importer(submission, TRY(membership_of(tune)));
  for (const std::string& source : tune.from()) {
    const Path file = Path(spec.folder()) / source;
    const bool is_table =
        is_one_of(lower_case(file.extension().string()), {".csv", ".tsv", ".txt"});
    const Result<> added = [&]() -> Result<> {
      if (is_table) {
        const std::string text = TRY(read_file(file, largest_table));
        add_digest(spec, source, sha256({text}));
        return importer.add_table(source, text);
      }
      const Result<EarlierSearch> earlier = find_search(source);
      if (!earlier) {
        submission.request.set_import_error("tune.from: " + earlier.error().message);
        return {};
      }
      return importer.add_search(*earlier);
    }();
    if (!added) {
      return bad_input("tune.from: {}: {}", source, added.error().message);
    }
  }
  submission.attachments["imported"] = importer.rows().SerializeAsString();
  return {};
}

}  // namespace troupe
