#include "tests/fuzz/targets/targets.hpp"

#include <spdlog/spdlog.h>

#include <cstdlib>

#include "actors/base/floats.hpp"
#include "actors/base/machine.hpp"
#include "actors/base/npy.hpp"
#include "actors/experiment/submission/submission.hpp"
#include "actors/experiment/sweep.hpp"
#include "actors/tuner/metrics/metric_reader.hpp"
#include "actors/tuner/study.hpp"
#include "apps/cli/builtins.hpp"
#include "apps/cli/launch/paddle.hpp"
#include "apps/inlining/clang_pipes.hpp"

namespace troupe::fuzz {
namespace {

/// Reading an experiment with one of these may run a program or open the files that it names.
bool reaches_outside(const yaml::Node& node) {
  constexpr std::array words{"plugins", "files", "initial",  "items",     "corpus",
                             "python",  "llvm",  "template", "hostfile",  "_tool",
                             "_path",   "ssh",   "slurm",    "kubernetes"};
  return std::ranges::any_of(words,
                             [&](const char* word) {
                               return (node.key + ' ' + node.text).find(word) != std::string::npos;
                             }) ||
         node.text == "command" || std::ranges::any_of(node.children, reaches_outside);
}

/// Whatever is accepted must also be able to begin.
Result<pb::RunSpec> submit(const yaml::Node& root) {
  static Registry registry = builtin_parts();
  pb::RunSpec spec =
      TRY(read_submission({.file = "fuzz.yaml", .content = root}, registry)).request.spec();
  if (is_search(spec)) {
    Result<Study> study = Study::of(spec, registry);
    require(study.has_value(), "an accepted search has a study");
    pb::TunerQuestion question;
    question.set_wants_trial(true);
    study->advise(question);
  } else if (spec.experiment().has_tune()) {
    trial_point(spec.experiment().tune(), spec.trial_count() - 1);
  }
  return spec;
}

void fuzz_experiment(std::string_view input) {
  static const Registry registry = builtin_parts();
  const Result<yaml::Node> root = yaml::parse(input, "fuzz.yaml");
  if (root && reaches_outside(*root)) {
    std::ignore = read_experiment(*root, registry, false);
  } else if (root) {
    std::ignore = submit(*root);
  }
}

/// A tuner file and, after a NUL, the history that it may resume from.
void fuzz_tuner(std::string_view input) {
  const std::string_view file = input.substr(0, input.find('\0'));
  require(
      write_file("tuner.json", {file}) &&
          write_file("tuner_history.csv", {input.substr(std::min(input.size(), file.size() + 1))}),
      "the working folder can be written");
  Result<PaddleTuner> tuner = PaddleTuner::read("tuner.json");
  if (!tuner || reaches_outside(yaml::parse(file, "").value())) {
    return;
  }
  yaml::Node root =
      yaml::parse("job: {command: [train], procs_per_node: 4, framework: paddle}", "").value();
  root.children.push_back(tuner->tune());
  if (Result<pb::RunSpec> spec = submit(root)) {
    std::ignore = tuner->add_history(*spec, false);
  }
}

/// The first byte chooses how the rest is cut into pieces, which must make no difference.
template <class Read>
void compare_pieces(std::string_view input, const Read& read) {
  if (!input.empty()) {
    const std::size_t piece = 1 + static_cast<unsigned char>(input[0]);
    require(read(input.substr(1), piece) == read(input.substr(1), input.size()),
            "the cuts make no difference");
  }
}

void fuzz_metrics(std::string_view input) {
  compare_pieces(input, [](std::string_view output, std::size_t piece) {
    pb::StartAssignment plan;
    plan.add_metrics()->set_name("loss");
    plan.add_metrics()->set_name("val.acc");
    plan.mutable_metrics(1)->set_is_unit(true);
    MetricReader reader(plan, 0);
    for (std::size_t at = 0; at < output.size(); at += piece) {
      reader.hear(1, output.substr(at, piece));
    }
    reader.finish();
    pb::RankState state;
    reader.write_to(state);
    return state.SerializeAsString();
  });
}

void fuzz_compiler(std::string_view input) {
  compare_pieces(input, [](std::string_view stream, std::size_t piece) {
    inlining::ClangPipes pipes(
        {[](const auto&) { return Result<>(); },
         [](std::span<const std::int64_t> values) { return values.back() > 0; }});
    std::string answers;
    for (std::size_t at = 0; at < stream.size(); at += piece) {
      const Result<std::string> answer = pipes.receive(stream.substr(at, piece));
      if (!answer) {
        return answer.error().message;
      }
      answers += *answer;
    }
    return answers;
  });
}

void fuzz_npy(std::string_view input) {
  std::string note;
  if (const auto values = parse_npy(input, &note)) {
    const auto again = parse_npy(npy_header(values->size()) + std::string(bytes_of(*values)));
    require(again && bytes_of(*again) == bytes_of(*values), "what was read can be written");
  }
}

}  // namespace

void require(bool holds, const char* what) {
  if (!holds) {
    fmt::print(stderr, "It does not hold that {}.\n", what);
    std::abort();
  }
}

const std::map<std::string, Target>& targets() {
  static const std::map<std::string, Target> all{
      {"compiler", fuzz_compiler}, {"experiment", fuzz_experiment}, {"letters", fuzz_letters},
      {"link", fuzz_link},         {"metrics", fuzz_metrics},       {"npy", fuzz_npy},
      {"store", fuzz_store},       {"tasks", fuzz_tasks},           {"tuner", fuzz_tuner}};
  return all;
}

}  // namespace troupe::fuzz

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's entry point.
extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  static const troupe::fuzz::Target target = [] {
    spdlog::set_level(spdlog::level::off);
    return troupe::fuzz::targets().at(troupe::environment_variable("TROUPE_FUZZ").value_or(""));
  }();
  target({data, size});
  return 0;
}
