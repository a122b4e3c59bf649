#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "actors/base/files.hpp"

struct SHA256state_st;

namespace troupe {

/// Hashes bytes piece by piece, for content that is too large to hold at once.
class Sha256 {
public:
  Sha256();
  ~Sha256();

  void add(std::string_view bytes);
  std::string finish();

private:
  std::unique_ptr<SHA256state_st> context_;
};

/// The 32 raw bytes of the SHA-256 of the pieces joined.
std::string sha256(Pieces pieces);
Result<std::string> sha256_of_file(const Path& path);

/// A hash that runs at memory speed. It catches accidents, not adversaries.
std::uint64_t fingerprint(std::string_view bytes);

std::string to_hex(std::string_view bytes);

/// From the operating system; fit for keys.
std::string random_bytes(std::size_t count);

}  // namespace troupe
