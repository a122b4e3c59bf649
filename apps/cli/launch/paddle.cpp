#include "apps/cli/launch/paddle.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "actors/base/csv.hpp"
#include "actors/base/text.hpp"
#include "actors/experiment/settings.hpp"
#include "actors/experiment/sweep.hpp"
#include "actors/experiment/trial_rows.hpp"
#include "actors/tuner/parallel/hybrid_proposer.hpp"
#include "actors/tuner/ranking.hpp"
#include "apps/reports/search_report.hpp"

namespace troupe {
namespace {

using yaml::Node;
using Row = CsvTable::Row;

constexpr std::size_t largest_history = std::size_t{64} << 20;

/// Each of Paddle's keys that has another name here, with its path under `tune`.
constexpr std::array<std::pair<std::string_view, std::string_view>, 5> renamed{
    {{"task_limit", "trials"},
     {"max_time_per_task", "trial_time"},
     {"max_search_time", "time"},
     {"run_best", "run_best"},
     {"per_card_memory", "searcher.params.max_mem_usage"}}};

Node text_node(const Node& beside, const std::string& text) {
  return {.kind = Node::Kind::scalar, .where = beside.where, .text = text};
}

Result<> refuse_other_searches(const Node& root) {
  const Node* algorithm = root.find("search_algo");
  if (const Node* name = algorithm != nullptr && algorithm->kind != Node::Kind::scalar
                             ? algorithm->find("name")
                             : algorithm;
      name != nullptr && name->text != "grid") {
    return bad_input("{}: search_algo.name: {} is not supported; only grid is", name->where,
                     quote(name->text));
  }
  const Node* metric = root.find("metric_cfg");
  if (metric == nullptr || metric->find("name") == nullptr) {
    return bad_input("{}: metric_cfg.name: missing; add this key", root.where);
  }
  return {};
}

Result<> take_metric(Node& tune, const Node& metric) {
  TRY(yaml::assign(tune, "metric.name", *metric.find("name")));
  for (const Node& entry : metric.children) {
    if (entry.key == "name") {
      continue;
    }
    // Paddle minimises after any mistake here, and so names the slowest layout the best.
    const std::vector<std::string> keys{"OptimizationDirection"};
    if (entry.key != keys[0] && metric.find(keys[0]) == nullptr) {
      return bad_input("{}: metric_cfg.{}: unknown key; {}", entry.where, entry.key,
                       suggest(entry.key, keys));
    }
    const std::string goal = lower_case(entry.text);
    if (entry.key == keys[0] && goal != "maximize" && goal != "minimize") {
      return bad_input("{}: metric_cfg.{}: expected Maximize or Minimize, found {}", entry.where,
                       entry.key, quote(entry.text));
    }
    TRY(entry.key == keys[0] ? yaml::assign(tune, "metric.goal", entry) : Result<>());
  }
  return {};
}

Result<> take_key(Node& tune, const Node& entry, std::vector<std::string>& warnings) {
  const std::vector<std::string> read_elsewhere{
      "mode",          "resume",   "resume_csv_file_path", "nodes",
      "gpus_per_node", "num_gpus", "best_cfg_dir"};
  if (entry.key == "metric_cfg") {
    return take_metric(tune, entry);
  }
  if (entry.key == "search_algo") {
    const Node* overlap = entry.find("sharding_overlap");
    return overlap == nullptr ? Result<>()
                              : yaml::assign(tune, "searcher.params.sharding_overlap", *overlap);
  }
  for (const auto& [key, path] : renamed) {
    if (entry.key == key) {
      return yaml::assign(tune, path, entry);
    }
  }
  if (pb::HybridParams::descriptor()->FindFieldByName(entry.key) == nullptr) {
    if (std::ranges::count(read_elsewhere, entry.key) == 0) {
      warnings.push_back(fmt::format("{}: {} has no effect", entry.where, quote(entry.key)));
    }
    return {};
  }
  Node known = entry;
  std::erase_if(known.children, [&](const Node& child) {
    return entry.key == "model_cfg" &&
           pb::HybridParams::Model::descriptor()->FindFieldByName(child.key) == nullptr;
  });
  return yaml::assign(tune, "searcher.params." + entry.key, known);
}

// ---- The history

/// One spelling for 1 and 1.0, and for True and TRUE.
std::string comparable(const std::string& cell) {
  const auto number = parse_number(cell);
  return number ? fmt::format("{}", *number) : lower_case(cell);
}

std::string cell_of(const pb::Value& value) { return value.json() == "null" ? "" : value.text(); }

/// A history that has been parsed. Its errors begin "line N: ".
class History {
public:
  explicit History(CsvTable table) : table_(std::move(table)) {
    // Trials are numbered, and a spreadsheet's row of totals or of units is not.
    std::erase_if(table_.rows, [this](const Row& row) { return !number(row, "job_id"); });
  }

  [[nodiscard]] const std::vector<Row>& rows() const { return table_.rows; }
  [[nodiscard]] bool has(const std::string& name) const { return table_.column(name).has_value(); }

  /// Empty where Python wrote None, and without the apostrophe that marks text for a spreadsheet.
  [[nodiscard]] std::string text(const Row& row, const std::string& name) const {
    const auto column = table_.column(name);
    const std::string cell = column ? row.cells[*column] : "";
    return cell == "None" ? "" : cell.substr(cell.starts_with('\'') ? 1 : 0);
  }

  [[nodiscard]] Result<std::optional<double>> number(const Row& row,
                                                     const std::string& name) const {
    return text(row, name).empty() ? std::nullopt
                                   : table_.number(row, table_.column(name).value_or(0));
  }

  /// The cells that say which layout the row is of, in their comparable spelling.
  [[nodiscard]] Result<std::vector<std::string>> layout_in(const Row& row,
                                                           const pb::Point& names) const {
    std::vector<std::string> cells;
    for (int i = 0; i < names.values_size(); ++i) {
      const std::string& name = names.values(i).name();
      std::string cell = comparable(text(row, name));
      if (parse_number(names.values(i).json())) {
        const auto value = number(row, name);
        if (!value && i < standard_dimensions) {
          return Failure(value.error());
        }
        const std::optional<double> read = value.value_or(std::nullopt);
        cell = read ? fmt::format("{}", *read) : cell;
      }
      if (name == "use_recompute" && !cell.empty() && cell != "true" && cell != "false") {
        return bad_input("line {}: {} under {} is neither True nor False", row.line,
                         quote(text(row, name)), quote(name));
      }
      cells.push_back(std::move(cell));
    }
    return cells;
  }

  [[nodiscard]] Result<pb::Trial> result_in(const Row& row, const std::string& metric) const {
    pb::Trial trial;
    const double value = TRY(number(row, metric)).value_or(NAN);
    trial.set_out_of_memory(lower_case(text(row, "max_mem_usage")) == "oom");
    trial.set_seconds(number(row, "exec_time").value_or(std::nullopt).value_or(0));
    if (std::isfinite(value) && !trial.out_of_memory()) {
      trial.set_status(pb::Run::SUCCEEDED);
      trial.add_values(value);
    } else {
      const std::string error = text(row, "error_info");
      trial.set_status(pb::Run::FAILED);
      trial.set_error(error.empty() ? "the history says that it failed" : error);
    }
    return trial;
  }

private:
  CsvTable table_;
};

std::vector<std::string> layout_of(const pb::Point& point) {
  std::vector<std::string> cells;
  for (const pb::Value& value : point.values()) {
    cells.push_back(comparable(cell_of(value)));
  }
  return cells;
}

/// Each candidate that has a row gets that row's result.
Result<> add_known(pb::RunSpec& spec, const History& history,
                   const std::vector<pb::Point>& points) {
  for (int i = 0; i < standard_dimensions; ++i) {
    if (const pb::Value& value = points.front().values(i);
        !history.has(value.name()) && value.json() != "null") {
      return bad_input("it has no column {}", quote(value.name()));
    }
  }
  std::map<std::vector<std::string>, const Row*> rows;
  for (const Row& row : history.rows()) {
    rows.emplace(TRY(history.layout_in(row, points.front())), &row);
  }
  for (const pb::Point& point : points) {
    if (const auto row = rows.find(layout_of(point)); row != rows.end()) {
      pb::Trial& known = *spec.mutable_hints()->add_known() =
          TRY(history.result_in(*row->second, spec.experiment().tune().metric(0).name()));
      *known.mutable_point() = point;
    }
  }
  return {};
}

/// Copies it to NAME_copy.csv, as Paddle does. An earlier copy becomes NAME_copy.1.csv and so on,
/// since it may have rows that the history has lost.
Result<> back_up(const Path& file) {
  if (!path_exists(file)) {
    return {};
  }
  const std::string text = TRY(read_file(file, largest_history));
  const std::string stem = (file.parent_path() / file.stem()).string() + "_copy";
  if (const auto earlier = read_file(stem + ".csv", largest_history); earlier && *earlier != text) {
    int number = 1;
    while (path_exists(fmt::format("{}.{}.csv", stem, number))) {
      ++number;
    }
    TRY(replace_file(fmt::format("{}.{}.csv", stem, number), {*earlier}));
  }
  return replace_file(stem + ".csv", {text});
}

/// What the history's figures are true of. Paddle's format has no place for it.
Path model_file_of(Path history) { return history.replace_extension(".model.json"); }

std::string model_of(const pb::RunSpec& spec) {
  return message_as_json(hybrid_params_of(spec.experiment().tune()).model_cfg()) + '\n';
}

/// Why the history's figures say nothing about this search, or nothing if they do.
std::string misfit_of(const History& history, const Path& file, const pb::RunSpec& spec) {
  const pb::Tune& tune = spec.experiment().tune();
  if (!history.has(tune.metric(0).name())) {
    return fmt::format("{} has no column {}", file.string(), quote(tune.metric(0).name()));
  }
  const double batch = hybrid_params_of(tune).model_cfg().global_batch_size();
  const bool same_model =
      read_file(model_file_of(file), 1 << 16).value_or(model_of(spec)) == model_of(spec) &&
      std::ranges::all_of(history.rows(), [&](const Row& row) {
        return history.number(row, "global_batch_size").value_or(batch).value_or(batch) == batch;
      });
  return same_model ? "" : file.string() + " is the history of another model_cfg";
}

}  // namespace

Result<PaddleTuner> PaddleTuner::read(const Path& file) {
  const auto text = read_file(file, yaml::max_file_size);
  if (!text) {
    return bad_input("--auto-tuner-json: {}", text.error().message);
  }
  const Node root = TRY(yaml::parse(*text, file.string()));
  TRY(refuse_other_searches(root));
  PaddleTuner tuner;
  tuner.file_ = file;
  tuner.uses_per_card_memory_ = root.find("max_mem_usage") == nullptr;
  tuner.tune_ = {.where = root.where, .key = "tune"};
  for (const auto& [key, value] : {std::pair("searcher.type", "hybrid_parallel"),
                                   {"trials", "100"},
                                   {"trial_time", "1800"},
                                   {"run_best", "true"},
                                   {"metric.take", "settled"},
                                   {"metric.is_unit", "true"}}) {
    TRY(yaml::assign(tuner.tune_, key, text_node(root, value)));
  }
  for (const Node& entry : root.children) {
    if (entry.kind != Node::Kind::null &&
        (entry.key != "per_card_memory" || tuner.uses_per_card_memory_)) {
      TRY(take_key(tuner.tune_, entry, tuner.warnings_));
    }
  }
  tuner.history_ = file.parent_path() / (file.stem().string() + "_history.csv");
  const Node* resume = root.find("resume");
  const Node* named = root.find("resume_csv_file_path");
  named = named != nullptr && named->kind == Node::Kind::scalar ? named : nullptr;
  const std::string wish = resume != nullptr ? lower_case(resume->text) : "";
  tuner.must_resume_ = wish == "true";
  if (wish != "false") {
    tuner.resume_from_ = named != nullptr ? Path(named->text) : tuner.history_;
  }
  return tuner;
}

Error PaddleTuner::in_own_terms(Error error) const {
  if (!error.message.starts_with(file_.string() + ':')) {
    return error;
  }
  const auto rename = [&](std::string_view path, std::string_view key) {
    error.message = replace_all(std::move(error.message), fmt::format(": tune.{}", path),
                                fmt::format(": {}", key));
  };
  for (const auto& [key, path] : renamed) {
    if (key != "per_card_memory" || uses_per_card_memory_) {
      rename(fmt::format("{}:", path), fmt::format("{}:", key));
    }
  }
  rename("searcher.params.sharding_overlap", "search_algo.sharding_overlap");
  rename("searcher.params.", "");
  rename("searcher: ", "");
  rename("metric", "metric_cfg");
  rename("run_best", "run_best");
  return error;
}

Result<> PaddleTuner::take_results(pb::RunSpec& spec, const Path& file) {
  const auto text = read_file(file, largest_history);
  if (!text) {
    return bad_input("resume_csv_file_path: {}", text.error().message);
  }
  const auto unreadable = [&](const Error& error) {
    return bad_input("cannot resume from {}: {}", file.string(), error.message);
  };
  auto table = parse_csv(*text, "dp_degree");
  if (!table) {
    return unreadable(table.error());
  }
  const History history(std::move(*table));
  if (history.rows().empty()) {
    return {};
  }
  if (const std::string misfit = misfit_of(history, file, spec); !misfit.empty()) {
    if (must_resume_) {
      return bad_input("{}; turn `resume` off", misfit);
    }
    warnings_.push_back(misfit + ", so it is copied and not resumed");
    return {};
  }
  const auto points =
      TRY(make_hybrid_proposer(spec))->candidates().value_or(std::vector<pb::Point>());
  if (const Result<> added = add_known(spec, history, points); !added) {
    return unreadable(added.error());
  }
  if (!must_resume_ && spec.hints().known_size() > 0) {
    warnings_.push_back(
        fmt::format(R"(the results of {} are taken from {}; "resume": false would run them again)",
                    count_of(spec.hints().known_size(), "layout"), file.string()));
  }
  return {};
}

Result<> PaddleTuner::add_history(pb::RunSpec& spec, bool for_real) {
  // A missing history is normal, so that one file serves for the first launch and those after it.
  if (resume_from_ && (path_exists(*resume_from_) || (must_resume_ && *resume_from_ != history_))) {
    TRY(take_results(spec, *resume_from_));
  }
  if (!for_real) {
    return {};
  }
  TRY(back_up(history_));
  return resume_from_ ? back_up(*resume_from_) : Result<>();
}

Result<> PaddleTuner::write_history(const pb::Run& run, std::span<const pb::Trial> trials) {
  const pb::Tune& tune = run.spec().experiment().tune();
  std::vector<pb::Trial> ended;
  std::ranges::copy_if(trials, std::back_inserter(ended), is_finished);
  if (std::exchange(rows_written_, ended.size()) == ended.size() || ended.empty()) {
    return {};
  }
  std::ranges::transform(ended, ended.begin(), unpacked);
  std::vector<const pb::Trial*> ordered = rank_trials(tune, ended);
  for (const pb::Trial& trial : ended) {
    if (trial.status() != pb::Run::SUCCEEDED) {
      ordered.push_back(&trial);
    }
  }
  std::string text = "job_id";
  for (const pb::Value& value : ended.front().point().values()) {
    text += ',' + csv_field(value.name(), true);
  }
  const auto derived = [](const pb::Trial& trial, const char* name) {
    const auto found = std::ranges::find(trial.derived().values(), name, &pb::Value::name);
    return found == trial.derived().values().end() ? "" : found->text();
  };
  text += fmt::format(",acc_steps,global_batch_size,exec_time,{},max_mem_usage,error_info\n",
                      csv_field(tune.metric(0).name(), true));
  for (const pb::Trial* trial : ordered) {
    text += std::to_string(trial->id() + 1);
    for (const pb::Value& value : trial->point().values()) {
      text += ',' + csv_field(cell_of(value), value.json().starts_with('"'));
    }
    const bool good = trial->status() == pb::Run::SUCCEEDED;
    text += fmt::format(",{},{},{:.2f},{},{},{}\n", derived(*trial, "acc_steps"),
                        derived(*trial, "global_batch_size"), trial->seconds(),
                        good ? fmt::format("{}", trial->values(0)) : "",
                        trial->out_of_memory() ? "OOM" : "",
                        csv_field(replace_all(trial->error(), "\n", " "), true));
  }
  TRY(replace_file(model_file_of(history_), {model_of(run.spec())}));
  return replace_file(history_, {text});
}

}  // namespace troupe
