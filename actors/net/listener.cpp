#include "actors/net/listener.hpp"

#include <poll.h>
#include <spdlog/spdlog.h>
#include <sys/socket.h>

#include <cerrno>
#include <vector>

#include "actors/net/sockets.hpp"

namespace troupe {
namespace {

// Beyond this the oldest caller is dropped, so silent ones cannot keep a real worker out.
constexpr std::size_t max_callers = 512;
constexpr std::size_t accepts_per_turn = 64;
constexpr std::size_t refusals_logged_per_minute = 10;

}  // namespace

Listener::Listener(Fd socket, std::shared_ptr<const Tls> tls, std::string own_node,
                   std::function<void(Peer)> on_peer)
    : socket_(std::move(socket)),
      tls_(std::move(tls)),
      own_node_(std::move(own_node)),
      on_peer_(std::move(on_peer)),
      thread_([this] { run(); }) {}

Listener::~Listener() {
  stop_.request();
  thread_.join();
}

void Listener::run() {
  while (!stop_.requested()) {
    std::vector<pollfd> watched{{stop_.fd(), POLLIN, 0}, {socket_.get(), POLLIN, 0}};
    for (const Caller& caller : callers_) {
      watched.push_back({caller.handshake.fd(), caller.handshake.poll_events(), 0});
    }
    ::poll(watched.data(), watched.size(),
           callers_.empty() ? -1 : milliseconds_until(callers_.front().handshake.deadline()));

    const Instant now = Clock::now();
    auto entry = watched.begin() + 2;
    for (auto caller = callers_.begin(); caller != callers_.end(); ++entry) {
      const bool due = entry->revents != 0 || now >= caller->handshake.deadline();
      caller = due && serve(*caller) ? callers_.erase(caller) : std::next(caller);
    }
    if (watched[1].revents != 0) {
      accept_callers();
    }
  }
}

void Listener::accept_callers() {
  for (std::size_t i = 0; i < accepts_per_turn; ++i) {
    Fd socket(::accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC));
    if (!socket) {
      if (errno == EMFILE || errno == ENFILE) {
        // The connection stays pending, so without a pause this thread would spin.
        wait_for(stop_.fd(), POLLIN, Clock::now() + 100ms);
      }
      return;
    }
    if (callers_.size() >= max_callers) {
      note_refusal(callers_.front().address, "too many connections are in their handshake");
      callers_.pop_front();
    }
    send_without_delay(socket.get());
    Address address = remote_address(socket.get());
    callers_.push_back(
        {Handshake(Connection(std::move(socket), tls_), own_node_), std::move(address)});
  }
}

bool Listener::serve(Caller& caller) {
  const Result<bool> complete = caller.handshake.advance();
  if (!complete) {
    note_refusal(caller.address, complete.error().message);
  } else if (*complete) {
    on_peer_(caller.handshake.take());
  }
  return complete.value_or(true);
}

void Listener::note_refusal(const Address& address, const std::string& reason) {
  if (const Instant now = Clock::now(); now >= quiet_until_) {
    quiet_until_ = now + 1min;
    refusals_logged_ = 0;
  }
  if (++refusals_logged_ <= refusals_logged_per_minute) {
    spdlog::warn("dropped a connection from {}: {}", address.text(), reason);
  }
}

Result<Peer> dial(const Address& address, const ClusterKey& key, const std::string& own_node) {
  Fd socket = TRY(connect_to(address, Handshake::time_limit));
  auto tls = TRY(Tls::create(key, Tls::Side::client));
  Handshake handshake(Connection(std::move(socket), std::move(tls)), own_node);
  while (!TRY(handshake.advance())) {
    wait_for(handshake.fd(), handshake.poll_events(), handshake.deadline());
  }
  return handshake.take();
}

}  // namespace troupe
