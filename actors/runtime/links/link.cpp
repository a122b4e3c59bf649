#include "actors/runtime/links/link.hpp"

#include <spdlog/spdlog.h>
#include <caf/binary_deserializer.hpp>
#include <caf/io/basp/header.hpp>

#include <atomic>

#include "actors/base/text.hpp"

namespace troupe {
namespace {

// CAF names a connection after its descriptor, which the next one may reuse before the broker has
// cleaned up after the last.
caf::io::connection_handle unique_handle() {
  static std::atomic<std::int64_t> count = 0;
  return caf::io::connection_handle::from_int(++count);
}

}  // namespace

Link::Link(caf::execution_unit& network, std::string peer_node)
    : scribe(unique_handle()), network_(network), peer_node_(std::move(peer_node)) {}

void Link::configure_read(caf::io::receive_policy::config policy) {
  const bool first = frame_size_ == 0;
  frame_size_ = policy.second;
  if (first) {
    add_to_loop();
  }
}

void Link::receive(std::span<const char> bytes) {
  silent_ticks_ = 0;
  while (!bytes.empty() && !detached()) {
    const std::size_t count = std::min(bytes.size(), frame_size_ - frame_.size());
    frame_.insert(frame_.end(), bytes.data(), bytes.data() + count);
    bytes = bytes.subspan(count);
    if (frame_.size() < frame_size_) {
      return;
    }
    caf::io::basp::header header{};
    if (header_is_next_) {
      std::ignore = caf::binary_deserializer(nullptr, frame_.data(), frame_.size())(header);
      // CAF would read the payload regardless.
      if (header.payload_len == 0 && !caf::io::basp::is_heartbeat(header)) {
        spdlog::warn("dropped a peer that sent an empty frame");
        cut();
        return;
      }
    }
    header_is_next_ = header.payload_len == 0;
    consume(&network_, frame_.data(), frame_.size());
    frame_.clear();
    if (frame_size_ > frame_limit()) {
      spdlog::warn("dropped a peer that announced a frame of {}; the limit is {}",
                   format_bytes(frame_size_), format_bytes(frame_limit()));
      cut();
    }
  }
}

}  // namespace troupe
