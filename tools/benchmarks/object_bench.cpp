// The drivers that scale.py runs: a large object's way to another node, and very many actors.

#include <fstream>

#include "actor_bench.hpp"

namespace {

using Users = troupe::Interface<troupe::Once<bench::Use, bench::Usage>>;
using Gauges = troupe::Interface<troupe::Once<bench::Item, bench::Figures>>;

/// The number after `label` in one of the kernel's files.
double figure_in(const char* file, std::string_view label) {
  std::ifstream text(file);
  for (std::string word; text >> word && word != label;) {
  }
  double value = 0;
  text >> value;
  return value;
}

double seconds_since(troupe::Instant start) {
  return troupe::to_seconds(troupe::Clock::now() - start);
}

struct User {
  static double mib() {
    return (figure_in("/proc/meminfo", "Shmem:") + figure_in("/proc/self/status", "RssAnon:")) /
           1024;
  }

  static bench::Usage handle(const bench::Use& use, troupe::Context& context) {
    constexpr std::size_t size = std::size_t{1} << 30;
    bench::Usage usage;
    if (use.id().empty()) {
      usage.set_id(context.put(std::string(size, 'x')).value().id());
      return usage;
    }
    const double before = mib();
    const troupe::Instant start = troupe::Clock::now();
    const troupe::View view = context.get(use.id()).value();
    usage.set_seconds(seconds_since(start));
    if (view.bytes().size() != size || view.bytes().find_first_not_of('x') != std::string::npos) {
      throw std::runtime_error("the object has changed on its way");
    }
    usage.set_new_mib(mib() - before);
    return usage;
  }
};

struct Transfer {
  static bench::Figures run(troupe::ActorPool& pool) {
    const auto on = [](const char* node) {
      return troupe::SpawnOptions{.resources = {{.cpus = 0.1, .labels = {{"node", node}}}}};
    };
    const troupe::NoParams none;
    const auto maker = pool.spawn<Users>("user", none, on("near")).value();
    const auto first = pool.spawn<Users>("user", none, on("far")).value();
    const auto second = pool.spawn<Users>("user", none, on("far")).value();
    const auto echo = pool.spawn<Echoes>("echo", none, on("far")).value();
    const auto caller = pool.spawn<Callers>("caller", none, on("near")).value();
    bench::Calls calls;
    calls.set_echo(echo.address());
    calls.set_seconds(0.4);
    bench::Figures figures;
    auto& values = *figures.mutable_values();
    values["idle_round_trip"] = caller.request(calls).get().value().median_seconds();

    for (const bool disturbed : {false, true}) {
      const auto object = pool.object(maker.request(bench::Use()).get().value().id()).value();
      bench::Use use;
      use.set_id(object.id());
      const auto read = first.request(use);
      if (disturbed) {
        values["busy_round_trip"] = caller.request(calls).get().value().median_seconds();
      }
      const double seconds = read.get().value().seconds();
      if (!disturbed) {
        values["seconds"] = seconds;
        values["second_mib"] = second.request(use).get().value().new_mib();
      } else if (seconds < calls.seconds()) {
        throw std::runtime_error("the transfer has ended before the round trips");
      }
    }
    return figures;
  }
};

struct Gauge {
  static bench::Figures handle(const bench::Item& /*request*/) {
    bench::Figures figures;
    (*figures.mutable_values())["worker_mib"] = figure_in("/proc/self/status", "VmRSS:") / 1024;
    (*figures.mutable_values())["threads"] = figure_in("/proc/self/status", "Threads:");
    return figures;
  }
};

template <std::size_t Count>
struct IdleActors {
  static bench::Figures run(troupe::ActorPool& pool) {
    const auto gauge = pool.spawn<Gauges>("gauge").value();
    const troupe::Instant start = troupe::Clock::now();
    std::vector<troupe::ActorRef<Echoes>> actors;
    while (actors.size() < Count) {
      actors.push_back(pool.spawn_async<Echoes>("echo"));
    }
    for (const auto& reply : troupe::broadcast(actors, bench::Item())) {
      reply.value();
    }
    const double seconds = seconds_since(start);
    bench::Figures figures = gauge.request(bench::Item()).get().value();
    (*figures.mutable_values())["seconds"] = seconds;
    (*figures.mutable_values())["main_mib"] = figure_in("/proc/self/status", "VmRSS:") / 1024;
    return figures;
  }
};

}  // namespace

void add_scale_parts(troupe::Registry& registry) {
  troupe::add_actor<User, Users>(registry, "user");
  troupe::add_actor<Gauge, Gauges>(registry, "gauge");
  troupe::add_driver<Transfer>(registry, "transfer");
  troupe::add_driver<IdleActors<100'000>>(registry, "idle_actors");
  troupe::add_driver<IdleActors<10'000>>(registry, "fewer_actors");
}
