// Troupe's side of the actor rows, which peers.py does on Ray, and the scale rows' objective.

#include "actor_bench.hpp"

#include <algorithm>
#include <thread>

namespace {

constexpr std::size_t pipelined_calls = 1000;
constexpr std::size_t mapped_items = 10'000;

struct Echo {
  bench::Item handle(const bench::Item& item) const { return item; }
};

/// Calls the echo one request at a time, from another worker.
struct Caller {
  static bench::Rate handle(const bench::Calls& calls, troupe::Context& context) {
    const auto echo = context.actor<Echoes>(calls.echo()).value();
    const troupe::Instant start = troupe::Clock::now();
    std::vector<double> times;
    double spent = 0;
    while (spent < calls.seconds()) {
      echo.request(bench::Item()).get().value();
      const double before = std::exchange(spent, troupe::to_seconds(troupe::Clock::now() - start));
      times.push_back(spent - before);
    }
    std::ranges::sort(times);
    bench::Rate rate;
    rate.set_per_second(static_cast<double>(times.size()) / spent);
    rate.set_median_seconds(times[times.size() / 2]);
    return rate;
  }
};

struct Sleeper final : troupe::Objective {
  [[nodiscard]] std::size_t dimension() const override { return 1000; }

  troupe::Result<double> reward(std::span<const float> x, std::uint32_t /*seed*/) override {
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    return x[0];
  }
};

class Measure {
public:
  explicit Measure(bench::Params params) : params_(std::move(params)) {}

  troupe::Result<bench::Rate> run(troupe::ActorPool& pool) const {
    pool.wait_for_workers(2).value();
    const auto echo = pool.spawn<Echoes>("echo").value();
    if (params_.mode() == "between") {
      bench::Calls calls;
      calls.set_echo(echo.address());
      calls.set_seconds(params_.seconds());
      return pool.spawn<Callers>("caller").value().request(calls).get();
    }
    const bool mapped = params_.mode() == "map";
    std::vector<bench::Item> items(mapped ? mapped_items
                                          : (params_.mode() == "pipelined" ? pipelined_calls : 1));
    for (std::size_t i = 0; i < items.size(); ++i) {
      items[i].set_value(i);
    }

    std::size_t done = 0;
    const auto check = [&](const troupe::Result<bench::Item>& reply) {
      if (reply.value().value() != done++ % items.size()) {
        throw std::runtime_error("a reply came out of order");
      }
    };
    std::vector<troupe::Future<bench::Item>> futures;
    const troupe::Instant start = troupe::Clock::now();
    while (troupe::to_seconds(troupe::Clock::now() - start) < params_.seconds()) {
      if (mapped) {
        TROUPE_TRY(pool.map_each<Echoes>("echo", troupe::NoParams(), items, check));
        continue;
      }
      futures.clear();
      for (const bench::Item& item : items) {
        futures.push_back(echo.request(item));
      }
      for (const auto& future : futures) {
        check(future.get());
      }
    }
    bench::Rate rate;
    rate.set_per_second(static_cast<double>(done) /
                        troupe::to_seconds(troupe::Clock::now() - start));
    return rate;
  }

private:
  bench::Params params_;
};

}  // namespace

TROUPE_PLUGIN(registry) {
  registry.add<troupe::Objective, troupe::NoParams, Sleeper>("sleeper");
  troupe::add_actor<Echo, Echoes>(registry, "echo");
  troupe::add_driver<Measure, bench::Params>(registry, "measure");
  troupe::add_actor<Caller, Callers>(registry, "caller");
  add_scale_parts(registry);
}
