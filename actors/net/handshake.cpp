#include "actors/net/handshake.hpp"

#include <poll.h>

#include <array>

#include "actors/base/machine.hpp"
#include "actors/base/text.hpp"
#include "actors/net/descriptors.hpp"
#include "messages/wire.pb.h"
#include "troupe/version.hpp"

namespace troupe {

using State = Connection::State;

Handshake::Handshake(Connection connection, const std::string& own_node)
    : peer_{std::move(connection)} {
  pb::Hello hello;
  hello.set_protocol(protocol_version);
  hello.set_release(std::string(release));
  hello.set_node(own_node);
  hello.set_scarce_descriptors(descriptors_at(fd()) == Descriptors::plenty ? 0
                                                                           : descriptor_limit());
  unsent_ = static_cast<char>(hello.ByteSizeLong()) + hello.SerializeAsString();
}

Result<bool> Handshake::advance() {
  state_ = exchange();
  switch (state_) {
    case State::ok:
      TRY(check_hello());
      return true;
    case State::refused:
      return fail(Fault::rejected, "it is not Troupe, or it has another cluster key");
    case State::closed:
      return fail(Fault::unreachable, "it closed the connection");
    default:
      if (Clock::now() >= deadline_) {
        return fail(Fault::unreachable, "it did not finish the handshake within {}",
                    format_seconds(to_seconds(time_limit)));
      }
      return false;
  }
}

short Handshake::poll_events() const { return state_ == State::wants_write ? POLLOUT : POLLIN; }

State Handshake::exchange() {
  if (!authenticated_) {
    if (const State state = peer_.connection.authenticate(); state != State::ok) {
      return state;
    }
    authenticated_ = true;
  }
  while (!unsent_.empty()) {
    const auto [state, count] = peer_.connection.write(unsent_);
    if (state != State::ok) {
      return state;
    }
    unsent_.erase(0, count);
  }
  while (missing_bytes() > 0) {
    std::array<char, 256> buffer{};
    const auto [state, count] = peer_.connection.read({buffer.data(), missing_bytes()});
    if (state != State::ok) {
      return state;
    }
    received_.append(buffer.data(), count);
  }
  return State::ok;
}

std::size_t Handshake::missing_bytes() const {
  return received_.empty() ? 1 : 1 + static_cast<unsigned char>(received_[0]) - received_.size();
}

Result<> Handshake::check_hello() {
  pb::Hello hello;
  if (!hello.ParseFromString(received_.substr(1)) || hello.node().empty()) {
    return fail(Fault::rejected, "it does not speak Troupe's protocol");
  }
  if (hello.protocol() != protocol_version || hello.release() != release) {
    return fail(Fault::rejected,
                "it runs Troupe {} with protocol {}, but this is '{}' with protocol {}; "
                "use one version everywhere",
                quote(hello.release()), hello.protocol(), release, protocol_version);
  }
  peer_.node = hello.node();
  peer_.scarce_descriptors = hello.scarce_descriptors();
  return {};
}

}  // namespace troupe
