#include "actors/runtime/link.hpp"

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

/// What CAF would crash on, as it takes the header's word for what the payload holds.
std::string_view flaw_of(const caf::io::basp::header& header) {
  using Operation = caf::io::basp::message_type;
  if (header.payload_len == 0 && header.operation != Operation::heartbeat) {
    return "an empty frame";
  }
  const bool is_message = header.operation == Operation::direct_message ||
                          header.operation == Operation::routed_message;
  return is_message && caf::make_message_id(header.operation_data).is_stream_message()
             ? "part of a stream, which no actor here uses"
             : "";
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
      if (const std::string_view flaw = flaw_of(header); !flaw.empty()) {
        spdlog::warn("dropped a peer that sent {}", flaw);
        cut();
        return;
      }
    }
    header_is_next_ = header.payload_len == 0;
    consume(&network_, frame_.data(), frame_.size());
    frame_.clear();
    if (frame_.capacity() > 2 * max_frame_size) {
      frame_.shrink_to_fit();
    }
    if (frame_size_ > frame_limit()) {
      spdlog::warn("dropped a peer that announced a frame of {}; the limit is {}",
                   format_bytes(frame_size_), format_bytes(frame_limit()));
      cut();
    }
  }
}

}  // namespace troupe
