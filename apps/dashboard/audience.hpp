#pragma once

#include <condition_variable>
#include <map>
#include <mutex>
#include <string>

#include "troupe/time.hpp"

namespace troupe {

/// The pages that are open on a process that will end. Each keeps asking whether the end has come.
/// When it has, the page draws the final state, and says that it leaves. Any thread may call this.
class Audience {
public:
  /// Call these two around each answer.
  void begin_answer() { note_answers(1); }
  void end_answer() { note_answers(-1); }

  /// Returns whether the end has come, at once if it has, and else after a moment.
  bool await_end(const std::string& page) {
    std::unique_lock lock(mutex_);
    forget_silent_pages();
    pages_[page] = Clock::now();
    return changed_.wait_for(lock, 1s, [this] { return ended_; });
  }

  void leave(const std::string& page) {
    const std::scoped_lock lock(mutex_);
    pages_.erase(page);
  }

  /// Announces the end, and waits until each page has left or has fallen silent.
  void linger() {
    constexpr Duration longest_wait = 30s;
    constexpr Duration writing_time = 50ms;
    std::unique_lock lock(mutex_);
    forget_silent_pages();
    ended_ = true;
    changed_.notify_all();
    const auto wait_while = [&](Duration limit, const auto& is_needed) {
      for (const Instant start = Clock::now(); is_needed() && Clock::now() - start < limit;) {
        changed_.wait_for(lock, writing_time);
      }
    };
    const auto has_answered_within = [&](Duration time) {
      return answering_ > 0 || Clock::now() - last_answer_ < time;
    };
    wait_while(longest_wait, [&] { return !pages_.empty() && has_answered_within(silence); });
    // The library writes an answer after it has been made, and does not say when it is done.
    wait_while(2s, [&] { return has_answered_within(writing_time); });
  }

private:
  /// A browser that was killed cannot say that it leaves. One on a busy machine may be this slow.
  static constexpr Duration silence = 10s;

  void forget_silent_pages() {
    std::erase_if(pages_, [](const auto& page) { return Clock::now() - page.second > silence; });
  }

  void note_answers(int change) {
    const std::scoped_lock lock(mutex_);
    answering_ += change;
    last_answer_ = Clock::now();
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  /// When each last asked.
  std::map<std::string, Instant> pages_;
  int answering_ = 0;
  Instant last_answer_ = Clock::now() - 1h;
  bool ended_ = false;
};

}  // namespace troupe
