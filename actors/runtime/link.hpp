#pragma once

#include <caf/io/scribe.hpp>

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "actors/runtime/caf.hpp"

namespace troupe {

/// A byte stream to one other node, as CAF's protocol broker sees it. This class cuts the stream
/// into frames and enforces the limits; subclasses move the bytes. It lives on the network thread.
class Link : public caf::io::scribe {
public:
  /// Several times the largest honest message. Anything larger travels in chunks.
  static constexpr std::size_t max_frame_size = std::size_t{16} << 20;
  /// A trainer gets the whole checkpoint that it resumes from the coordinator on its own machine.
  static constexpr std::size_t max_local_frame_size = std::size_t{2} << 30;

  /// `peer_node` is empty on a local socket.
  Link(caf::execution_unit& network, std::string peer_node);

  [[nodiscard]] const std::string& peer_node() const { return peer_node_; }

  [[nodiscard]] std::size_t frame_limit() const {
    return peer_node_.empty() ? max_local_frame_size : max_frame_size;
  }

  /// Counts one heartbeat interval, and returns how many have passed since the last byte came.
  /// Counting ticks, not time, means that a process that was itself paused blames nobody.
  unsigned count_silence() { return ++silent_ticks_; }

  /// Whether the process at the other end is on this machine, and a debugger is attached to it.
  [[nodiscard]] virtual bool is_being_debugged() const { return false; }

  /// Ends the link at once. Actors on either side see each other go down.
  void cut() { detach(&network_, true); }

  void configure_read(caf::io::receive_policy::config policy) override;
  void ack_writes(bool /*enable*/) override {}
  std::vector<char>& wr_buf() override { return outgoing_; }
  std::vector<char>& rd_buf() override { return frame_; }
  void graceful_shutdown() override { detach(&network_, false); }
  [[nodiscard]] std::string addr() const override { return peer_node_; }
  [[nodiscard]] std::uint16_t port() const override { return 0; }

protected:
  /// Hands the broker every frame that `bytes` completes.
  void receive(std::span<const char> bytes);

private:
  caf::execution_unit& network_;
  std::string peer_node_;
  std::vector<char> outgoing_;
  std::vector<char> frame_;
  std::size_t frame_size_ = 0;
  bool header_is_next_ = true;
  unsigned silent_ticks_ = 0;
};

using LinkPtr = caf::intrusive_ptr<Link>;

}  // namespace troupe
