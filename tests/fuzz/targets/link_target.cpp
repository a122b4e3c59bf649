#include <sys/socket.h>

#include "actors/interfaces.hpp"
#include "actors/net/handshake.hpp"
#include "actors/runtime/spawn_function.hpp"
#include "apps/cli/builtins.hpp"
#include "tests/fuzz/targets/targets.hpp"
#include "tests/simulation/world/world.hpp"

namespace troupe::fuzz {
namespace {

std::shared_ptr<const Tls> tls_for(Tls::Side side) {
  return Tls::create({std::string(32, 'k')}, side).value();
}

/// Whether a listener that is sent these bytes would let the caller in.
bool shakes_hands(std::string_view bytes, bool with_key) {
  static const auto server = tls_for(Tls::Side::server);
  static const auto client = tls_for(Tls::Side::client);
  std::array<int, 2> ends{};
  require(::socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) == 0, "there is a socket pair");
  Connection caller(Fd(ends.front()), with_key ? client : nullptr);
  Handshake handshake(Connection(Fd(ends.back()), server), "listener");
  while (with_key && caller.authenticate() != Connection::State::ok) {
    require(handshake.advance().has_value(), "the key gets a caller through TLS");
  }
  caller.write(bytes);
  ::shutdown(caller.fd(), SHUT_WR);
  return handshake.advance().value_or(false);
}

/// Two nodes talk, and `mask` is XORed over all that either sends.
void garble_frames(std::string_view mask) {
  static const Registry registry = builtin_parts();
  simulation::World world(registry, 1, 0);
  world.tamper = [&mask](std::string& frame) {
    for (std::size_t i = 0; i < frame.size() && !mask.empty(); ++i, mask.remove_prefix(1)) {
      frame[i] = static_cast<char>(frame[i] ^ mask.front());
    }
  };
  const auto deaf_actor_on = [](simulation::Machine& machine) {
    const auto deaf = [](caf::event_based_actor* self) {
      self->set_default_handler(caf::drop);
      return caf::behavior([](int) {});
    };
    return machine.own(spawn_function(machine.node().system(), deaf));
  };
  simulation::Machine& server = world.add_machine();
  simulation::Machine& client = world.add_machine();
  const caf::actor local = deaf_actor_on(client);
  world.dial(client, server, deaf_actor_on(server), false,
             [local](const Result<caf::actor>& remote) {
               if (!remote) {
                 return;
               }
               pb::Join join;
               join.mutable_node()->set_name("node");
               join.add_assignments()->mutable_id()->set_run("run@1");
               caf::anon_send(*remote, join, caf::actor_cast<Client>(local),
                              caf::actor_cast<NodeAgent>(local));
               pb::WriteFiles files;
               files.add_pieces()->set_data("text");
               caf::anon_send(*remote, files);
             });
  world.run_until([] { return false; }, 100ms);
}

}  // namespace

/// The first byte chooses the stage: TLS, the Hello after it, or the frames after that.
void fuzz_link(std::string_view input) {
  if (input.starts_with('t')) {
    require(!shakes_hands(input.substr(1), false), "nobody gets in without the key");
  } else if (input.starts_with('h')) {
    shakes_hands(input.substr(1), true);
  } else if (input.starts_with('f')) {
    garble_frames(input.substr(1));
  }
}

}  // namespace troupe::fuzz
