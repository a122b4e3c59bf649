#include "actors/host/stream.hpp"

#include <algorithm>
#include <utility>

namespace troupe {
namespace {

constexpr std::size_t most_in_flight = 8 * Stream::piece_size;
constexpr std::size_t envelope_overhead = 64;
constexpr unsigned ticks_between_probes = 10;

}  // namespace

void Stream::add(std::string mail) {
  std::size_t start = 0;
  for (; mail.size() - start > piece_size; start += piece_size) {
    pieces_.push_back({mail.substr(start, piece_size), true});
  }
  pieces_.push_back({start == 0 ? std::move(mail) : mail.substr(start), false});
}

std::optional<pb::Envelope> Stream::next() {
  const bool has_piece =
      sent_ - acknowledged_ < pieces_.size() && bytes_in_flight_ < most_in_flight;
  if (!has_piece && !receipt_due_ && !probe_due_) {
    return std::nullopt;
  }
  pb::Envelope envelope;
  envelope.set_sequence(sent_);
  envelope.set_received(received_);
  envelope.set_missed(std::exchange(missed_, false));
  envelope.set_probe(std::exchange(probe_due_, false));
  receipt_due_ = false;
  bytes_owed_ = 0;
  if (has_piece) {
    const Piece& piece = pieces_[sent_++ - acknowledged_];
    envelope.set_body(piece.body);
    envelope.set_continued(piece.continued);
    bytes_in_flight_ += piece.body.size() + envelope_overhead;
  }
  return envelope;
}

std::optional<std::string> Stream::accept(pb::Envelope& envelope) {
  for (; acknowledged_ < envelope.received() && !pieces_.empty(); ++acknowledged_) {
    bytes_in_flight_ -= acknowledged_ < sent_ ? pieces_.front().body.size() + envelope_overhead : 0;
    pieces_.pop_front();
    silent_ticks_ = 0;
  }
  sent_ = std::max(sent_, acknowledged_);
  if (envelope.missed()) {
    rewind();
  }

  receipt_due_ |= envelope.probe();
  if (envelope.sequence() > received_ &&
      (std::exchange(told_of_gap_at_, received_) != received_ || envelope.probe())) {
    receipt_due_ = missed_ = true;
  }
  if (envelope.body().empty()) {
    return std::nullopt;
  }
  bytes_owed_ += envelope.body().size() + envelope_overhead;
  receipt_due_ |= bytes_owed_ >= piece_size;
  if (envelope.sequence() != received_) {
    return std::nullopt;
  }
  ++received_;
  unfinished_.empty() ? unfinished_.swap(*envelope.mutable_body())
                      : void(unfinished_ += envelope.body());
  return envelope.continued() ? std::nullopt : std::optional(std::exchange(unfinished_, {}));
}

void Stream::rewind() {
  sent_ = acknowledged_;
  bytes_in_flight_ = 0;
  receipt_due_ = true;
}

void Stream::tick() {
  receipt_due_ |= bytes_owed_ > 0;
  silent_ticks_ = sent_ > acknowledged_ ? silent_ticks_ + 1 : 0;
  probe_due_ |= silent_ticks_ > 0 && silent_ticks_ % ticks_between_probes == 0;
}

}  // namespace troupe
