#include "actors/runtime/spawner.hpp"

#include "actors/runtime/actor.hpp"

namespace troupe {
namespace {

class SpawnerActor final : public Actor<Spawner> {
public:
  using Actor::Actor;

  const char* name() const override { return "spawner"; }

private:
  using Children = std::map<std::uint64_t, caf::actor>;

  Behavior make_behavior() override {
    return {[this](const pb::Spawn& request, const caf::actor& owner) -> caf::result<caf::actor> {
      auto child = start(request, owner);
      return child ? caf::result<caf::actor>(*child) : to_caf(child.error());
    }};
  }

  Result<caf::actor> start(const pb::Spawn& request, const caf::actor& owner) {
    if (!owner) {
      return fail("an actor needs an owner");
    }
    const auto [entry, first] = children_.try_emplace(owner);
    if (first) {
      watch(owner, [this, owner](const Error&) { end(children_.extract(owner).mapped()); });
    }
    Children& children = entry->second;
    if (!children.contains(request.id())) {
      const auto type = TRY(services().registry.make<ActorType>(request));
      children.emplace(request.id(), type->spawn(services(), owner));
    }
    return children.at(request.id());
  }

  void end(const Children& children) {
    for (const auto& [id, child] : children) {
      send_exit(child, caf::exit_reason::user_shutdown);
    }
  }

  void release() override {
    for (const auto& [owner, children] : std::exchange(children_, {})) {
      end(children);
    }
  }

  std::map<caf::actor, Children> children_;
};

}  // namespace

Spawner spawn_spawner(Services& services) { return services.system.spawn<SpawnerActor>(services); }

}  // namespace troupe
