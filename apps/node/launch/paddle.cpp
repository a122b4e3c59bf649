#include "apps/node/launch/paddle.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "actors/base/csv.hpp"
#include "actors/base/settings.hpp"
#include "actors/base/sweep.hpp"
#include "actors/base/text.hpp"
#include "actors/tuner/parallel/hybrid_proposer.hpp"
#include "actors/tuner/ranking.hpp"
#include "apps/reports/search_report.hpp"

namespace troupe {
namespace {

using yaml::Node;
using Row = std::map<std::string, std::string>;

constexpr std::size_t largest_history = std::size_t{64} << 20;

Node text_node(const Node& beside, const std::string& text) {
  return {.kind = Node::Kind::scalar, .where = beside.where, .text = text};
}

bool is_true(const Node* node) { return node != nullptr && lower_case(node->text) == "true"; }

Result<> refuse_other_searches(const Node& root) {
  const Node* algorithm = root.find("search_algo");
  if (const Node* name = algorithm != nullptr ? algorithm->find("name") : nullptr;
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

Result<> take_key(Node& tune, const Node& entry, std::vector<std::string>& warnings) {
  const std::map<std::string, std::string> renamed{
      {"task_limit", "trials"},
      {"max_time_per_task", "trial_time"},
      {"max_search_time", "time"},
      {"run_best", "run_best"},
      {"per_card_memory", "searcher.params.max_mem_usage"}};
  const std::vector<std::string> read_elsewhere{
      "mode",          "resume",   "resume_csv_file_path", "nodes",
      "gpus_per_node", "num_gpus", "best_cfg_dir"};
  if (entry.key == "metric_cfg") {
    const Node* direction = entry.find("OptimizationDirection");
    const bool higher = direction != nullptr && lower_case(direction->text) == "maximize";
    TRY(yaml::assign(tune, "metric.name", *entry.find("name")));
    return yaml::assign(tune, "metric.goal", text_node(entry, higher ? "maximize" : "minimize"));
  }
  if (entry.key == "search_algo") {
    const Node* overlap = entry.find("sharding_overlap");
    return overlap == nullptr ? Result<>()
                              : yaml::assign(tune, "searcher.params.sharding_overlap", *overlap);
  }
  if (renamed.contains(entry.key)) {
    return yaml::assign(tune, renamed.at(entry.key), entry);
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

Result<std::vector<Row>> rows_of(std::string_view text) {
  const CsvTable table = TRY(parse_csv(text, "dp_degree"));
  std::vector<Row> rows;
  for (const CsvTable::Row& line : table.rows) {
    Row& row = rows.emplace_back();
    for (std::size_t i = 0; i < table.header.size(); ++i) {
      row[table.header[i]] = line.cells[i];
    }
  }
  return rows;
}

/// A spreadsheet may have rewritten 1 as 1.0, and True as TRUE.
bool same_cell(std::string_view cell, const pb::Value& value) {
  cell.remove_prefix(cell.starts_with('\'') ? 1 : 0);
  const auto number = parse_number(cell);
  return lower_case(cell) == lower_case(value.text()) || (cell == "None" && value.text().empty()) ||
         (number && number == parse_number(value.text()));
}

pb::Trial result_in(Row& row, const std::string& metric, const Path& file) {
  pb::Trial trial;
  const double value = parse_number(row[metric]).value_or(NAN);
  trial.set_out_of_memory(row["max_mem_usage"] == "OOM");
  trial.set_seconds(parse_number(row["exec_time"]).value_or(0));
  if (std::isfinite(value) && !trial.out_of_memory()) {
    trial.set_status(pb::Run::SUCCEEDED);
    trial.add_values(value);
  } else {
    trial.set_status(pb::Run::FAILED);
    trial.set_error(row["error_info"].empty() ? "it had failed in " + file.string()
                                              : row["error_info"]);
  }
  return trial;
}

/// What the history's figures are true of. Paddle's format has no place for it.
Path model_file_of(Path history) { return history.replace_extension(".model.json"); }

std::string model_of(const pb::RunSpec& spec) {
  return message_as_json(hybrid_params_of(spec.experiment().tune()).model_cfg()) + '\n';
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
        (entry.key != "per_card_memory" || root.find("max_mem_usage") == nullptr)) {
      TRY(take_key(tuner.tune_, entry, tuner.warnings_));
    }
  }
  tuner.history_ = file.parent_path() / (file.stem().string() + "_history.csv");
  if (const Node* named = root.find("resume_csv_file_path"); is_true(root.find("resume"))) {
    tuner.resume_from_ = named != nullptr ? Path(named->text) : tuner.history_;
  }
  return tuner;
}

Result<> PaddleTuner::add_history(pb::RunSpec& spec, bool for_real) const {
  // So that one file serves for the first launch and for those after it.
  if (!resume_from_ || (*resume_from_ == history_ && !path_exists(history_))) {
    return {};
  }
  const Path& file = *resume_from_;
  const auto text = read_file(file, largest_history);
  if (!text) {
    return bad_input("resume_csv_file_path: {}", text.error().message);
  }
  std::vector<Row> rows = TRY(rows_of(*text));
  const pb::Tune& tune = spec.experiment().tune();
  const std::string& metric = tune.metric(0).name();
  const double batch = hybrid_params_of(tune).model_cfg().global_batch_size();
  if (!rows.empty() && !rows.front().contains(metric)) {
    return bad_input("{} has no column {}", file.string(), quote(metric));
  }
  if (read_file(model_file_of(file), 1 << 16).value_or(model_of(spec)) != model_of(spec) ||
      std::ranges::any_of(rows, [&](Row& row) {
        return parse_number(row["global_batch_size"]).value_or(batch) != batch;
      })) {
    return bad_input("{} is the history of another model_cfg; turn `resume` off", file.string());
  }
  const auto points =
      TRY(make_hybrid_proposer(spec))->candidates().value_or(std::vector<pb::Point>());
  for (const pb::Point& point : points) {
    const auto row = std::ranges::find_if(rows, [&](Row& one) {
      return std::ranges::all_of(point.values(), [&](const pb::Value& value) {
        return same_cell(one[value.name()], value);
      });
    });
    if (row != rows.end()) {
      *(*spec.mutable_hints()->add_known() = result_in(*row, metric, file)).mutable_point() = point;
    }
  }
  return for_real ? replace_file(file.parent_path() / (file.stem().string() + "_copy.csv"), {*text})
                  : Result<>();
}

Result<> PaddleTuner::write_history(const pb::Run& run) {
  const pb::Tune& tune = run.spec().experiment().tune();
  std::vector<pb::Trial> ended;
  std::ranges::copy_if(run.job().trials(), std::back_inserter(ended), is_finished);
  if (std::exchange(rows_written_, ended.size()) == ended.size() || ended.empty()) {
    return {};
  }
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
      text += ',' + csv_field(value.text(), value.json().starts_with('"'));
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
