// A program with its own `main`. Given a plugin, it uses a cluster, and else threads of its own.

#include "puppet.hpp"

namespace {

struct Ruler {
  static puppet::Said handle(const puppet::Order& order, troupe::Context& context) {
    puppet::Said size;
    size.set_text(fmt::format("{} of x", context.get(order.text()).value().bytes().size()));
    return size;
  }
};

using Measures = troupe::Interface<troupe::Once<puppet::Order, puppet::Said>>;

troupe::Result<> measure(const char* plugin, std::size_t size) {
  const auto pool =
      plugin != nullptr
          ? TROUPE_TRY(troupe::connect({.plugins = {plugin}, .workers = 2}))
          : troupe::local([](auto& parts) { troupe::add_actor<Ruler, Measures>(parts, "puppet"); });
  puppet::Order order;
  order.set_verb("get");
  order.set_text(TROUPE_TRY(pool->put(std::string(size, 'x'))).id());
  const auto actor = TROUPE_TRY(pool->spawn<Measures>("puppet"));
  fmt::print("{}\n", TROUPE_TRY(actor.request(order).get()).text());
  // Long enough for the coordinator to send this program news of its run.
  order.set_verb("sleep");
  order.set_number(0.5);
  TROUPE_TRY(plugin != nullptr ? actor.request(order).get() : puppet::Said());
  return {};
}

}  // namespace

int main(int /*argc*/, char** argv) {
  for (const std::size_t size : {3, 3'000'000}) {
    if (const troupe::Result<> done = measure(argv[1], size); !done) {
      fmt::print(stderr, "{}\n", done.error().text());
      return 1;
    }
  }
}
