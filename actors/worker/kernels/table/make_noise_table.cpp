// Writes version 1 of the noise table; the build runs it. Every run's bits follow from the table,
// so one that differs from the pinned hash stops the build.

#include <cmath>
#include <numbers>
#include <vector>

#include "actors/base/hash.hpp"
#include "actors/worker/kernels/noise.hpp"

namespace {

using namespace troupe;  // NOLINT(google-build-using-namespace)

constexpr std::string_view pinned_sha256 =
    "3e7a4a1601da2fda6cd6001de815a06a57249a1e80da09489266f6916b44600d";

/// Evenly spaced quantiles of the normal distribution, so the mean is exactly zero and the variance
/// as close to one as 16 bits allow. Only whole counts depend on libm, not their last bits.
std::vector<std::int16_t> quantiles() {
  std::vector<std::int16_t> entries;
  for (int level = 0; entries.size() < noise::table_size; ++level) {
    const double edge = (level + 0.5) * static_cast<double>(noise::unit);
    const double pairs_within = std::erf(edge / std::numbers::sqrt2) * noise::table_size / 2;
    while (entries.size() < 2 * static_cast<std::size_t>(std::lround(pairs_within))) {
      entries.push_back(static_cast<std::int16_t>(level));
      entries.push_back(static_cast<std::int16_t>(-level));
    }
  }
  return entries;
}

/// Fisher-Yates. std::shuffle would differ between standard libraries.
void shuffle(std::vector<std::int16_t>& entries) {
  for (std::size_t last = entries.size() - 1; last > 0; --last) {
    const auto bits = draw(0, Stream::noise_table, static_cast<std::uint32_t>(last));
    std::swap(entries[last], entries[(std::uint64_t{bits[0]} << 32 | bits[1]) % (last + 1)]);
  }
}

Result<> write_table(const Path& file) {
  std::vector<std::int16_t> entries = quantiles();
  shuffle(entries);
  const std::string_view table(reinterpret_cast<const char*>(entries.data()),
                               entries.size() * sizeof entries[0]);
  if (const std::string hash = to_hex(sha256({table})); hash != pinned_sha256) {
    return fail("the noise table hashes to {}, not {}", hash, pinned_sha256);
  }
  return replace_file(file, {table, table.substr(0, noise::block_size * sizeof entries[0])});
}

}  // namespace

int main(int argc, char** argv) {
  const Result<> written = without_throwing([&]() -> Result<> {
    return argc == 2 ? write_table(argv[1]) : fail("usage: make_noise_table FILE");
  });
  if (!written) {
    std::ignore = std::fprintf(stderr, "%s\n", written.error().message.c_str());
  }
  return written ? 0 : 1;
}
