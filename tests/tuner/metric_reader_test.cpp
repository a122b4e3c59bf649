#include "actors/tuner/metrics/metric_reader.hpp"

#include <fmt/format.h>

#include "tests/support/support.hpp"

namespace troupe::testing {
namespace {

/// Byte by byte, as a pipe may deliver it.
pb::RankState read(std::string_view log, std::string_view metric = "loss") {
  pb::StartAssignment plan;
  *plan.mutable_metrics() =
      experiment_from(
          fmt::format("{{job: {{command: '{{a}}'}}, tune: {{space: {{a: [1]}}, metric: {}}}}}",
                      metric))
          .tune()
          .metric();
  MetricReader reader(plan, 0);
  for (std::size_t at = 0; at < log.size(); ++at) {
    reader.hear(1, log.substr(at, 1));
  }
  reader.finish();
  pb::RankState state;
  reader.write_to(state);
  return state;
}

std::string values(std::string_view log, std::string_view metric = "loss") {
  return fmt::format("{}", fmt::join(read(log, metric).readings(0).recent(), " "));
}

TEST_CASE("metrics are read from ordinary logs") {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"loss: 0.31", "0.31"},
      {"step=4 loss=3.1e-1, lr=0.1\n", "0.31"},
      {"loss = -2\nloss: \xe2\x88\x92.5\r\nloss:+7.", "-2 -0.5 7"},
      {"loss: 1,234.5\nloss: 12,345,678\nloss: 0.5, 7 left\nloss=2.,acc=3",
       "1234.5 12345678 0.5 2"},
      {"loss: 1.5M\nloss=2 k\nloss 0.3 k=5\nloss: 1 day, 0:00:01", "1500000 2000 0.3 86401"},
      {R"({"val": {"loss": 9}, "loss": 0.31, "step": 2})", "0.31"},
      {R"(INFO {"loss": "0.31"})", "0.31"},
      {"{'val_loss': 9, 'loss': np.float32(0.31), 'epoch': 1.0}", "0.31"},
      {"loss: tensor(0.31, device='cuda:0', grad_fn=<NllLossBackward0>)", "0.31"},
      {"loss: tensor([0.31])", "0.31"},
      {"\x1b[1;32mloss\x1b[0m: \x1b[36m0.31\x1b[0m", "0.31"},
      {"\r 10%|#  | 1/10 [00:01, loss=0.9]\r100%|###| 10/10 [00:09, loss=0.31]", "0.9 0.31"},
      {"val_loss: 9 loss_scale: 8 eval/loss: 7 --loss=6 loss: 0.31", "0.31"},
      {"val_loss: 9\nloss: None\nloss: information\nno loss here", ""},
      {"loss: nan\nloss=-Infinity\nloss: 1e999", "nan -inf inf"},
      {R"({"val": {"loss": 9}})", ""},
      {R"({"level": "info", "message": "loss: 0.31"})", "0.31"},
      {"Val loss: 9\nloss: 0.31, val loss: 8\ntest loss=7", "0.31"},
      {"validation loss: 0.31", "0.31"},
      {"iter 10: loss 3.2, time 5", "3.2"},
      {"computing loss 5 times\nloss: 0.31\nloss 6 again", "0.31"},
  };
  for (const auto& [log, expected] : cases) {
    CHECK_MESSAGE(values(log) == expected, log);
  }
  CHECK(values(R"({"val": {"loss": 9}, "loss": 1})", "val.loss") == "9");
  CHECK(values("top-1 was 93.5%", R"({name: top, pattern: 'was (\S+)%'})") == "93.5");
  CHECK(values("loss: 9\nloss: 8\nloss: 1", "{name: loss, warmup: 2}") == "1");
  CHECK(values("step 7 ips: 50", "{name: ips, is_unit: true}") == "50");
  CHECK(values("speed: 1.5e3 tokens/s(+)", "{name: tokens/s(+), is_unit: true}") == "1500");
}

TEST_CASE("a number that runs on is refused") {
  for (const char* log : {"loss: 1,23", "loss=0,500", "loss=1,2345", "loss: 12:34", "loss: 1.2.3",
                          "loss: 3GB", "loss: 12µs", "loss: 1_000", "loss: 5.6…", "loss: [1, 2]",
                          "loss: 87% (61%)", "loss: 0.5 (avg 0.6)", R"({"loss": "3ms"})"}) {
    CHECK_FALSE_MESSAGE(read(log).readings(0).refusal().empty(), log);
  }
}

TEST_CASE("the epoch or step is found") {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"Epoch: [3][10/50] loss 1.5\nEpoch [4/9] loss 1.5", "3 4"},
      {"epochs: 90, steps per epoch: 50\niter 1,000: loss 1.5\nglobal_step=2k loss=1", "1000 2000"},
      {"{'loss': 1, 'epoch': 0.25}\n{'loss': 1, 'epoch': '1'}", "0.25 1"},
      {"Epoch 1/2\nstep 9 loss: 1\nEpoch 2/2\nstep 9 loss: 1 best epoch: 1", "1 2"},
      {"[0]\tloss:0.6\n[10]\tloss:0.5", "0 10"},
      {"\r 10%|# | 10/100 [00:01, loss=0.9]\r 30%|# | 30/100 [00:09, loss=0.3]", "10 30"},
      {"\rloss: 9\rloss: 8\r\nloss: 7\r\n", "1 2"},
  };
  for (const auto& [log, expected] : cases) {
    CHECK_MESSAGE(fmt::format("{}", fmt::join(read(log).readings(0).steps(), " ")) == expected,
                  log);
  }
}

TEST_CASE("a reader notes steps, other names, and running out of memory") {
  const pb::RankState state =
      read("epoch: 5 loss: 3\nepoch: 10\nloss: 1\nloss: 2", "{name: loss, step: epoch}");
  CHECK(fmt::format("{}", fmt::join(state.readings(0).steps(), " ")) == "5 10");
  CHECK(state.readings(0).best() == 1);
  CHECK_FALSE(state.out_of_memory());
  CHECK(read("12:30:01 {'Loss': 1, 'acc': 2} note: hi").readings(0).hint() ==
        "it did give Loss, acc");
  for (const char* sign :
       {"Out of memory error on GPU 0.", "torch.OutOfMemoryError: CUDA out of memory.",
        "DefaultCPUAllocator: can't allocate memory"}) {
    CHECK(read(sign).out_of_memory());
  }
}

}  // namespace
}  // namespace troupe::testing
