#include "tests/simulation/world/actor_run.hpp"

#include "actors/client/client.hpp"
#include "actors/host/actor_host.hpp"

namespace troupe::simulation {
namespace {

class SimulatedSite final : public HostSite, public NodeObjects {
public:
  SimulatedSite(World& world, Commons& commons, Machine& machine, std::uint64_t number)
      : world_(world), commons_(commons), machine_(machine), number_(number) {}

  pb::PeerAddress listen(const Addressee& /*host*/) override {
    pb::PeerAddress address;
    address.set_socket(std::to_string(number_));
    return address;
  }

  void dial(const pb::PeerAddress& peer, Answer<caf::actor> then) override {
    const auto other = commons_.hosts.find(std::strtoull(peer.socket().c_str(), nullptr, 10));
    if (other == commons_.hosts.end() || other->first == number_ ||
        (other->first + number_) % commons_.unreachable_every == 0) {
      machine_.at(world_.now(), [then] { then(fail(Fault::unreachable, "no route")); });
    } else {
      world_.dial(machine_, *other->second.first, other->second.second, true, then);
    }
  }

  NodeObjects& objects() override { return *this; }
  [[nodiscard]] Path folder() const override { return std::to_string(number_); }
  [[nodiscard]] Path output_folder() const override { return folder(); }
  Result<std::shared_ptr<HostAccess>> visit(const std::string& /*run*/) override {
    return fail("there is no other run");
  }
  [[nodiscard]] const pb::ProcessSetup& setup() const override {
    return pb::ProcessSetup::default_instance();
  }
  Result<pb::NodeList> nodes() override { return pb::NodeList(); }
  Result<> detach(const pb::ActorSpec& /*spec*/) override { return fail("there is no other run"); }

  [[nodiscard]] const std::string& name() const override { return store_; }
  Result<pb::PeerAddress> put(std::uint64_t object, std::string_view bytes) override {
    commons_.objects[object] = bytes;
    return pb::PeerAddress();
  }
  Result<pb::PeerAddress> put_file(std::uint64_t /*object*/, const Fd& /*file*/,
                                   std::uint64_t /*size*/) override {
    return fail("it has no files");
  }
  Result<std::optional<ObjectCache::Content>> content(std::uint64_t /*object*/) override {
    return fail("it has no files");
  }
  Result<std::optional<pb::PeerAddress>> fetch(std::uint64_t /*object*/,
                                               const pb::ObjectSource& /*source*/) override {
    return std::nullopt;
  }
  /// Saying that an object is not here would make the caller block, so that is an error.
  Result<std::optional<View>> get(std::uint64_t object) override {
    const auto found = commons_.objects.find(object);
    if (found == commons_.objects.end()) {
      return fail("it is not in the store");
    }
    const auto bytes = std::make_shared<std::string>(found->second);
    return View(*bytes, bytes);
  }
  Result<pb::StoreReply> list() override {
    pb::StoreReply stock;
    for (const auto& [object, bytes] : commons_.objects) {
      (*stock.mutable_sizes())[object] = bytes.size();
    }
    return stock;
  }
  void drop(std::uint64_t object) override { commons_.objects.erase(object); }

private:
  World& world_;
  Commons& commons_;
  Machine& machine_;
  std::uint64_t number_;
  std::string store_ = "store";
};

}  // namespace

ActorRun::ActorRun(World& world, Commons& commons, std::uint32_t workers)
    : world_(world),
      commons_(commons),
      main_(world.add_machine()),
      pool_(std::make_unique<UserPool>(start_host(main_, main_host))) {
  for (std::uint32_t slot = 0; slot < workers; ++slot) {
    start_worker(slot);
  }
}

std::shared_ptr<HostAccess> ActorRun::start_host(Machine& machine, std::uint64_t number) {
  std::shared_ptr<HostAccess> host = spawn_actor_host(
      machine.node().services(),
      {.role = number == main_host ? HostSetup::Role::main : HostSetup::Role::worker,
       .site = std::make_shared<SimulatedSite>(world_, commons_, machine, number)});
  commons_.hosts[number] = {&machine, caf::actor_cast<caf::actor>(machine.own(host->handle()))};
  return host;
}

void ActorRun::start_worker(std::uint32_t slot) {
  const std::uint64_t number = ++last_worker_;
  Machine& machine = *(workers_[slot] = &world_.add_machine());
  start_host(machine, number);
  const auto die = [&world = world_, &machine] {
    world.at(world.now(), [&machine] { machine.kill(); });
  };
  world_.dial(
      main_, machine, commons_.hosts[number].second, true,
      [=, this, &machine](const Result<caf::actor>& reached) {
        if (!reached || machine.dead()) {
          die();
          return;
        }
        // A real worker exits when it loses its link, too.
        main_.own(spawn_client(main_.node().services(), *reached, [die](const Event&) { die(); }));
        pb::WorkerUp up;
        up.set_worker(number);
        up.set_slot(slot);
        caf::anon_send(pool_->host()->handle(), up, *reached);
      });
  machine.when_killed([this, &world = world_, slot, number] {
    world.at(world.now() + world.up_to(300ms), [this, slot, number] {
      pb::WorkerDown down;
      down.set_worker(number);
      down.set_reason("was killed");
      down.set_crashed(true);
      caf::anon_send(pool_->host()->handle(), down);
      start_worker(slot);
    });
  });
}

}  // namespace troupe::simulation
