#include "actors/net/listener.hpp"

#include <poll.h>
#include <spdlog/spdlog.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <vector>

#include "actors/base/machine.hpp"
#include "actors/base/text.hpp"
#include "actors/net/descriptors.hpp"
#include "actors/net/frames.hpp"
#include "actors/net/sockets.hpp"
#include "messages/service.pb.h"

namespace troupe {
namespace {

// Beyond this the oldest caller is dropped, so silent ones cannot keep a real worker out.
constexpr std::size_t max_callers = 512;
constexpr std::size_t accepts_per_turn = 64;
constexpr std::size_t refusals_logged_per_minute = 10;
/// Comes before the name of a local socket. TLS never begins with it.
constexpr char handover_mark = '@';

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
    const bool paused = Clock::now() < paused_until_;
    std::vector<pollfd> watched{{stop_.fd(), POLLIN, 0}, {paused ? -1 : socket_.get(), POLLIN, 0}};
    for (const Caller& caller : callers_) {
      watched.push_back(caller.handshake
                            ? pollfd{caller.handshake->fd(), caller.handshake->poll_events(), 0}
                            : pollfd{caller.socket.get(), POLLIN, 0});
    }
    const Instant wake = std::min(paused ? paused_until_ : Instant::max(),
                                  callers_.empty() ? Instant::max() : callers_.front().deadline);
    ::poll(watched.data(), watched.size(), milliseconds_until(wake));

    const Instant now = Clock::now();
    auto entry = watched.begin() + 2;
    for (auto caller = callers_.begin(); caller != callers_.end(); ++entry) {
      const bool due = entry->revents != 0 || now >= caller->deadline;
      caller = due && serve(*caller) ? callers_.erase(caller) : std::next(caller);
    }
    if (watched[1].revents != 0) {
      accept_callers();
    }
  }
}

bool Listener::make_room() {
  // A real caller is through its handshake in a moment, so silent ones cannot keep it out.
  constexpr Duration fair_turn = 1s;
  while (descriptors_now() == Descriptors::reserved) {
    if (callers_.empty() ||
        callers_.front().deadline - Handshake::time_limit + fair_turn > Clock::now()) {
      return false;
    }
    note_refusal(callers_.front().address, "it was slow, and file descriptors are scarce");
    callers_.pop_front();
  }
  return true;
}

/// The connection stays pending, so without a pause this thread would spin.
void Listener::pause() {
  const Instant now = Clock::now();
  paused_until_ = now + 20ms;
  if (callers_.empty() && (shortage_told_ == Instant() || now - shortage_told_ > 1min)) {
    shortage_told_ = now;
    spdlog::warn(
        "new connections wait, as this process is near its limit of {} file descriptors; raise "
        "that with `ulimit -n`, or with LimitNOFILE under systemd",
        descriptor_limit());
  }
}

void Listener::accept_callers() {
  for (std::size_t i = 0; i < accepts_per_turn; ++i) {
    if (tls_ && !make_room()) {
      // Only the first turn knows that somebody is waiting.
      i == 0 ? pause() : void();
      return;
    }
    Fd socket(::accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC));
    if (!socket) {
      if (errno == EMFILE || errno == ENFILE) {
        pause();
      }
      return;
    }
    if (callers_.size() >= max_callers) {
      note_refusal(callers_.front().address, "too many connections are in their handshake");
      callers_.pop_front();
    }
    if (tls_) {
      send_without_delay(socket.get());
      Address address = remote_address(socket.get());
      callers_.push_back({std::move(socket), std::move(address)});
    } else if (is_own_user(socket.get())) {
      callers_.push_back({std::move(socket), {}});
    }
  }
}

bool Listener::serve(Caller& caller) {
  Result<bool> complete = true;
  if (Clock::now() >= caller.deadline) {
    complete = fail("it did not finish the handshake within {}",
                    format_seconds(to_seconds(Handshake::time_limit)));
  } else if (!caller.handshake) {
    complete = (tls_ ? greet_remote(caller) : greet_local(caller)).map([] { return true; });
  }
  if (complete && caller.handshake) {
    complete = caller.handshake->advance();
    if (complete.value_or(false)) {
      on_peer_(caller.handshake->take());
    }
  }
  if (!complete) {
    note_refusal(caller.address, complete.error().message);
  }
  return complete.value_or(true);
}

Result<> Listener::greet_remote(Caller& caller) {
  std::string first(1 + LocalSocket::name_size, '\0');
  const int socket = caller.socket.get();
  if (::recv(socket, first.data(), 1, MSG_PEEK | MSG_DONTWAIT) != 1 || first[0] != handover_mark) {
    caller.handshake.emplace(Connection(std::move(caller.socket), tls_), own_node_);
    return {};
  }
  if (::recv(socket, first.data(), first.size(), MSG_DONTWAIT) != std::ssize(first)) {
    return fail("it does not speak Troupe's protocol");
  }
  pb::LocalCall call;
  call.set_key(tls_->key().secret);
  send_message(TRY(connect_locally(first.substr(1))).get(), call, std::array{socket});
  return {};
}

Result<> Listener::greet_local(Caller& caller) {
  pb::LocalCall call;
  std::vector<Fd> handed_over;
  if (!receive_message(caller.socket.get(), call, &handed_over)) {
    return {};
  }
  if (handed_over.empty()) {
    on_peer_({Connection(std::move(caller.socket))});
  } else {
    caller.address = remote_address(handed_over[0].get());
    auto tls = TRY(Tls::create({call.key()}, Tls::Side::server));
    caller.handshake.emplace(Connection(std::move(handed_over[0]), std::move(tls)), own_node_);
  }
  return {};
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

Result<Peer> dial(const Address& address, const ClusterKey& key, const std::string& own_node,
                  const std::string& local_socket) {
  Fd socket = TRY(connect_to(address, Handshake::time_limit));
  if (!local_socket.empty()) {
    write_all(socket.get(), handover_mark + local_socket);
  }
  auto tls = TRY(Tls::create(key, Tls::Side::client));
  Handshake handshake(Connection(std::move(socket), std::move(tls)), own_node);
  while (!TRY(handshake.advance())) {
    wait_for(handshake.fd(), handshake.poll_events(), handshake.deadline());
  }
  return handshake.take();
}

Result<Peer> dial_locally(const std::string& local_socket) {
  Fd socket = TRY(connect_locally(local_socket));
  send_message(socket.get(), pb::LocalCall());
  return Peer{Connection(std::move(socket))};
}

}  // namespace troupe
