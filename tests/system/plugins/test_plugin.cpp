// Parts that misbehave on request, and drivers that report what callers then see.

#include <unistd.h>

#include <troupe/troupe.hpp>

#include <cmath>
#include <csignal>
#include <fstream>
#include <iostream>
#include <thread>

#include "test_plugin.pb.h"

namespace {

using namespace testing;  // NOLINT(google-build-using-namespace)
using namespace troupe;   // NOLINT(google-build-using-namespace)

using Counts = Interface<Once<Add, Total>, Repeatable<Peek, Total>>;

void misbehave(const Add& how) {
  std::this_thread::sleep_for(from_seconds(how.sleep()));
  const bool first_time =
      !how.crash_unless_exists().empty() && !std::filesystem::exists(how.crash_unless_exists());
  if (first_time) {
    std::ofstream(how.crash_unless_exists()).put('.');
  }
  if (first_time || how.crashes()) {
    std::ignore = std::raise(SIGSEGV);
  }
  if (how.throws()) {
    throw std::runtime_error("thrown on request");
  }
}

struct Forgetful {
  Total total;

  Total handle(const Add& add) {
    misbehave(add);
    total.set_value(total.value() + add.amount());
    total.set_checksum((total.checksum() * 31 + add.amount()) % 1'000'003);
    return handle(Peek());
  }

  Total handle(const Peek& peek) const {
    misbehave(peek.how());
    Total reply = total;
    reply.set_value(total.value() + peek.how().amount());
    reply.set_pid(::getpid());
    return reply;
  }
};

struct Counter : Forgetful {
  Total save() const { return total; }
  void restore(const Total& saved) { total = saved; }
};

Add add(std::int64_t amount) {
  Add request;
  request.set_amount(amount);
  return request;
}

Peek peek(const Add& how) {
  Peek request;
  *request.mutable_how() = how;
  return request;
}

class Scripted {
public:
  explicit Scripted(Script script) : script_(std::move(script)) {}

  Result<Report> run(ActorPool& pool) {
    std::cout << "a driver may print\n";
    TROUPE_TRY(pool.wait_for_workers(2));
    const std::map<std::string, void (Scripted::*)(ActorPool&)> scripts{
        {"basics", &Scripted::basics},
        {"crashes", &Scripted::crashes},
        {"killer_item", &Scripted::killer_item},
        {"checkpoints", &Scripted::checkpoints}};
    if (script_.name() == "crash") {
      std::abort();
    }
    (this->*scripts.at(script_.name()))(pool);
    return report_;
  }

  Report save() const { return report_; }
  void restore(const Report& saved) { report_ = saved; }

private:
  void say(const std::string& key, const Result<Total>& reply) {
    (*report_.mutable_said())[key] = reply ? std::to_string(reply->value()) : reply.error().message;
  }

  template <class T>
  void say_error(const std::string& key, const Result<T>& result) {
    (*report_.mutable_said())[key] = result ? "no error" : result.error().message;
  }

  void basics(ActorPool& pool) {
    const std::vector actors{pool.spawn<Counts>("counter").value(),
                             pool.spawn<Counts>("counter").value()};
    // More than may wait at once, so the sender is held back.
    for (int i = 1; i <= 20'000; ++i) {
      actors[0].request(add(i));
    }
    const auto totals = broadcast(actors, add(1));
    say("first", totals[0]);
    say("second", totals[1]);
    report_.add_numbers(totals[0]->checksum());
    report_.add_numbers(totals[0]->pid() == totals[1]->pid() ? 1 : 2);

    Add odd = add(1);
    odd.set_throws(true);
    say("thrown", actors[1].request(odd).get());
    odd = add(1);
    odd.set_padding(std::string(5 << 20, 'x'));
    say("huge", actors[1].request(odd).get());
    odd = add(1);
    odd.set_sleep(1);
    say("late", actors[1].request(odd, 400ms).get());
    say("after", actors[1].request(Peek()).get());
    say_error("unknown", pool.spawn<Counts>("countr"));
    say_error("params", pool.spawn<Counts>("counter", Total()));
    say_error("unborn", pool.spawn<Counts>("unborn"));

    // More than one window, and never all in memory.
    std::int64_t in_order = 0;
    auto items =
        std::views::iota(0, 150'000) | std::views::transform([](int i) { return peek(add(i)); });
    say_error("map",
              pool.map_each<Counts>("counter", NoParams(), items, [&](const Result<Total>& reply) {
                in_order += reply.value().value() == in_order ? 1 : 0;
              }));
    report_.add_numbers(in_order);
  }

  Add crash_once(const std::string& name) const {
    Add request;
    request.set_crash_unless_exists(script_.folder() + "/" + name);
    return request;
  }

  void crashes(ActorPool& pool) {
    const auto counter = pool.spawn<Counts>("counter", NoParams(), {.max_restarts = 2}).value();
    say("before", counter.request(add(5)).get());
    say("once", counter.request(crash_once("a")).get());
    say("repeatable", counter.request(peek(crash_once("b"))).get());
    report_.add_numbers(counter.restarts());
    say("spent", counter.request(crash_once("c")).get());
    say("dead", counter.request(Peek()).get());
  }

  void killer_item(ActorPool& pool) {
    std::vector<Peek> items(500);
    for (std::size_t i = 0; i < items.size(); ++i) {
      items[i] = peek(add(static_cast<std::int64_t>(i)));
    }
    items[123].mutable_how()->set_crashes(true);
    items[321].mutable_how()->set_throws(true);
    const auto replies = pool.map<Counts>("counter", NoParams(), items).value();
    for (const auto& reply : replies) {
      report_.add_numbers(reply ? reply->value() : -1);
    }
    say("killer", replies[123]);
    say("thrower", replies[321]);
  }

  /// Notes its process once for each step, and holds after the third until a file appears.
  void checkpoints(ActorPool& pool) {
    while (report_.numbers_size() < 5) {
      report_.add_numbers(::getpid());
      say_error("checkpoint", pool.checkpoint());
      while (report_.numbers_size() == 3 && !std::filesystem::exists(script_.folder() + "/go") &&
             pool.wait_for_workers(0)) {
        std::ofstream(script_.folder() + "/holding").put('.');
        std::this_thread::sleep_for(5ms);
      }
    }
  }

  Script script_;
  Report report_;
};

struct Unborn : Forgetful {
  Unborn() { throw std::runtime_error("no licence"); }
};

/// Prints what this process has been given, and leaves a file in its folder.
void survey(const std::string& who) {
  std::string data;
  std::ifstream("data.txt") >> data;
  std::cout << who << " sees " << std::getenv("FROM_ENV") << ' ' << std::getenv("FROM_SETUP") << ' '
            << data << (std::filesystem::exists("test.json") ? "" : ", in a copy") << '\n';
  std::ofstream("made-by-" + who).put('.');
}

struct Surveyed : Forgetful {
  Surveyed() { survey("a worker"); }
};

struct Surveyor {
  static Result<Total> run(ActorPool& pool) {
    survey("the driver");
    return TROUPE_TRY(pool.spawn<Counts>("surveyed")).request(Peek()).get();
  }
};

struct EchoParams {
  TypedParams params;

  explicit EchoParams(TypedParams given) : params(std::move(given)) {}
  TypedParams run(ActorPool& /*pool*/) const { return params; }
};

struct SignOptimizer : Optimizer {
  float scale = 1;

  StepSize base() const override { return {0.05}; }
  void step(std::span<float> parameters, std::span<const float> gradient,
            const StepSize& size) override {
    scale *= 0.9F;
    for (std::size_t i = 0; i < parameters.size(); ++i) {
      parameters[i] += std::copysign(scale * static_cast<float>(size.lr), gradient[i]);
    }
  }
  std::string save() const override { return fmt::format("{}", scale); }
  void restore(std::string_view state) override { scale = std::stof(std::string(state)); }
};

/// Tests "rebuild" the plugin by changing the digit in the library's bytes.
const char* volatile build_mark = "build-mark=1";

struct Crasher : Objective {
  std::size_t dimension() const override { return 3; }
  Result<double> reward(std::span<const float> x, std::uint32_t seed) override {
    if (seed % 11 == 0 && x[0] > 0) {
      std::ignore = std::raise(SIGSEGV);
    }
    return build_mark[11] - '0';
  }
};

/// Each item's cost is least where the parameter equals its normalised length.
struct Words : Objective {
  std::size_t dimension() const override { return 1; }
  std::size_t observation_size() const override { return 1; }
  Result<std::vector<Item>> corpus(const Path& /*folder*/) const override {
    return std::vector<Item>{{"a"}, {"abc"}};
  }
  Result<double> cost(std::span<const float> x, const std::string& item,
                      std::uint32_t /*seed*/) override {
    std::array length{static_cast<float>(item.size())};
    normalizer().normalize(length);
    return 1 + std::abs(x[0] - std::abs(length[0]));
  }
  Result<double> baseline(const std::string& /*item*/) override { return 2; }
};

/// The same rule as an object, a factory's product and an actor: halve the rate every third update.
struct Halving {
  double rate = 0.1;
  int updates = 0;

  void step() { rate /= ++updates % 3 == 0 ? 2 : 1; }
  std::vector<double> get_last_lr() const { return {rate}; }
};

/// Depends on every reward so far, so only its saved state can resume it.
struct Moody {
  StepSize* optimizer;
  double mood = 0;

  void step(double reward) {
    mood = (mood + std::abs(reward - std::round(reward))) / 2;
    optimizer->momentum = 0.5 + mood / 2;
  }
  double get_lr() const { return 0.05 + mood / 10; }
  std::string state_dict() const { return fmt::format("{}", mood); }
  void load_state_dict(const std::string& state) { mood = std::stod(state); }
};

struct HalvingActor {
  pb::ScheduleRate rate;

  pb::ScheduleRate handle(const pb::ScheduleStep& step) {
    rate.set_lr(step.updates() == 0 ? step.base_lr()
                                    : rate.lr() / (step.updates() % 3 == 0 ? 2 : 1));
    return rate;
  }
  pb::ScheduleRate save() const { return rate; }
  void restore(const pb::ScheduleRate& saved) { rate = saved; }
};

class Halves final : public Searcher {
public:
  std::optional<Position> suggest(const Search& search, std::vector<double>& memo) override {
    memo = {memo.empty() ? 0.5 : memo.front() / 2};
    return Position(search.axes().size(), memo.front());
  }
};

}  // namespace

TROUPE_PLUGIN(registry) {
  if (const char* trouble = std::getenv("PLUGIN_TROUBLE")) {
    registry.add<Objective, NoParams, Crasher>(trouble);
  }
  add_actor<Counter, Counts>(registry, "counter");
  add_actor<Unborn, Counts>(registry, "unborn");
  add_actor<HalvingActor, ScheduleInterface>(registry, "halving");
  add_actor<Surveyed, Counts>(registry, "surveyed");
  add_driver<Surveyor, NoParams>(registry, "surveyor");
  add_driver<Scripted, Script>(registry, "script");
  add_driver<EchoParams, TypedParams>(registry, "echo_params");
  registry.add<Searcher, NoParams, Halves>("halves");
  registry.add<Optimizer, NoParams, SignOptimizer>("sign");
  registry.add<Objective, NoParams, Crasher>("crasher");
  registry.add<Objective, NoParams, Words>("words");
  add_schedule(registry, "object", Halving());
  add_schedule(registry, "factory", [](StepSize& optimizer) { return Halving{optimizer.lr}; });
  add_schedule(registry, "moody", [](StepSize& optimizer) { return Moody{&optimizer}; });
}
