#include <troupe/actor.hpp>

#include "actors/runtime/spawn_function.hpp"
#include "tests/fuzz/targets/targets.hpp"
#include "tests/simulation/world/actor_run.hpp"

namespace troupe::fuzz {
namespace {

using Repeats = Interface<Repeatable<pb::Payload, pb::Payload>>;

struct Parrot {
  pb::Payload last;

  pb::Payload handle(const pb::Payload& request) { return last = request; }
  [[nodiscard]] pb::Payload save() const { return last; }
  void restore(const pb::Payload& saved) { last = saved; }
};

}  // namespace

/// A stranger writes to the main host and to a worker's. After an `e` the input is an envelope, and
/// after anything else it is the mail in one.
void fuzz_letters(std::string_view input) {
  static const Registry registry = [] {
    Registry parts;
    add_actor<Parrot, Repeats>(parts, "parrot");
    return parts;
  }();
  simulation::Commons commons;
  simulation::World world(registry, 1, 0);
  simulation::ActorRun run(world, commons, 1);
  world.run_until([] { return false; }, 50ms);
  const std::string rest(input.substr(std::min<std::size_t>(1, input.size())));
  for (const auto& [number, host] : std::map(commons.hosts)) {
    pb::Envelope envelope;
    envelope.set_from(guest_bit);
    envelope.set_to(number);
    input.starts_with('e') ? void(envelope.MergeFromString(rest)) : envelope.set_body(rest);
    const auto deaf = [](caf::event_based_actor* self) {
      self->set_default_handler(caf::drop);
      return caf::behavior([](int) {});
    };
    caf::send_as(host.first->own(spawn_function(host.first->node().system(), deaf)), host.second,
                 envelope);
    world.run_until([] { return false; }, 300ms);
  }
}

}  // namespace troupe::fuzz
