#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "actors/objects/object_cache.hpp"
#include "messages/actors.pb.h"
#include "messages/wire.pb.h"
#include "troupe/object.hpp"

namespace troupe {

/// One run's part of this node's object store. Any thread may use it, and all but `drop` block. A
/// simulation supplies its own.
class NodeObjects {
public:
  virtual ~NodeObjects() = default;
  [[nodiscard]] virtual const std::string& name() const = 0;
  /// Returns where other stores can fetch it.
  virtual Result<pb::PeerAddress> put(std::uint64_t object, std::string_view bytes) = 0;
  /// The same for what is in shared memory already, which must never change.
  virtual Result<pb::PeerAddress> put_file(std::uint64_t object, const Fd& file,
                                           std::uint64_t size) = 0;
  /// The same for a copy of another store's object. Nothing if that store does not have it.
  virtual Result<std::optional<pb::PeerAddress>> fetch(std::uint64_t object,
                                                       const pb::ObjectSource& source) = 0;
  /// Nothing if it is not on this node.
  virtual Result<std::optional<View>> get(std::uint64_t object) = 0;
  /// The same, without mapping it.
  virtual Result<std::optional<ObjectCache::Content>> content(std::uint64_t object) = 0;
  /// With their sizes, and the store's address.
  virtual Result<pb::StoreReply> list() = 0;
  virtual void drop(std::uint64_t object) = 0;
};

/// `join` is the first request on each connection to the store with that local socket.
std::unique_ptr<NodeObjects> open_node_objects(std::string socket, pb::StoreRequest join);

/// Asks the store at the end of a local socket for an object.
Result<std::optional<ObjectCache::Content>> get_content(int socket, std::uint64_t run,
                                                        std::uint64_t object);

/// What stands for an attempt of a run in requests to a store.
std::uint64_t objects_key(const pb::ProcessId& process);

/// For a process that is no part of the run: a large object in a store on this machine.
Result<Fd> open_object(const std::string& store, const pb::ProcessId& owner, std::uint64_t object);

Result<View> map_object(const Fd& file, std::uint64_t size);

}  // namespace troupe
