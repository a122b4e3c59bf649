#include <sys/socket.h>

#include "actors/net/frames.hpp"
#include "actors/net/sockets.hpp"
#include "actors/objects/object_server.hpp"
#include "actors/objects/store_client.hpp"
#include "messages/service.pb.h"
#include "tests/fuzz/targets/targets.hpp"

namespace troupe::fuzz {

/// The input is a row of StoreRequests, each after one byte with its size. Whatever they were, the
/// store must then still keep an object and give it back.
void fuzz_store(std::string_view input) {
  constexpr std::uint64_t run = 1;
  static const std::string store =
      start_object_server(std::filesystem::temp_directory_path()).value();
  pb::StoreRequest join;
  join.set_run(run);
  static const std::unique_ptr<NodeObjects> objects = open_node_objects(store, join);

  const Fd socket = connect_locally(store).value();
  send_message(socket.get(), pb::LocalCall());
  while (!input.empty()) {
    const std::string_view bytes = input.substr(1, static_cast<unsigned char>(input.front()));
    input.remove_prefix(1 + bytes.size());
    pb::StoreRequest request;
    request.ParsePartialFromArray(bytes.data(), static_cast<int>(bytes.size()));
    // No input may make the store dial or listen anywhere but at its own socket.
    request.clear_host();
    request.clear_coordinator();
    request.mutable_source()->Clear();
    request.mutable_source()->set_socket(store);
    request.set_run(run);
    send_message(socket.get(), request);
  }
  ::shutdown(socket.get(), SHUT_WR);
  for (pb::StoreReply reply; receive_message(socket.get(), reply);) {
    require(!reply.found() || reply.bytes().size() == reply.size(), "an object has its size");
  }

  const pb::StoreReply stock = objects->list().value();
  for (const auto& [object, size] : stock.sizes()) {
    objects->drop(object);
  }
  static std::uint64_t object = 0x5eed'0000'0000;
  require(objects->put(++object, "kept").has_value(), "the store takes an object");
  require(objects->get(object).value().value_or(View("", nullptr)).bytes() == "kept",
          "the store gives it back");
}

}  // namespace troupe::fuzz
