#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstring>
#include <memory>
#include <span>

#include "actors/base/files.hpp"

namespace troupe {

/// Memory shared with the interpreter; _objective.py lays it out the same way. Python works
/// through many vectors for one request, and notes its progress here. So an evaluation costs no
/// system call, yet a crash or a timeout is pinned on the right one.
class Exchange {
public:
  static Result<std::unique_ptr<Exchange>> create(std::size_t dimension) {
    constexpr std::size_t preferred_floats = std::size_t{1} << 20;
    auto exchange = std::make_unique<Exchange>(
        dimension, std::clamp<std::size_t>(preferred_floats / dimension, 1, 256));
    const int fd = exchange->memory_.get();
    void* base = fd >= 0 && ::ftruncate(fd, static_cast<off_t>(exchange->size())) == 0
                     ? ::mmap(nullptr, exchange->size(), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0)
                     : MAP_FAILED;
    if (base == MAP_FAILED) {
      return system_failure("cannot create shared memory");
    }
    exchange->words_ = static_cast<std::int64_t*>(base);
    return exchange;
  }

  Exchange(std::size_t dimension, std::size_t slots) : dimension_(dimension), slots_(slots) {}
  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;
  ~Exchange() {
    if (words_ != nullptr) {
      ::munmap(words_, size());
    }
  }

  [[nodiscard]] int fd() const { return memory_.get(); }
  [[nodiscard]] std::size_t slots() const { return slots_; }

  void begin() {
    words_[0] = 0;
    words_[1] = std::chrono::nanoseconds(Clock::now().time_since_epoch()).count();
  }
  [[nodiscard]] std::size_t finished() const { return static_cast<std::size_t>(word(0)); }
  /// When the current evaluation began. Python's monotonic clock is ours.
  [[nodiscard]] Instant started() const { return Instant(std::chrono::nanoseconds(word(1))); }

  void set_seed(std::size_t slot, std::uint32_t seed) { words_[2 + slot] = seed; }
  [[nodiscard]] double reward(std::size_t slot) const {
    return std::bit_cast<double>(word(2 + slots_ + slot));
  }
  std::span<float> vector(std::size_t slot) {
    return {reinterpret_cast<float*>(words_ + 2 + 2 * slots_) + slot * dimension_, dimension_};
  }

  /// As JSON, or nothing. They are here, so that they outlive a crash in a later evaluation.
  [[nodiscard]] std::string_view figures(std::size_t slot) const {
    const char* start =
        reinterpret_cast<const char*>(words_) + figures_offset() + slot * figures_size;
    return {start, ::strnlen(start, figures_size)};
  }

  void clear_figures() {
    for (std::size_t slot = 0; slot < slots_; ++slot) {
      reinterpret_cast<char*>(words_)[figures_offset() + slot * figures_size] = 0;
    }
  }

private:
  static constexpr std::size_t figures_size = 16384;

  [[nodiscard]] std::int64_t word(std::size_t index) const {
    return std::atomic_ref(words_[index]).load();
  }
  [[nodiscard]] std::size_t figures_offset() const {
    return 16 + slots_ * (16 + dimension_ * sizeof(float));
  }
  [[nodiscard]] std::size_t size() const { return figures_offset() + slots_ * figures_size; }

  Fd memory_{::memfd_create("troupe-vectors", MFD_CLOEXEC)};
  std::int64_t* words_ = nullptr;
  std::size_t dimension_;
  std::size_t slots_;
};

}  // namespace troupe
