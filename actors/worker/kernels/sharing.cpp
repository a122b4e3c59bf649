#include "actors/worker/kernels/sharing.hpp"

#include <algorithm>
#include <future>
#include <vector>

#include "actors/worker/kernels/noise.hpp"

namespace troupe {
namespace {

// A smaller share is done in less time than a thread takes to start.
constexpr std::size_t least_share = std::size_t{1} << 18;

}  // namespace

void in_shares(std::size_t threads, std::span<float> values,
               const std::function<void(std::size_t, std::span<float>)>& work) {
  const std::size_t shares = std::min(threads, values.size() / least_share);
  std::vector<std::future<void>> others;
  std::size_t offset = 0;
  for (std::size_t left = shares; left > 1; --left) {
    const std::size_t size =
        (values.size() - offset) / left / noise::block_size * noise::block_size;
    // With either policy allowed, it is deferred only if no thread can be had.
    others.push_back(std::async(std::launch::async | std::launch::deferred, std::cref(work), offset,
                                values.subspan(offset, size)));
    offset += size;
  }
  work(offset, values.subspan(offset));
  for (std::future<void>& other : others) {
    other.get();
  }
}

}  // namespace troupe
