#include <nlohmann/json.hpp>

#include "actors/tuner/parallel/hybrid_proposer.hpp"
#include "actors/tuner/parallel/memory_estimate.hpp"
#include "tests/support/support.hpp"

namespace troupe::testing {
namespace {

using nlohmann::json;

json reference() {
  return json::parse(
      must(read_file(tests_folder() / "reference/parallel-candidates.json", 1 << 20)));
}

Result<Submission> search_of(json params, int nodes, int devices) {
  params.erase("metric_cfg");
  return TemporaryFolder().submission(
      json{{"job", {{"command", "x"}, {"nodes", nodes}, {"procs_per_node", devices}}},
           {"tune",
            {{"metric", "speed"}, {"searcher", {{"type", "hybrid_parallel"}, {"params", params}}}}}}
          .dump());
}

std::unique_ptr<HybridProposer> proposer_of(const json& params, int nodes, int devices) {
  return must(make_hybrid_proposer(must(search_of(params, nodes, devices)).request.spec()));
}

json row_of(const pb::Point& point) {
  json row = json::array();
  for (const pb::Value& value : point.values()) {
    row.push_back(json::parse(value.json()));
  }
  return row;
}

json rows_of(const json& params, int nodes, int devices) {
  json rows = json::array();
  const auto points =
      proposer_of(params, nodes, devices)->candidates().value_or(std::vector<pb::Point>());
  for (const pb::Point& point : points) {
    rows.push_back(row_of(point));
  }
  return rows;
}

json small(const char* more) {
  json params{{"model_cfg", {{"num_layers", 16}, {"global_batch_size", 16}}},
              {"dp_degree", "auto"}};
  params.update(json::parse(more), true);
  return params;
}

TEST_CASE("the candidates are Paddle's, in its order") {
  const json cases = reference();
  for (const char* kind : {"static_cases", "history_cases"}) {
    for (const json& one : cases[kind]) {
      INFO(one["name"]);
      CHECK(rows_of(one["tuner"], one["nodes"], one["gpus_per_node"]) == one["candidates"]);
    }
  }
}

TEST_CASE("history prunes what Paddle's does, by the same rules, and across restarts") {
  const json cases = reference();
  for (const json& one : cases["history_cases"]) {
    INFO(one["name"]);
    const auto spec =
        must(search_of(one["tuner"], one["nodes"], one["gpus_per_node"])).request.spec();
    const auto proposer = must(make_hybrid_proposer(spec));
    json events = json::array();
    proposer->on_skip = [&](const Layout& layout, const Skip& skip) {
      events.push_back({{"candidate", row_of(point_of(layout, {}))},
                        {"pruned_by", skip.rule},
                        {"as", skip.outcome == Precedent::Outcome::works ? "slower" : "oom"}});
    };
    std::vector<pb::Trial> trials;
    while (auto trial = proposer->next(trials)) {
      const pb::Trial afresh = must(make_hybrid_proposer(spec))->next(trials).value_or(pb::Trial());
      CHECK(row_of(afresh.point()) == row_of(trial->point()));
      const json result = one["events"].at(events.size()).value("result", json());
      events.push_back({{"candidate", row_of(trial->point())},
                        {"trial", trials.size() + 1},
                        {"result", result}});
      trial->set_status(result.is_number() ? pb::Run::SUCCEEDED : pb::Run::FAILED);
      trial->set_out_of_memory(result == "oom");
      trials.push_back(*trial);
    }
    CHECK(events == one["events"]);
  }
}

TEST_CASE("Paddle's bugs are not repeated") {
  const auto column = [](const char* more, int place, int devices = 4) {
    json values = json::array();
    for (const json& row : rows_of(small(more), 1, devices)) {
      values.push_back(row[place]);
    }
    return values.dump();
  };
  CHECK(column(R"({"mp_degree": 2})", 0) == "[2]");
  CHECK(column(R"({"mp_degree": {"min": 2, "max": 4}})", 0) == "[4,2]");
  CHECK(column(R"({"mp_degree": "auto", "invalid_strategy": ["mp16", "mp4"]})", 0, 16) ==
        "[8,2,1]");
  CHECK(column(R"({"mp_degree": "auto", "schedule_prior": ["mp2", "mp1"]})", 0) == "[2,1,4]");
  CHECK(column(R"({"use_recompute": "auto"})", 7) == "[true,false]");
  CHECK(column(R"({"use_recompute": "auto", "invalid_strategy": ["granularity*"]})", 7) ==
        "[false]");
  CHECK(column(R"({"mp_degree": "auto", "need_baseline": true})", 0) == "[4,2,1]");
}

TEST_CASE("a space that is pruned to nothing names the rule") {
  const auto refusal = [](const char* more) { return error_of(search_of(small(more), 1, 4)); };
  CHECK_MENTIONS(refusal(R"({"dp_degree": 1})"), "the degrees multiply to the 4 devices");
  CHECK_MENTIONS(refusal(R"({"mp_degree": [3]})"), "mp_degree: [3] leaves nothing");
  CHECK_MENTIONS(refusal(R"({"micro_batch_size": 8})"), "whole number of micro-batches");
  CHECK_MENTIONS(refusal(R"({"invalid_strategy": ["dp*"]})"), "invalid_strategy 'dp*'");
  CHECK_MENTIONS(refusal(R"({"invalid_strategy": ["tp2"]})"), "cannot read 'tp2'");
  CHECK_MENTIONS(refusal(R"({"max_mem_usage": 1, "model_cfg": {"hidden_size": 4096}})"),
                 "estimated memory fits; the least is 48.0 GiB");
  CHECK_MENTIONS(refusal(R"({"run_cmd": {"mp": ["--mp", ""]}})"), "run_cmd.mp: unknown key");
}

TEST_CASE("the memory estimate gives the figures of its sources") {
  constexpr double gigabytes = 1e9 / (1 << 20);
  pb::HybridParams params;
  pb::HybridParams::Model& model = *params.mutable_model_cfg();
  // ZeRO's 7.5 billion parameters on 64 devices take 120, 31.4, 16.6 and 1.9 GB.
  model.set_num_layers(25);
  model.set_hidden_size(5000);
  Layout layout;
  CHECK(estimate_memory(layout, params) / gigabytes == doctest::Approx(120));
  layout.sharding = 64;
  for (const double expected : {31.4, 16.6, 1.88}) {
    CHECK(estimate_memory(layout, params) / gigabytes == doctest::Approx(expected).epsilon(0.005));
    ++layout.stage;
  }
  // For GPT-3, 5as/h is 80, so that a layer takes sbh(10 + 24/t + 80/t) bytes.
  model.set_num_layers(96);
  model.set_hidden_size(12288);
  model.set_num_attention_heads(96);
  params.set_flash_attention(false);
  layout = {};
  layout.mp = layout.pp = 8;
  const double weights = estimate_memory(layout, params);
  model.set_seq_length(2048);
  const auto per_unit = [&] {
    return (estimate_memory(layout, params) - weights) * (1 << 20) / (2048.0 * 12288 * 96);
  };
  CHECK(per_unit() == doctest::Approx(23));
  params.set_use_sequence_parallel(true);
  layout.recompute = true;
  layout.granularity = "core_attn";
  CHECK(per_unit() == doctest::Approx(34.0 / 8));
}

}  // namespace
}  // namespace troupe::testing
