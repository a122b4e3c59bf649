#include "actors/base/floats.hpp"
#include "actors/base/npy.hpp"
#include "actors/experiment/part_traits.hpp"
#include "actors/experiment/settings.hpp"
#include "tests/support/support.hpp"

namespace troupe::testing {
namespace {

const char* const minimal = "train:\n  objective: {type: sphere, params: {dimension: 3}}\n";

Settings settings_of(std::string_view text, std::vector<std::string> overrides = {}) {
  const TemporaryFolder folder;
  return list_settings(
      must(folder.submission(text, std::move(overrides))).request.spec().experiment(), parts());
}

std::string refusal(std::string_view text, std::vector<std::string> overrides = {}) {
  const TemporaryFolder folder;
  const std::vector<float> two{1, 2};
  must(write_file(folder.path() / "two.npy", {npy_header(2), bytes_of(two)}));
  const auto submission = folder.submission(text, std::move(overrides));
  REQUIRE_MESSAGE(!submission, std::string(text));
  CHECK(submission.error().fault == Fault::bad_input);
  return submission.error().message;
}

TEST_CASE("an experiment's defaults") {
  const Settings settings = settings_of(minimal);
  CHECK(settings.at("name") == "\"test\"");
  CHECK(settings.at("pool.type") == "\"processes\"");
  CHECK(settings.at("train.population") == "64");
  CHECK(settings.at("train.shaping") == "\"rank\"");
  CHECK(settings.at("train.optimizer.type") == "\"adam\"");
  CHECK(settings.at("train.optimizer.params.lr") == "0.01");
}

TEST_CASE("the ways of writing one experiment") {
  const Settings expected = settings_of(
      "env: {FACE: \"\xF0\x9F\x98\x80\"}\ntrain:\n  objective: {type: sphere, params: {dimension: "
      "1000}}\n  sigma: 0.001\n");
  for (const char* text : {
           "\xEF\xBB\xBF"
           "env: {FACE: \xF0\x9F\x98\x80}\r\ntrain:\r\n  objective:\r\n    type: sphere\r\n"
           "    params:\r\n      dimension: 1_000\r\n  sigma: 1e-3\r\n",
           "\t{\n\t\"env\":{\"FACE\":\"\\ud83d\\ude00\"},\n\t\"train\":{\"sigma\":1E-3,\n"
           "\t\t\"objective\":{\"params\":{\"dimension\":1e3},\"type\":\"sphere\"}}\n}\n\t\n",
           "---\n# note\nenv: {FACE: '\xF0\x9F\x98\x80'}\npool:\ntrain:\n  <<: {sigma: .001, "
           "population: 8}\n"
           "  population: 064\n  optimizer: adam\n  objective: {type: sphere, params: {dimension: "
           "0x3e8}}\n---\n",
       }) {
    CHECK(settings_of(text) == expected);
  }
}

TEST_CASE("values keep their meaning") {
  const Settings settings = settings_of(
      "seed: 18446744073709551615\nenv: {A: &a 010, B: no, C: *a}\n"
      "train: {timeout: 2m, objective: {type: python, params: {dimension: 1, factory: a.b:c,\n"
      "  args: {n: 1_000, x: 1e-3, s: '7', flag: true, none: ~, list: [a, 2]}}}}");
  CHECK(settings.at("seed") == "18446744073709551615");
  CHECK(settings.at("env.B") == "\"no\"");
  CHECK(settings.at("env.C") == "\"010\"");
  CHECK(settings.at("train.timeout") == "120.0");
  CHECK(settings.at("train.objective.params.args") ==
        R"({"flag":true,"list":["a",2],"n":1000,"none":null,"s":"7","x":0.001})");
}

TEST_CASE("--set overrides one key") {
  const Settings settings = settings_of(minimal, {"train.sigma=0.2", "train.optimizer={type: sgd}",
                                                  "train.optimizer.params.momentum=.9"});
  CHECK(settings.at("train.sigma") == "0.2");
  CHECK(settings.at("train.optimizer.params.momentum") == "0.9");
  CHECK_MENTIONS(refusal(minimal, {"train.sigma=-1"}),
                 "--set train.sigma: train.sigma: must be greater than 0");
  CHECK_MENTIONS(refusal(minimal, {"train.sigma"}), "expected KEY=VALUE");
}

TEST_CASE("a bad file is refused with its line, its key and a suggestion") {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"  simga: 1", "test.yaml:3: train.simga: unknown key; did you mean 'sigma'?"},
      {"sigma: 1", "test.yaml:3: sigma: unknown key; did you mean to put it under 'train'?"},
      {"  sigma: 1\n  sigma: 2", "test.yaml:4: train.sigma: repeated key, first set on line 3"},
      {"  sigma: big", "test.yaml:3: train.sigma: expected a number, found 'big'"},
      {"  sigma: .nan", "test.yaml:3: train.sigma: expected a number"},
      {"  sigma: 0,5", "write decimals with a point"},
      {"  sigma:", "test.yaml:3: train.sigma: expected a number, found nothing"},
      {"  sigma: 0", "test.yaml:3: train.sigma: must be greater than 0"},
      {"  population: 63",
       "test.yaml:3: train.population: must be even, as evaluations come in antithetic pairs; try "
       "64"},
      {"  population: '64'", "in quotes; remove them"},
      {"  generations: 1.5", "train.generations: expected a whole number"},
      {"seed: -1", "test.yaml:3: seed: must be between 0 and"},
      {"  shaping: ranks", "did you mean 'rank'?"},
      {"  optimizer: {type: adamw}",
       "train.optimizer.type: unknown optimizer 'adamw'; did you mean 'adam'?"},
      {"  optimizer: {type: sgd, lr: 1}",
       "train.optimizer.lr: unknown key; did you mean to put it under 'params'?"},
      {"  optimizer: {type: sgd, params: {beta1: 0}}",
       "train.optimizer.params.beta1: unknown key; use one of: lr, momentum"},
      {"  strategy: cmaes", "unknown strategy 'cmaes'; did you mean 'cma_es'?"},
      {"  strategy: snes\n  population: 3", "test.yaml:4: train.population: must be at least 4"},
      {"  strategy: {params: {alpha: 1}}", "train.strategy.params.alpha: only the estimators"},
      {"  strategy: {params: {estimator: ridge, top_directions: 2}}", "only the estimator 'monte"},
      {"  strategy: {params: {trust_region: {init_radius: 0.01}}}", "less than minimum_radius"},
      {"  corpus: {whole: true}", "test.yaml:3: train.corpus: the objective lists no items"},
      {"  stop: {time: soon}", "train.stop.time: expected seconds"},
      {"  initial: two.npy",
       "test.yaml:3: train.initial: two.npy holds 2 values, but the objective has dimension 3"},
      {"  initial: none.npy", "test.yaml:3: train.initial: cannot read"},
      {"name: ../up", "test.yaml:3: name: use 1 to"},
      {"name: \"open\nseed: 1", "test.yaml:3: this quote is never closed"},
      {"\tsigma: 1", "indent with spaces"},
      {"name: caf\xe9\n", "test.yaml:3: invalid trailing UTF-8 octet; save the file as UTF-8"},
      {"---\nname: b", "test.yaml:3: a second document"},
      {"env: &loop {A: *loop}", "test.yaml:3: the alias *loop"},
  };
  for (const auto& [line, message] : cases) {
    CHECK_MENTIONS(refusal(minimal + line + "\n"), message);
  }
  CHECK_MENTIONS(refusal(""), "test.yaml:1: train: missing");
  CHECK_MENTIONS(refusal("train:\n  objective:\n    type: python\n    params:\n      dimension: "
                         "1\n      function: no.py:f"),
                 "test.yaml:6: train.objective.params.function: cannot read");
  CHECK_MENTIONS(
      refusal("train: {objective: {type: command, params: {dimension: 1, command: [a, {seed}]}}}"),
      "quote it: \"{seed}\"");
}

TEST_CASE("a bad job or sweep is refused") {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"job: {nodes: 2}", "job.command: missing"},
      {"job: {command: x, nodes: {min: 3, max: 2}}", "job.nodes: 'max' is below 'min'"},
      {"job: {command: x, resources: {memory: 2}}", "expected a size such as 512MiB"},
      {"job: {command: x, resources: {memory: 2 gallons}}", "expected a size such as 512MiB"},
      {"job: {command: x, resources: {gpus: 1.5}}", "expected a whole number, a fraction below 1"},
      {"job: {command: x, resources: {gpus: 1, tpus: 1}}", "GPUs or TPUs, not both"},
      {"job: {command: x, resources: {tpus: 3}}", "must be 1, 2, 4 or 8"},
      {"job: {groups: {a: {nodes: 1}}}", "job.groups.a.command: missing"},
      {"job: {groups: {a: {command: x, auxiliary: true}}}", "all are auxiliary"},
      {"job: {command: x}\npool: {resources: {gpus: 1}}", "a job has job.resources"},
      {"job: {command: x}\nfiles: [../x]", "files: '../x' is outside the experiment's folder"},
      {"job: {command: x}\nfiles: ['*.none']", "'*.none' matches no file"},
      {"job: {command: x}\ntune: {space: {lr: {low: 0, high: 1}}}",
       "tune.space.lr: nothing uses it"},
      {"job: {command: x}\ntune: {space: {lr: []}}", "give either 'choices', or 'low' and 'high'"},
      {"job: {command: x}\ntune: {points: [{a: 1}, {b: 1}]}", "point 2 has other names"},
      {"job: {command: x}\ntune: {space: {i: {low: 0, high: 1e7, type: int}}}", "may have 1000000"},
  };
  for (const auto& [text, message] : cases) {
    CHECK_MENTIONS(refusal(text), message);
  }
}

TEST_CASE("a run that 0.1.0 stored has the traits that its parts would record now") {
  for (const char* settings : {
           "pool: cluster",
           "pool: slurm",
           "pool: {type: kubernetes, params: {image: x}}",
           "pool: {type: ssh, params: {hosts: [x], program: x}}",
           "tune: {searcher: grid, space: {i: [1, 2]}}",
           "tune: {searcher: random, space: {i: [1, 2]}}",
           ("tune: {metric: speed, searcher: {type: hybrid_parallel, params: {dp_degree: auto, "
            "model_cfg: {num_layers: 2, global_batch_size: 2}}}}"),
       }) {
    INFO(settings);
    pb::RunSpec spec =
        must(TemporaryFolder().submission(std::string("job: {command: 'x {i}'}\n") + settings))
            .request.spec();
    const pb::PartTraits recorded = spec.traits();
    spec.clear_traits();
    CHECK(traits_of(spec).own_machines() == recorded.own_machines());
    CHECK(traits_of(spec).chooses_trials() == recorded.chooses_trials());
    CHECK(traits_of(spec).tunes_layouts() == recorded.tunes_layouts());
  }
}

TEST_CASE("the limits on a file") {
  CHECK_MENTIONS(refusal(minimal + std::string(1 << 20, '\n')), "larger than the limit of 1 MiB");
  CHECK_MENTIONS(refusal("env: " + std::string(500'000, '[')), "limit of 32 levels");
  CHECK_MENTIONS(refusal(minimal, {"train.objective.params.dimension=1e12"}),
                 "must be at most 128000000");
  std::string bomb = "a0: &a0 [x, x]\n";
  for (int i = 1; i < 30; ++i) {
    bomb += fmt::format("a{0}: &a{0} [*a{1}, *a{1}, *a{1}]\n", i, i - 1);
  }
  CHECK_MENTIONS(refusal(bomb), "limit of 100000 values");
}

}  // namespace
}  // namespace troupe::testing
