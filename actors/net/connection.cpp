#include "actors/net/connection.hpp"

#include <fcntl.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <new>

namespace troupe {
namespace {

constexpr std::string_view identity = "troupe";

unsigned copy_key(SSL* session, unsigned char* out, unsigned room) {
  const auto* tls = static_cast<const Tls*>(SSL_CTX_get_app_data(SSL_get_SSL_CTX(session)));
  const std::string& secret = tls->key().secret;
  if (secret.size() > room) {
    return 0;
  }
  std::ranges::copy(secret, out);
  return static_cast<unsigned>(secret.size());
}

unsigned offer_key(SSL* session, const char* /*hint*/, char* name, unsigned name_room,
                   unsigned char* key, unsigned key_room) {
  if (name_room <= identity.size()) {
    return 0;
  }
  *std::ranges::copy(identity, name).out = '\0';
  return copy_key(session, key, key_room);
}

unsigned look_up_key(SSL* session, const char* name, unsigned char* key, unsigned key_room) {
  return name != nullptr && name == identity ? copy_key(session, key, key_room) : 0;
}

Connection::Io socket_result(ssize_t count, Connection::State blocked) {
  if (count > 0) {
    return {Connection::State::ok, static_cast<std::size_t>(count)};
  }
  return {count < 0 && (errno == EAGAIN || errno == EINTR) ? blocked : Connection::State::closed};
}

}  // namespace

Tls::Tls(ClusterKey key, Side side)
    : key_(std::move(key)), side_(side), context_(SSL_CTX_new(TLS_method())) {}

Tls::~Tls() { SSL_CTX_free(context_); }

Result<std::shared_ptr<const Tls>> Tls::create(ClusterKey key, Side side) {
  auto tls = std::make_shared<Tls>(std::move(key), side);
  SSL_CTX* context = tls->context_;
  if (context == nullptr || SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) != 1 ||
      SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256") != 1) {
    return fail("OpenSSL cannot provide TLS 1.3");
  }
  SSL_CTX_set_app_data(context, tls.get());
  SSL_CTX_set_psk_client_callback(context, offer_key);
  SSL_CTX_set_psk_server_callback(context, look_up_key);
  // No certificate is trusted, so a server that offers one instead of the key fails.
  SSL_CTX_set_verify(context, side == Side::client ? SSL_VERIFY_PEER : SSL_VERIFY_NONE, nullptr);
  SSL_CTX_set_num_tickets(context, 0);
  SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
  SSL_CTX_set_options(context, SSL_OP_IGNORE_UNEXPECTED_EOF);
  SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER |
                                SSL_MODE_RELEASE_BUFFERS);
  return tls;
}

void Connection::FreeSession::operator()(SSL* session) const { SSL_free(session); }

Connection::Connection(Fd socket, std::shared_ptr<const Tls> tls)
    : socket_(std::move(socket)), tls_(std::move(tls)) {
  ::fcntl(fd(), F_SETFL, ::fcntl(fd(), F_GETFL) | O_NONBLOCK);
  if (!tls_) {
    return;
  }
  session_.reset(SSL_new(tls_->context_));
  if (!session_ || SSL_set_fd(session_.get(), fd()) != 1) {
    throw std::bad_alloc();
  }
  (tls_->side_ == Tls::Side::server ? SSL_set_accept_state : SSL_set_connect_state)(session_.get());
}

Connection::State Connection::state_after(int result) const {
  const int error = SSL_get_error(session_.get(), result);
  // The error queue belongs to the thread. An entry left in it would fail the next, healthy link.
  ERR_clear_error();
  switch (error) {
    case SSL_ERROR_NONE:
      return State::ok;
    case SSL_ERROR_WANT_READ:
      return State::wants_read;
    case SSL_ERROR_WANT_WRITE:
      return State::wants_write;
    case SSL_ERROR_SSL:
      return State::refused;
    default:
      return State::closed;
  }
}

Connection::State Connection::authenticate() {
  const State state = state_after(SSL_do_handshake(session_.get()));
  // OpenSSL reports a handshake that used the pre-shared key as a reused session.
  return state == State::ok && SSL_session_reused(session_.get()) != 1 ? State::refused : state;
}

Connection::Io Connection::read(std::span<char> buffer) {
  if (!session_) {
    return socket_result(::recv(fd(), buffer.data(), buffer.size(), 0), State::wants_read);
  }
  std::size_t count = 0;
  const int result = SSL_read_ex(session_.get(), buffer.data(), buffer.size(), &count);
  return {result == 1 ? State::ok : state_after(result), count};
}

Connection::Io Connection::write(std::span<const char> bytes) {
  if (!session_) {
    return socket_result(::send(fd(), bytes.data(), bytes.size(), MSG_NOSIGNAL),
                         State::wants_write);
  }
  std::size_t count = 0;
  const int result = SSL_write_ex(session_.get(), bytes.data(), bytes.size(), &count);
  return {result == 1 ? State::ok : state_after(result), count};
}

void Connection::read_ahead() {
  if (session_) {
    SSL_set_read_ahead(session_.get(), 1);
  }
}

bool Connection::has_buffered_input() const {
  return session_ && SSL_has_pending(session_.get()) == 1;
}

}  // namespace troupe
