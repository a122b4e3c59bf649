#pragma once

#include <optional>

#include "messages/jobs.pb.h"
#include "troupe/time.hpp"

namespace troupe {

/// Decides when a node checks its health, and which findings its coordinator should hear of.
class HealthWatch {
public:
  static constexpr Duration interval = 2s;

  /// Troupe has failed to start or to run a process here, so the next check is thorough.
  void suspect() { suspected_ = true; }
  /// Nothing while a check is under way. Otherwise one begins, and this says whether it is
  /// thorough.
  std::optional<bool> begin_check(Instant now) {
    if (began_) {
      return std::nullopt;
    }
    began_ = now;
    return std::exchange(suspected_, false) || !health_.trouble().empty();
  }

  // These two return whether there is news.
  bool end_check(const pb::NodeHealth& found) {
    began_.reset();
    // The free space changes all the time.
    const auto [less, more] = std::minmax({found.disk(), health_.disk()});
    const bool news = found.trouble() != health_.trouble() || more - less > more / 20;
    health_ = news ? found : health_;
    return news;
  }
  bool note_time(Instant now) {
    const bool stuck = began_ && now - *began_ > longest_check && health_.trouble().empty();
    if (stuck) {
      health_.set_trouble("its folder does not answer");
    }
    return stuck;
  }

  [[nodiscard]] const pb::NodeHealth& health() const { return health_; }
  [[nodiscard]] bool is_suspected() const { return suspected_; }

private:
  static constexpr Duration longest_check = 30s;

  pb::NodeHealth health_;
  std::optional<Instant> began_;
  bool suspected_ = false;
};

}  // namespace troupe
