#include "actors/runtime/socket_link.hpp"

#include <sys/socket.h>

#include <caf/io/middleman.hpp>
#include <caf/io/network/default_multiplexer.hpp>
#include <caf/io/network/event_handler.hpp>

#include <array>

#include "actors/net/sockets.hpp"

namespace troupe {
namespace {

namespace network = caf::io::network;
using State = Connection::State;

// CAF has no back-pressure, so a peer that stops reading must be dropped before it fills memory.
constexpr std::size_t max_unsent = std::size_t{256} << 20;
constexpr std::size_t reads_per_turn = 16;

class SocketLink final : public Link {
public:
  SocketLink(network::default_multiplexer& loop, Peer peer)
      : Link(loop, std::move(peer.node)),
        loop_(loop),
        connection_(std::move(peer.connection)),
        events_(*this) {
    connection_.read_ahead();
  }

  [[nodiscard]] bool is_being_debugged() const override { return peer_is_traced(connection_.fd()); }

  /// When a link ends, CAF posts a task for each of the peer's actors that drops its proxy by id.
  /// Reading waits behind those, or they could drop the proxies of the link that replaced it.
  void add_to_loop() override {
    loop_.post([link = caf::intrusive_ptr<SocketLink>(this)] { link->start_reading(); });
  }

  void remove_from_loop() override {
    loop_.del(network::operation::read, connection_.fd(), &events_);
    loop_.del(network::operation::write, connection_.fd(), &events_);
    ::shutdown(connection_.fd(), SHUT_RDWR);
    // The loop keeps a raw pointer to `events_` until the end of its turn.
    loop_.post([keep = LinkPtr(this)] {});
  }

  /// Writes at once, where CAF's own streams would first wait for a turn of the loop.
  void flush() override {
    if (!blocked_) {
      write();
    } else if (wr_buf().size() - sent_ > std::max(max_unsent, 2 * frame_limit())) {
      give_up();
    }
  }

private:
  class Events final : public network::event_handler {
  public:
    explicit Events(SocketLink& link)
        : event_handler(link.loop_, link.connection_.fd()), link_(link) {}
    Events(const Events&) = delete;
    Events& operator=(const Events&) = delete;
    // The channel owns the descriptor.
    ~Events() override { fd_ = network::invalid_native_socket; }

    void handle_event(network::operation event) override { link_.handle(event); }
    void removed_from_loop(network::operation /*event*/) override {}
    void graceful_shutdown() override {}

  private:
    SocketLink& link_;
  };

  void start_reading() {
    if (detached()) {
      return;
    }
    loop_.add(network::operation::read, connection_.fd(), &events_);
    // Bytes that came in the same TLS record as the Hello will never wake the loop.
    if (connection_.has_buffered_input()) {
      read();
    }
  }

  void handle(network::operation event) {
    if (detached()) {
      return;
    }
    if (event == network::operation::read) {
      read();
    } else if (event == network::operation::write) {
      write();
    } else {
      cut();
    }
  }

  void read() {
    static thread_local std::vector<char> buffer(65536);
    for (std::size_t reads = 1; !detached(); ++reads) {
      const auto [state, count] = connection_.read(buffer);
      if (state != State::ok) {
        if (state == State::closed || state == State::refused) {
          cut();
        }
        return;
      }
      receive({buffer.data(), count});
      if (!connection_.has_buffered_input() && (count < buffer.size() || reads >= reads_per_turn)) {
        return;
      }
    }
  }

  void write() {
    std::vector<char>& outgoing = wr_buf();
    while (sent_ < outgoing.size() && !detached()) {
      const auto [state, count] = connection_.write(std::span(outgoing).subspan(sent_));
      if (state == State::closed || state == State::refused) {
        give_up();
      } else if (state != State::ok) {
        break;
      }
      sent_ += count;
    }
    if (2 * sent_ >= outgoing.size()) {
      outgoing.erase(outgoing.begin(), outgoing.begin() + static_cast<std::ptrdiff_t>(sent_));
      sent_ = 0;
    }
    if (const bool blocked = !outgoing.empty(); blocked != blocked_ && !detached()) {
      blocked_ = blocked;
      if (blocked) {
        loop_.add(network::operation::write, connection_.fd(), &events_);
      } else {
        loop_.del(network::operation::write, connection_.fd(), &events_);
      }
    }
  }

  /// The broker is in the middle of a write, and cannot be told now. The next read will find the
  /// socket closed, and cut the link.
  void give_up() {
    ::shutdown(connection_.fd(), SHUT_RDWR);
    wr_buf().clear();
    sent_ = 0;
  }

  network::default_multiplexer& loop_;
  Connection connection_;
  Events events_;
  std::size_t sent_ = 0;
  bool blocked_ = false;
};

}  // namespace

LinkPtr make_socket_link(caf::actor_system& system, Peer peer) {
  auto& loop = dynamic_cast<network::default_multiplexer&>(system.middleman().backend());
  return caf::make_counted<SocketLink>(loop, std::move(peer));
}

}  // namespace troupe
