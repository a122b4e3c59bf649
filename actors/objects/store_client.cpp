#include "actors/objects/store_client.hpp"

#include <sys/mman.h>

#include <array>
#include <mutex>
#include <vector>

#include "actors/base/hash.hpp"
#include "actors/directory/letters.hpp"
#include "actors/net/frames.hpp"
#include "actors/net/sockets.hpp"
#include "messages/service.pb.h"

namespace troupe {
namespace {

Failure store_is_gone() {
  return fail(Fault::unreachable, "the node's object store does not answer");
}

pb::StoreRequest store_request(pb::StoreRequest::Kind kind, std::uint64_t run,
                               std::uint64_t object) {
  pb::StoreRequest request;
  request.set_kind(kind);
  request.set_run(run);
  request.set_object(object);
  return request;
}

class StoreClient final : public NodeObjects {
public:
  StoreClient(std::string socket, pb::StoreRequest join)
      : socket_(std::move(socket)),
        join_(std::move(join)),
        standing_(dial_store().value_or(Fd())) {}

  [[nodiscard]] const std::string& name() const override { return socket_; }

  Result<pb::PeerAddress> put(std::uint64_t object, std::string_view bytes) override {
    if (bytes.size() >= smallest_shared_object) {
      return put_file(object, TRY(memory_file("troupe-object", bytes)), bytes.size());
    }
    pb::StoreRequest request = store_request(pb::StoreRequest::PUT, join_.run(), object);
    request.set_size(bytes.size());
    request.set_bytes(std::string(bytes));
    return TRY(call(request, {})).address();
  }

  Result<pb::PeerAddress> put_file(std::uint64_t object, const Fd& file,
                                   std::uint64_t size) override {
    if (size < smallest_shared_object) {
      return put(object, size == 0 ? "" : TRY(map_object(file, size)).bytes());
    }
    pb::StoreRequest request = store_request(pb::StoreRequest::PUT, join_.run(), object);
    request.set_size(size);
    return TRY(call(request, std::array{file.get()})).address();
  }

  Result<std::optional<pb::PeerAddress>> fetch(std::uint64_t object,
                                               const pb::ObjectSource& source) override {
    pb::StoreRequest request = store_request(pb::StoreRequest::FETCH, join_.run(), object);
    request.set_size(source.size());
    *request.mutable_source() = source.store();
    const pb::StoreReply reply = TRY(call(request, {}));
    return reply.found() ? std::optional(reply.address()) : std::nullopt;
  }

  Result<std::optional<ObjectCache::Content>> content(std::uint64_t object) override {
    Fd socket = TRY(borrow());
    std::optional<ObjectCache::Content> found = TRY(get_content(socket.get(), join_.run(), object));
    give_back(std::move(socket));
    return found;
  }

  Result<std::optional<View>> get(std::uint64_t object) override {
    std::optional<ObjectCache::Content> content = TRY(this->content(object));
    if (!content) {
      return std::nullopt;
    }
    if (content->file) {
      return TRY(map_object(content->file, content->size));
    }
    const auto bytes = std::make_shared<const std::string>(std::move(content->bytes));
    return View(*bytes, bytes);
  }

  Result<pb::StoreReply> list() override {
    return call(store_request(pb::StoreRequest::LIST, join_.run(), 0), {});
  }

  void drop(std::uint64_t object) override {
    const std::scoped_lock lock(mutex_);
    send_message(standing_.get(), store_request(pb::StoreRequest::DROP, join_.run(), object));
  }

private:
  [[nodiscard]] Result<Fd> dial_store() const {
    Result<Fd> socket = connect_locally(socket_);
    if (!socket || !send_message(socket->get(), pb::LocalCall()) ||
        !send_message(socket->get(), join_)) {
      return store_is_gone();
    }
    return socket;
  }

  /// Each thread has a connection to itself, since a fetch may take minutes.
  Result<Fd> borrow() {
    const std::scoped_lock lock(mutex_);
    if (idle_.empty()) {
      return dial_store();
    }
    Fd socket = std::move(idle_.back());
    idle_.pop_back();
    return socket;
  }

  void give_back(Fd socket) {
    constexpr std::size_t most_idle = 4;
    if (const std::scoped_lock lock(mutex_); idle_.size() < most_idle) {
      idle_.push_back(std::move(socket));
    }
  }

  Result<pb::StoreReply> call(const pb::StoreRequest& request, std::span<const int> descriptors) {
    Fd socket = TRY(borrow());
    pb::StoreReply reply;
    if (!send_message(socket.get(), request, descriptors) ||
        !receive_message(socket.get(), reply)) {
      return store_is_gone();
    }
    give_back(std::move(socket));
    return reply.has_error() ? Failure(as_error(reply.error())) : Result<pb::StoreReply>(reply);
  }

  std::string socket_;
  pb::StoreRequest join_;
  /// Open for as long as this process lives, so that the store keeps the run's objects.
  Fd standing_;
  std::mutex mutex_;
  std::vector<Fd> idle_;
};

}  // namespace

std::unique_ptr<NodeObjects> open_node_objects(std::string socket, pb::StoreRequest join) {
  return std::make_unique<StoreClient>(std::move(socket), std::move(join));
}

Result<std::optional<ObjectCache::Content>> get_content(int socket, std::uint64_t run,
                                                        std::uint64_t object) {
  pb::StoreReply reply;
  std::vector<Fd> received;
  if (!send_message(socket, store_request(pb::StoreRequest::GET, run, object)) ||
      !receive_message(socket, reply, &received)) {
    return store_is_gone();
  }
  if (!reply.found()) {
    return std::nullopt;
  }
  if (received.empty() && reply.bytes().size() != reply.size()) {
    return fail("this process has run out of descriptors");
  }
  return ObjectCache::Content{reply.size(), std::move(*reply.mutable_bytes()),
                              received.empty() ? Fd() : std::move(received[0])};
}

std::uint64_t objects_key(const pb::ProcessId& process) {
  return fingerprint(fmt::format("{} {}", process.run(), process.attempt()));
}

Result<Fd> open_object(const std::string& store, const pb::ProcessId& owner, std::uint64_t object) {
  const Result<Fd> socket = connect_locally(store);
  if (!socket || !send_message(socket->get(), pb::LocalCall())) {
    return store_is_gone();
  }
  std::optional<ObjectCache::Content> content =
      TRY(get_content(socket->get(), objects_key(owner), object));
  return content && content->file ? Result<Fd>(std::move(content->file))
                                  : fail("the object is gone");
}

Result<View> map_object(const Fd& file, std::uint64_t size) {
  void* start = ::mmap(nullptr, size, PROT_READ, MAP_SHARED, file.get(), 0);
  if (start == MAP_FAILED) {
    return system_failure("cannot map an object");
  }
  return View({static_cast<const char*>(start), size},
              std::shared_ptr<void>(start, [size](void* mapped) { ::munmap(mapped, size); }));
}

}  // namespace troupe
