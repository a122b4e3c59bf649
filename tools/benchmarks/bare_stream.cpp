// The limit for a large object's transfer: 1 GiB over the same TLS, from one buffer into another.
//
//   bare_stream HOST         prints a port, and sends to whoever connects
//   bare_stream HOST PORT    prints the seconds that it takes to read from there

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>

#include <vector>

#include "actors/net/connection.hpp"
#include "actors/net/sockets.hpp"

namespace troupe {
namespace {

Result<> stream(const std::string& host, const char* port) {
  const bool sends = port == nullptr;
  Fd socket;
  if (sends) {
    const Fd listener = TRY(listen_on({host, 0}));
    fmt::print("{}\n", local_address(listener.get()).port);
    std::ignore = std::fflush(stdout);
    wait_for(listener.get(), POLLIN, Clock::now() + 1min);
    socket = Fd(::accept(listener.get(), nullptr, nullptr));
  } else {
    socket = TRY(connect_to(TRY(Address::parse(host + ":" + port)), 5s));
  }

  const auto side = sends ? Tls::Side::server : Tls::Side::client;
  Connection connection(std::move(socket), TRY(Tls::create({std::string(32, 'k')}, side)));
  ::fcntl(connection.fd(), F_SETFL, 0);
  connection.authenticate();
  connection.read_ahead();

  std::vector<char> buffer(std::size_t{256} << 10);
  const Instant start = Clock::now();
  for (std::size_t left = std::size_t{1} << 30; left > 0;) {
    const std::span piece(buffer.data(), std::min(left, buffer.size()));
    const auto [state, count] = sends ? connection.write(piece) : connection.read(piece);
    if (state != Connection::State::ok) {
      return fail("the connection broke");
    }
    left -= count;
  }
  fmt::print("{}\n", to_seconds(Clock::now() - start));
  // Closing a socket early could reset the connection, with bytes still under way.
  if (sends) {
    connection.read(buffer);
  }
  return {};
}

}  // namespace
}  // namespace troupe

int main(int argc, char** argv) {
  const troupe::Result<> done =
      argc < 2 ? troupe::fail("usage: bare_stream HOST [PORT]") : troupe::stream(argv[1], argv[2]);
  if (!done) {
    fmt::print(stderr, "{}\n", done.error().message);
  }
  return done ? 0 : 1;
}
