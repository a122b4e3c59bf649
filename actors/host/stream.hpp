#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string>

#include "messages/wire.pb.h"

namespace troupe {

/// Both directions of the mail between two hosts. Each piece of mail arrives once and in order,
/// even if the envelopes change their route, or some are lost with a link.
class Stream {
public:
  /// An envelope holds at most this much, so that heartbeats get through between two of them.
  static constexpr std::size_t piece_size = std::size_t{1} << 20;

  void add(std::string mail);
  /// The next envelope to send, if there is one and the receiver has room for it.
  std::optional<pb::Envelope> next();
  /// Returns the mail that this envelope completes.
  std::optional<std::string> accept(pb::Envelope& envelope);
  /// Sends again all that has not been acknowledged, as the route has changed.
  void rewind();
  /// Call this ten times a second.
  void tick();

  [[nodiscard]] bool has_undelivered() const { return !pieces_.empty(); }

private:
  struct Piece {
    std::string body;
    bool continued;
  };

  /// Those that have not been acknowledged. The first has the number `acknowledged_`.
  std::deque<Piece> pieces_;
  std::uint64_t acknowledged_ = 0;
  std::uint64_t sent_ = 0;
  std::size_t bytes_in_flight_ = 0;
  unsigned silent_ticks_ = 0;
  bool probe_due_ = false;

  std::uint64_t received_ = 0;
  std::string unfinished_;
  /// Of the pieces that have come since the last acknowledgement, each counted with its envelope.
  std::size_t bytes_owed_ = 0;
  bool receipt_due_ = false;
  bool missed_ = false;
  /// The count at which the sender was last told of a gap, which all envelopes behind it show too.
  std::optional<std::uint64_t> told_of_gap_at_;
};

}  // namespace troupe
