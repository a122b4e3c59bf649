#include "actors/base/hash.hpp"

// OpenSSL's EVP interface spends milliseconds loading providers on first use, which a run that
// needs no TLS should not pay.
#define OPENSSL_SUPPRESS_DEPRECATED
#define XXH_INLINE_ALL

#include <openssl/sha.h>
#include <sys/random.h>
#include <xxhash.h>

#include <cerrno>
#include <system_error>

namespace troupe {

Sha256::Sha256() : context_(std::make_unique<SHA256_CTX>()) { SHA256_Init(context_.get()); }

Sha256::~Sha256() = default;

void Sha256::add(std::string_view bytes) {
  SHA256_Update(context_.get(), bytes.data(), bytes.size());
}

std::string Sha256::finish() {
  std::string digest(SHA256_DIGEST_LENGTH, '\0');
  SHA256_Final(reinterpret_cast<unsigned char*>(digest.data()), context_.get());
  return digest;
}

std::string sha256(Pieces pieces) {
  Sha256 hash;
  for (const std::string_view piece : pieces) {
    hash.add(piece);
  }
  return hash.finish();
}

Result<std::string> sha256_of_file(const Path& path) {
  constexpr std::size_t step = std::size_t{256} << 10;
  Sha256 hash;
  for (std::uint64_t offset = 0;; offset += step) {
    const std::string piece = TRY(read_range(path, offset, step));
    hash.add(piece);
    if (piece.size() < step) {
      return hash.finish();
    }
  }
}

std::uint64_t fingerprint(std::string_view bytes) {
  return XXH3_64bits(bytes.data(), bytes.size());
}

std::string to_hex(std::string_view bytes) {
  std::string hex;
  for (const char byte : bytes) {
    hex += fmt::format("{:02x}", static_cast<unsigned char>(byte));
  }
  return hex;
}

std::string random_bytes(std::size_t count) {
  std::string bytes(count, '\0');
  if (::getentropy(bytes.data(), count) != 0) {
    throw std::system_error(errno, std::generic_category(), "getentropy");
  }
  return bytes;
}

}  // namespace troupe
