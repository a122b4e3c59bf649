#include "actors/objects/object_server.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>

#include <array>
#include <condition_variable>
#include <thread>

#include "actors/base/hash.hpp"
#include "actors/directory/letters.hpp"
#include "actors/net/frames.hpp"
#include "actors/objects/object_cache.hpp"
#include "actors/objects/peer_address.hpp"
#include "actors/objects/store_client.hpp"

namespace troupe {
namespace {

using Content = ObjectCache::Content;

/// A run's objects outlast its last process here by this long: its replacement may be starting.
constexpr Duration object_grace = 30s;
constexpr Duration longest_stall = 20s;
constexpr std::size_t transfer_piece = std::size_t{256} << 10;
/// In place of an object's size.
constexpr std::uint64_t no_such_object = UINT64_MAX;

/// Reads or writes all of `bytes`, as `step` does some of them.
template <class Byte, class Step>
Result<> move_all(const Connection& connection, std::span<Byte> bytes, const Step& step) {
  while (!bytes.empty()) {
    const auto [state, count] = step(bytes);
    bytes = bytes.subspan(count);
    const short awaited = state == Connection::State::wants_write ? POLLOUT : POLLIN;
    if (state == Connection::State::closed || state == Connection::State::refused ||
        (state != Connection::State::ok &&
         !wait_for(connection.fd(), awaited, Clock::now() + longest_stall))) {
      return fail(Fault::unreachable, "the connection between the stores broke");
    }
  }
  return {};
}

Result<> read_exactly(Connection& connection, void* bytes, std::size_t size) {
  return move_all(connection, std::span(static_cast<char*>(bytes), size),
                  [&](std::span<char> rest) { return connection.read(rest); });
}

Result<> write_exactly(Connection& connection, const void* bytes, std::size_t size) {
  return move_all(connection, std::span(static_cast<const char*>(bytes), size),
                  [&](std::span<const char> rest) { return connection.write(rest); });
}

class ObjectServer {
public:
  ObjectServer(const Path& folder, ObjectCache::Limits limits, LocalSocket socket)
      : cache_(folder, limits), name_(socket.name), local_(listen(std::move(socket.fd), nullptr)) {}

  [[nodiscard]] const std::string& name() const { return name_; }

private:
  std::unique_ptr<Listener> listen(Fd socket, std::shared_ptr<const Tls> tls) {
    return std::make_unique<Listener>(std::move(socket), std::move(tls), name_, [this](Peer peer) {
      std::thread([this, caller = std::move(peer)]() mutable {
        std::ignore = without_throwing([&] {
          return caller.node.empty() ? serve_process(caller.connection.fd())
                                     : serve_store(caller.connection);
        });
      }).detach();
    });
  }

  // ---- Processes on this machine

  Result<> serve_process(int socket) {
    ::fcntl(socket, F_SETFL, 0);
    std::optional<pb::StoreRequest> joined;
    std::vector<Fd> received;
    for (pb::StoreRequest request; receive_message(socket, request, &received); received.clear()) {
      const ObjectCache::Key key{request.run(), request.object()};
      if (request.kind() == pb::StoreRequest::JOIN && !joined) {
        const std::scoped_lock lock(mutex_);
        ++connections_[joined.emplace(request).run()];
      } else if (request.kind() == pb::StoreRequest::DROP) {
        cache_.drop(key);
      } else if (request.kind() == pb::StoreRequest::GET) {
        hand_out(socket, cache_.find(key));
      } else if (joined) {
        pb::StoreReply reply;
        if (const Result<> done = carry_out(request, received, *joined, reply); !done) {
          *reply.mutable_error() = as_trouble(done.error());
        }
        send_message(socket, reply);
      }
    }
    if (joined) {
      leave(joined->run());
    }
    return {};
  }

  static void hand_out(int socket, const std::shared_ptr<const Content>& content) {
    pb::StoreReply reply;
    std::vector<int> descriptors;
    if (content) {
      reply.set_found(true);
      reply.set_size(content->size);
      reply.set_bytes(content->bytes);
      descriptors.resize(content->file ? 1 : 0, content->file.get());
    }
    send_message(socket, reply, descriptors);
  }

  Result<> carry_out(pb::StoreRequest& request, std::vector<Fd>& received,
                     const pb::StoreRequest& joined, pb::StoreReply& reply) {
    std::optional<Content> content;
    if (request.kind() == pb::StoreRequest::LIST) {
      const auto sizes = cache_.sizes(request.run());
      reply.mutable_sizes()->insert(sizes.begin(), sizes.end());
    } else if (request.kind() == pb::StoreRequest::FETCH) {
      TRY(cache_.check_room(request.size()));
      content = TRY(fetch(request, joined.coordinator()));
    } else if (received.empty() && request.bytes().size() != request.size()) {
      return fail("the node has run out of descriptors");
    } else {
      content = {request.size(), std::move(*request.mutable_bytes()),
                 received.empty() ? Fd() : std::move(received[0])};
    }
    reply.set_found(content.has_value());
    *reply.mutable_address() = open_port(joined);
    return content ? cache_.add({request.run(), request.object()}, std::move(*content))
                   : Result<>();
  }

  void leave(std::uint64_t run) {
    std::unique_lock lock(mutex_);
    const std::uint64_t departure = departures_[run] = ++all_departures_;
    if (--connections_[run] > 0) {
      return;
    }
    lock.unlock();
    std::this_thread::sleep_for(object_grace);
    lock.lock();
    if (departures_.contains(run) && departures_[run] == departure && connections_[run] == 0) {
      cache_.drop_run(run);
      connections_.erase(run);
      departures_.erase(run);
    }
  }

  // ---- Other nodes

  /// If the port cannot be opened, other nodes get this one's objects through the run's hosts.
  pb::PeerAddress open_port(const pb::StoreRequest& joined) {
    const std::scoped_lock lock(mutex_);
    address_.set_socket(name_);
    if (const std::string& key = joined.coordinator().key();
        !key.empty() && key != address_.key()) {
      remote_ = listen_for_peers(joined.host(), key, address_,
                                 std::bind_front(&ObjectServer::listen, this))
                    .value_or(nullptr);
    }
    return address_;
  }

  Result<> serve_store(Connection& connection) {
    std::array<std::uint64_t, 2> wanted{};
    TRY(read_exactly(connection, wanted.data(), sizeof wanted));
    const std::shared_ptr<const Content> content = cache_.find({wanted[0], wanted[1]});
    TRY(write_exactly(connection, content ? &content->size : &no_such_object,
                      sizeof no_such_object));
    if (!content) {
      return {};
    }
    const View view = content->file ? TRY(map_object(content->file, content->size))
                                    : View(content->bytes, nullptr);
    return write_exactly(connection, view.bytes().data(), view.bytes().size());
  }

  Result<std::optional<Content>> fetch(const pb::StoreRequest& request,
                                       const pb::PeerAddress& coordinator) {
    Result<Peer> source = dial_peer(request.source(), coordinator, name_);
    if (!source) {
      return fail(Fault::unreachable, "{}", source.error().message);
    }
    Connection& connection = source->connection;
    if (source->node.empty()) {
      // Another node on this machine, with which the memory can be shared.
      ::fcntl(connection.fd(), F_SETFL, 0);
      return get_content(connection.fd(), request.run(), request.object());
    }
    const std::array wanted{request.run(), request.object()};
    TRY(write_exactly(connection, wanted.data(), sizeof wanted));
    connection.read_ahead();
    Content content;
    TRY(read_exactly(connection, &content.size, sizeof content.size));
    if (content.size != request.size()) {
      return std::nullopt;
    }
    if (content.size < smallest_shared_object) {
      content.bytes.resize(content.size);
      TRY(read_exactly(connection, content.bytes.data(), content.size));
      return content;
    }
    content.file = TRY(memory_file("troupe-object"));
    std::vector<char> piece(transfer_piece);
    for (std::uint64_t left = content.size; left > 0; left -= piece.size()) {
      piece.resize(std::min<std::uint64_t>(left, piece.size()));
      TRY(read_exactly(connection, piece.data(), piece.size()));
      if (!write_all(content.file.get(), {piece.data(), piece.size()})) {
        return system_failure("cannot fill shared memory");
      }
    }
    return content;
  }

  ObjectCache cache_;
  std::string name_;
  std::mutex mutex_;
  /// By run: how many connections it has, and the number of the latest one to close.
  std::map<std::uint64_t, unsigned> connections_;
  std::map<std::uint64_t, std::uint64_t> departures_;
  std::uint64_t all_departures_ = 0;
  pb::PeerAddress address_;
  std::unique_ptr<Listener> remote_;
  std::unique_ptr<Listener> local_;
};

}  // namespace

Result<std::string> start_object_server(const Path& spill_folder) {
  static std::mutex mutex;
  // Never destroyed, as its threads are not joined.
  static ObjectServer* server = nullptr;
  const std::scoped_lock lock(mutex);
  if (server == nullptr) {
    const ObjectCache::Limits limits = TRY(ObjectCache::Limits::of_this_machine());
    LocalSocket socket = TRY(listen_locally());
    server = new ObjectServer(spill_folder, limits, std::move(socket));
  }
  return server->name();
}

}  // namespace troupe
